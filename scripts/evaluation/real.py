"""Figures on the labelled real drives that their own scorer does not give."""

import csv
from dataclasses import replace

import numpy as np
from scipy.signal import resample_poly
from scipy.spatial.transform import Rotation

from imunet.io import read_labels, read_log
from imunet.io.recording import MAX_STEP_SECONDS
from imunet.scoring.figures import figures
from imunet.scoring.tallies import tally, total

from . import measures
from .measures import MODES, find

LANE_SHIFT = 1.5  # m; a reported lane change that moved less is wrong


def load(folder):
    with (folder / "index.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            name = row["drive"]
            yield read_log(folder / f"{name}.csv.gz"), row["mount"], read_labels(folder / f"{name}.labels.csv")


def turned(log, matrix):
    """A mirror reverses rates as well."""
    matrix = matrix.astype(np.float32)
    return replace(log, accel=log.accel @ matrix, gyro=log.gyro @ matrix * np.sign(np.linalg.det(matrix)))


def resampled(log, rate):
    """Filtered, then sampled evenly, with the gaps left as they were."""
    fine = np.arange(0, log.time[-1], 0.01)
    values = np.stack([np.interp(fine, log.time, column) for column in np.hstack([log.accel, log.gyro]).T], 1)
    values = resample_poly(values, rate, 100, padtype="line").astype(np.float32)
    time = np.arange(len(values)) / rate
    kept = (
        np.diff(log.time)[(np.searchsorted(log.time, time, "right") - 1).clip(0, len(log.time) - 2)] <= MAX_STEP_SECONDS
    )
    return replace(log, time=time[kept], accel=values[kept, :3], gyro=values[kept, 3:])


def decimated(log):
    """About 10 Hz, with no filter."""
    rows = slice(None, None, max(round(0.1 / np.median(np.diff(log.time))), 1))
    return replace(log, time=log.time[rows], accel=log.accel[rows], gyro=log.gyro[rows])


def _swapped(label):
    return label.replace("left", "#").replace("right", "left").replace("#", "right")


def invariance(model, folder):
    rng = np.random.default_rng(0)
    logs = [log for log, mount, _ in load(folder) if mount == "auto"]
    before = [find(model, log) for log in logs]

    def biased(log):
        direction = rng.normal(size=3)
        return replace(log, gyro=(log.gyro + np.radians(2) * direction / np.linalg.norm(direction)).astype(np.float32))

    changes = {
        "20 random mounts": [lambda log: turned(log, Rotation.random(None, rng).as_matrix())] * 20,
        **{f"resampled to {rate} Hz": [lambda log, rate=rate: resampled(log, rate)] for rate in (10, 25, 100)},
        "mirrored": [lambda log: turned(log, np.diag([1, -1, 1]))],
        "2 °/s of gyro bias": [biased] * 3,
    }
    rows = {}
    for name, variants in changes.items():
        states, events = [], []
        for change in variants:
            for log, original in zip(logs, before, strict=True):
                found, time = find(model, change(log)), np.arange(0, log.time[-1], 0.1)
                if name == "mirrored":
                    found.events = [event._replace(label=_swapped(event.label)) for event in found.events]
                states.append(measures.states_at(found.states, time) == measures.states_at(original.states, time))
                events += [event is not None for _, event in measures.matched(found.events, original.events)]
        rows[name] = {"states kept": np.concatenate(states).mean(), "events kept": np.mean(events)}
    return rows


def _sideways(event, motion, speed):
    """Metres moved across the road, whose heading is taken to change evenly from the event's start to its end."""
    rows = slice(*np.searchsorted(motion.time, event[:2]))
    time, heading = motion.time[rows], np.nancumsum(motion.yaw_rate[rows]) * 0.2
    heading -= np.linspace(heading[0], heading[-1], len(heading))
    return abs((np.interp(time, *speed.T) * np.sin(heading)).sum() * 0.2)


def details(model, folder):
    drives, rows = list(load(folder)), {}
    for mode, causal in MODES.items():
        runs = [(log, labels, find(model, log, mount, causal)) for log, mount, labels in drives]
        shifts = [
            _sideways(event, found.motion, np.loadtxt(file, delimiter=",", skiprows=1))
            for log, _, found in runs
            if (file := folder / f"{log.name}.speed.csv.gz").exists()
            for event in found.events
            if event.label.endswith("lane_change")
        ]
        with_axes = [(labels, found) for log, labels, found in runs if not log.name.startswith("ferreira")]
        hits, later, earlier = sum(measures.recall_once_known(found, labels) for labels, found in with_axes)
        coarse = (tally(find(model, decimated(log), mount, causal), labels, log.time) for log, mount, labels in drives)
        rows[mode] = {
            "lane changes on drives with speed": len(shifts),
            f"of them under {LANE_SHIFT} m": np.mean(np.array(shifts) < LANE_SHIFT),
            "states at 10 Hz, unfiltered": figures(total(coarse))["accuracy"],
            "events before the mount is known": earlier / (earlier + later),
            "recall once it is": hits / later,
        } | {
            f"{name} calibration error": measures.calibration_error([of(found, labels) for _, labels, found in runs])
            for name, of in (("state", measures.state_confidences), ("event", measures.event_confidences))
        }
    return rows
