"""An own class on real labels: potholes that people marked while they drove, leaving one drive out."""

import numpy as np
from scipy.signal import find_peaks

import imunet
from imunet.io import read_labels, read_log
from imunet.train.data.finding import labelled_logs
from imunet.train.folds import TrainingConfig

from ..measures import MODES, find

WITHIN_SECONDS = 2.0
THRESHOLD = 2.5  # m/s²


def middles(spans):
    return sorted((span.start + span.end) / 2 for span in spans)


def hits(found, marked):
    """The most pairs, one to one, that lie within reach. Both are ordered times."""
    count, left = 0, list(marked)
    for time in found:
        left = [mark for mark in left if mark >= time - WITHIN_SECONDS]
        if left and left[0] <= time + WITHIN_SECONDS:
            count, left = count + 1, left[1:]
    return count


def by_threshold(recording):
    """The peaks of the vertical acceleration's size, a second or more apart."""
    gravity = recording.accel.mean(0)
    jolt = np.abs((recording.accel - gravity) @ gravity) / np.linalg.norm(gravity)
    return recording.time[find_peaks(jolt, THRESHOLD, distance=round(1 / np.median(np.diff(recording.time))))[0]]


def scores(found, marked):
    right, said, true = sum(map(hits, found, marked)), sum(map(len, found)), sum(map(len, marked))
    return {"marked": true, "found": said, "right": right, "F1": 2 * right / (said + true)}


def left_out(args):
    files = sorted((args.shared / "wild").glob("potholes_*.labels.csv"))
    drives = labelled_logs(file.with_name(file.name.replace(".labels.csv", ".csv.gz")) for file in files)
    recordings, marked = [read_log(drive.log) for drive in drives], [middles(read_labels(file)) for file in files]
    events = {mode: [] for mode in MODES}
    for drive, recording in zip(drives, recordings, strict=True):
        if not (output := args.work / "potholes" / f"without_{drive.name}.safetensors").exists():
            others = [other for other in drives if other is not drive]
            TrainingConfig("own_data", {"data.val_share": 0}).fit(others, output, args.work / "shards")
        for mode, causal in MODES.items():
            events[mode].append(find(imunet.load_model(output), recording, causal=causal).events)
    rows = {f"threshold of {THRESHOLD} m/s²": scores(list(map(by_threshold, recordings)), marked)}
    for mode, found in events.items():
        peaks = [event.peak_g for own in found for event in own]
        rows[mode] = scores(list(map(middles, found)), marked) | {"median peak, g": np.median(peaks)}
    return rows
