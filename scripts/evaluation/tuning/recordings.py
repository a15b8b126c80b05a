"""Tuning on the real drives that have speed, judged by their own audit. No model is judged on a drive it learnt."""

import csv
import json
import shlex
import subprocess
import sys

import imunet
from imunet.batch import Batch, Settings
from imunet.compare.folds import group_folds
from imunet.io import ReadOptions
from imunet.train.data.finding import LogSource, labelled_logs
from imunet.train.data.simulated import simulated_drives
from imunet.train.folds import TrainingConfig

from ..measures import MODES
from .labels import with_speed

CONFIG = "from_speed"
# The audit runs a command, which here only hands over results that are already there.
HAND_OVER = "import shutil, sys; shutil.copytree(sys.argv[1], sys.argv[-1], dirs_exist_ok=True)"


def recording_of(log):
    """`modes_04b` and `modes_04c` are parts of one."""
    return log.name.partition(".")[0].rstrip("abcdefgh")


def recognise(logs, model, out):
    for mode, causal in MODES.items():
        batch = Batch(out / mode, Settings(causal=causal, signals=True), lambda log: ("auto", None))
        list(batch.run(logs, lambda: (model, "")))


def audit(shared, results):
    command = shlex.join([sys.executable, "-c", HAND_OVER, str(results)])
    call = [sys.executable, shared / "audit.py", "--json", "--command", command]
    return json.loads(subprocess.run(call, capture_output=True, check=True).stdout)["all"]


def left_out(args):
    """The drives of `drives` are in every fold's training, since the audit is of `wild` alone."""
    wild, cache = args.shared / "wild", args.work / "shards"
    rows = [*with_speed(wild), *with_speed(args.shared / "drives")]
    readings = {log: (row.get("mount", "auto"), ReadOptions(gps=speed)) for row, log, speed in rows}
    drives = labelled_logs(readings, LogSource(readings.__getitem__, from_speed=True, cache=cache))
    with (wild / "index.csv").open(newline="") as file:
        logs = [wild / f"{row['drive']}.csv.gz" for row in csv.DictReader(file)]
    driven = [log for log in logs if log in readings]
    folds = group_folds(list(map(recording_of, driven)), args.folds or len(driven))

    config, work = TrainingConfig(CONFIG), args.work / f"recordings_{len(folds)}"
    data = config.prepared(drives, cache).datamodule
    simulated = simulated_drives(data.simulated_hours, (data.seed, 0), data.scenario)
    for number, fold in enumerate(folds):
        tested, output = [driven[index] for index in fold.test], work / f"fold_{number}.safetensors"
        if not output.exists():
            config.fit([*(drive for drive in drives if drive.log not in tested), *simulated], output, cache)
        on_foot = [log for log in logs if log not in readings][number :: len(folds)]
        recognise([*tested, *on_foot], imunet.load_model(output), work / "tuned")
    recognise(logs, imunet.load_model(), work / "shipped")

    columns = {f"{name}, {mode}": work / name / mode for mode in MODES for name in ("shipped", "tuned")}
    audits = {title: audit(args.shared, results) for title, results in columns.items()}
    measures = dict.fromkeys(measure for figures in audits.values() for measure in figures)
    return {measure: {title: one[measure] for title, one in audits.items() if measure in one} for measure in measures}
