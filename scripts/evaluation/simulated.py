"""Figures on simulated cars, drivers and sensors that no training has seen."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

import imunet
from imunet.models.feed import Clock, log_chunks
from imunet.scoring.figures import figures
from imunet.scoring.tallies import tally, total
from imunet.simulate import RATE, SCENARIOS, simulate_drive
from imunet.vocabulary import AGGRESSIVE_G, GRAVITY

from . import measures
from .measures import MODES, find

SEED = 1000  # training uses 0
HARD_CASES = (
    *("bumpy", "small_turns", "small_lane_changes", "hills", "bends", "roundabouts", "creeping", "reversing"),
    *("idling", "smooth_cruise", "winding", "swerving", "grip_limit", "low_rate", "pocket", "dropouts"),
)
SHOWN = ("accuracy", "event precision", "event recall", "14-class F1")


def drives(scenario, count, with_speed=False, **changes):
    for index in range(count):
        drive = simulate_drive(600, (SEED, index), replace(SCENARIOS[scenario], **changes))
        yield drive if with_speed else replace(drive, recording=replace(drive.recording, speed=None))


def _scores(runs):
    scores = figures(total(tally(found, drive.labels, drive.recording.time) for drive, found in runs))
    return {name: scores[name] for name in SHOWN}


def _false_lane_changes(runs):
    count, hours = np.sum([measures.false_lane_changes(found.events, drive.labels) for drive, found in runs], 0)
    return count / hours


def _recall(runs, kinds):
    pairs = (pair for drive, found in runs for pair in measures.matched(found.events, drive.labels))
    hits = [event is not None for truth, event in pairs if truth.label.endswith(kinds)]
    return np.mean(hits) if hits else np.nan


def overall(model):
    rows = {}
    for with_speed in (False, True):
        made = list(drives("mixed", 48, with_speed))
        for mode, causal in MODES.items():
            runs = [(drive, find(model, drive.recording, causal=causal)) for drive in made]
            rows[mode + ", with speed" * with_speed] = _scores(runs) | {
                f"{name} calibration error": measures.calibration_error([of(f, drive.labels) for drive, f in runs])
                for name, of in (("state", measures.state_confidences), ("event", measures.event_confidences))
            }
    return rows


def hard_cases(model):
    rows = {}
    for name in HARD_CASES:
        runs = [(drive, find(model, drive.recording)) for drive in drives(name, 12)]
        sums = total(tally(found, drive.labels, drive.recording.time) for drive, found in runs)
        hours = sums["events", "seconds"] / 3600
        states = {key[1:]: seconds for key, seconds in sums.items() if key[0] == "state"}
        moving = sum(seconds for (true, _), seconds in states.items() if true != "stationary")
        false_stops = sum(s for (true, said), s in states.items() if said == "stationary" != true)
        false_pedal = sum(
            sums.get(("kind", "predicted", kind), 0) - sums.get(("kind", "hit", kind), 0)
            for kind in ("accelerate", "brake")
        )
        rows[name] = {
            "accuracy": figures(sums)["accuracy"],
            "turns found": _recall(runs, "turn"),
            "lane changes found": _recall(runs, "lane_change"),
            "false lane changes an hour": _false_lane_changes(runs),
            "false accelerate or brake an hour": false_pedal / hours,
            "moving time called a stop": false_stops / moving,
        }
    return rows


def gentle_motorway(model):
    rows = {}
    for rate in (10, 50):
        made = list(drives("gentle_motorway", 36, rates=(rate,)))
        for mode, causal in MODES.items():
            runs = [(drive, find(model, drive.recording, causal=causal)) for drive in made]
            rows[f"{rate} Hz, {mode}"] = {
                "found": _recall(runs, "lane_change"),
                "false an hour": _false_lane_changes(runs),
            }
    return rows


def reversing(model):
    """Drives of four minutes that park and back out, in which forward was at any time taken for backward."""
    backwards, sure = dict.fromkeys(MODES, 0), {mode: [] for mode in MODES}
    for index in range(100):
        drive = simulate_drive(240, (SEED, index), SCENARIOS["reversing"])
        chunks = log_chunks(replace(drive.recording, speed=None), Clock(), 3)
        for mode, aligned in zip(MODES, model.align_log(chunks, "auto", *MODES.values()), strict=True):
            backwards[mode] += bool((aligned.sure_mount[0, :, 0].numpy() @ drive.mount[0] < 0).any())
            sure[mode].append(float((aligned.sure * aligned.valid).sum() / aligned.valid.sum()))
    return {
        mode: {"backwards, of 100": backwards[mode], "time with forward known": np.mean(sure[mode])} for mode in MODES
    }


def delays(model):
    """From the moment that something happens to the 0.2 s chunk after which a live stream tells of it."""
    waits = {name: [] for name in ("start of a stop", "end of a stop", "start of a turn", "finished event", "alert")}
    for drive in drives("town", 6, rates=(50,), temper=(0.2, 0.4)):
        log, stream, told, reported, alerts = drive.recording, imunet.Stream(model), [], {}, []
        for start in range(0, len(log.time), 10):
            rows = slice(start, start + 10)
            now = log.time[rows][-1]
            update = stream.push(log.time[rows], log.accel[rows], log.gyro[rows])
            reported |= dict.fromkeys(update.events, now)
            alerts += [(now, alert.label) for alert in update.alerts]
            told.append((now, stream.state))
        times, states = (np.array(column) for column in zip(*told, strict=True))

        def wait(moment, shown, times=times):
            late = times[shown & (times >= moment) & (times < moment + 10)]
            return late[0] - moment if len(late) else np.inf

        for label in drive.labels:
            if label.label == "stationary" and label.start > 0:
                waits["start of a stop"].append(wait(label.start, states == "stationary"))
                waits["end of a stop"].append(wait(label.end, states != "stationary"))
            elif label.label == "turning":
                waits["start of a turn"].append(wait(label.start, states == "turning"))
        push = np.abs(gaussian_filter1d(np.gradient(drive.path.speed) * RATE, 0.15 * RATE)) / GRAVITY
        for label in drive.labels:
            if label.track == "longitudinal" and label.severity == "aggressive":
                crossing = label.start + np.argmax(push[round(label.start * RATE) :] > AGGRESSIVE_G[label.label]) / RATE
                told = (now for now, kind in alerts if kind == label.label and label.start < now < label.end + 1)
                waits["alert"].append(next(told, np.inf) - crossing)
        pairs = measures.matched(sorted(reported), drive.labels)
        waits["finished event"] += [reported[event] - truth.end for truth, event in pairs if event]
    return {
        name: {"median, s": np.median(values), "75th percentile, s": np.percentile(values, 75, method="lower")}
        for name, values in waits.items()
    }
