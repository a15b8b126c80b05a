"""A simulated fleet that the shipped model has not met, learnt from its speed and from its true labels."""

from dataclasses import replace

import numpy as np

import imunet
from imunet.cli.main import main as imunet_command
from imunet.io import write_labels, write_log
from imunet.scoring.figures import figures
from imunet.scoring.tallies import tally, total
from imunet.simulate import RATE, SCENARIOS, simulate_drive

from ..measures import MODES, find

TRAIN_SEED, TEST_SEED = 2000, 2001
DRIVE_SECONDS, TEST_DRIVES, CAR_DRIVES = 600, 48, 24
TEACHERS = {"from speed": "true", "true labels": "false"}


def write_fleet(folder, hours, scenario):
    for index in range(round(hours * 3600 / DRIVE_SECONDS)):
        if not (labels := folder / f"drive_{index:03}.labels.csv").exists():
            drive = simulate_drive(DRIVE_SECONDS, (TRAIN_SEED, index), SCENARIOS[scenario])
            write_log(folder / f"drive_{index:03}.parquet", replace(drive.recording, mag=None))
            write_labels(labels, drive.labels)


def scores(model, drives, causal):
    """Without speed, against the true labels and the true speed."""
    tallies, errors = [], []
    for drive in drives:
        found = find(model, replace(drive.recording, speed=None), causal=causal)
        tallies.append(tally(found, drive.labels, drive.recording.time))
        truth = np.interp(found.motion.time, np.arange(len(drive.path.speed)) / RATE, np.abs(drive.path.speed))
        errors.append(found.motion.speed - truth)
    overall = figures(total(tallies))
    return {
        "state error": overall["state error"],
        "event F1": overall["event F1"],
        "speed RMS error": np.sqrt(np.nanmean(np.concatenate(errors) ** 2)),
        "its median over drives": np.median([np.sqrt(np.nanmean(error**2)) for error in errors]),
    }


def gains(args):
    work = args.work / f"{args.fleet}_{args.hours:g}"
    write_fleet(work / "logs", args.hours, args.fleet)
    models = {"shipped": imunet.load_model()}
    for name, from_speed in TEACHERS.items():
        if not (output := work / name.replace(" ", "_") / "model.safetensors").exists():
            settings = {"data.logs": work / "logs", "data.from_speed": from_speed, "data.cache": args.work / "shards"}
            settings |= {"model.output": output, "trainer.enable_progress_bar": "false"}
            if imunet_command(["fit", "--config=from_speed", *(f"--{key}={value}" for key, value in settings.items())]):
                raise SystemExit(1)
        models[name] = imunet.load_model(output)

    rows = {}
    for title, scenario, count in (("fleet", args.fleet, TEST_DRIVES), ("cars", "mixed", CAR_DRIVES)):
        drives = [simulate_drive(DRIVE_SECONDS, (TEST_SEED, index), SCENARIOS[scenario]) for index in range(count)]
        for mode, causal in MODES.items():
            found = {name: scores(model, drives, causal) for name, model in models.items()}
            rows |= {f"{title}, {mode}, {name}": row for name, row in found.items()}
            if title == "fleet":
                before, ours, best = found.values()
                shares = {key: (ours[key] - before[key]) / (best[key] - before[key]) for key in before}
                rows[f"{title}, {mode}, share of the gain"] = shares
    return rows
