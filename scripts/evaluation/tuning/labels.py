"""Labels from speed against labels that are known otherwise."""

import csv
from collections import Counter
from dataclasses import replace

import numpy as np

from imunet.io import ReadOptions, read_labels, read_log
from imunet.labelling.logs import labeller
from imunet.scoring.matching import match_events
from imunet.scoring.spans import seconds_before
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.vocabulary import NONE, TRACKS

SEED, DRIVES = 2002, 48
KINDS = ("accelerate", "brake", "turn", "lane_change")


def with_speed(folder):
    """The rows of a folder's index whose drives have speed, each with its log and its speed file."""
    with (folder / "index.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            if (speed := folder / f"{row['drive']}.speed.csv.gz").exists():
                yield row, folder / f"{row['drive']}.csv.gz", speed


def events_in(labels):
    return [label for label in labels if label.track in TRACKS and label.label != NONE]


def clear_events(args):
    label, rows = labeller(), {}
    for late in (0, 1.2):
        held, clear, lags = 0, 0, []
        for row, log, speed in with_speed(args.shared / "drives"):
            recording = read_log(log, ReadOptions(gps=speed))
            delayed = np.interp(recording.time - late, recording.time, recording.speed, np.nan).astype(np.float32)
            made = label(replace(recording, speed=delayed), row["mount"])
            truths = events_in(read_labels(log.with_name(f"{row['drive']}.labels.csv")))
            held, clear = held + len(match_events(events_in(made.labels), truths)), clear + len(truths)
            lags.append(np.nan if made.lag is None else made.lag)
        rows[f"speed {late} s late"] = {
            "clear events": clear,
            "held": held,
            "share": held / clear,
            "least lag": np.min(lags),
            "most lag": np.max(lags),
        }
    return rows


def simulated(args):
    """Cars with every kind of sensor, whose speed is often late, lost, frozen or wrong."""
    label, counts = labeller(), {kind: Counter() for kind in KINDS}
    scenario = replace(SCENARIOS["mixed"], speed_faults=0.5, speed_glitches_per_hour=20)
    for index in range(DRIVES):
        drive = simulate_drive(600, (SEED, index), scenario)
        labels = label(drive.recording, "auto").labels
        truths, made = events_in(drive.labels), events_in(labels)
        right = [made[index] for index in match_events(made, truths).values()]
        quiet = {track: seconds_before([x for x in labels if (x.track, x.label) == (track, NONE)]) for track in TRACKS}
        denied = [x for x in truths if quiet[x.track](x.end) - quiet[x.track](x.start) > (x.end - x.start) / 2]
        for name, events in {"true": truths, "labelled": made, "right": right, "mostly `none`": denied}.items():
            for kind in KINDS:
                counts[kind][name] += sum(event.label.endswith(kind) for event in events)
    return counts
