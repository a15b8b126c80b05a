"""The default model's training step, and the memory that `imunet fit` takes on much data."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import torch

from benchmarks.harness import Case
from imunet.io import write_labels, write_log
from imunet.models.files import read_model
from imunet.nn.frontend.framing import STEP_SECONDS
from imunet.simulate import simulate_drive
from imunet.train.data.module import DriveData
from imunet.train.data.simulated import SimulatedDrive
from imunet.train.optimizer import Soap
from imunet.train.recognizer.task import RecognizerTask

GPU_TARGET = 100 * 3600  # seconds of driving a second
BATCHES = {"targets": (12, 512), "sweeps": (1, 64, 2048)}
MOST_CPU_CROPS = 512  # a cycle of these takes a minute, so a CPU runs just one
REFRESH = 20  # steps between the optimiser's new bases


def _step(crops: int, device: torch.device) -> Case:
    """Forward, backward, clipping and the optimiser, on a batch that is on the device.

    The figure is the mean over one cycle of the optimiser, so that on any device it has its share of the new bases.
    """
    task = RecognizerTask()

    @cache
    def prepared() -> tuple[dict[str, torch.Tensor], Soap]:
        task.adopt(DriveData(), read_model().train())
        rows = task.prepare(SimulatedDrive((0,), 1800).load())
        starts = torch.randint(len(rows["speed"]) - task.crop, (crops, 1), generator=torch.Generator().manual_seed(0))
        batch = {name: torch.tensor(rows[name])[starts + torch.arange(task.crop)].to(device) for name in rows}
        return batch, Soap(task.to(device).trainable(), 1e-5, REFRESH)

    def run() -> None:
        batch, optimizer = prepared()
        for _ in range(REFRESH):
            optimizer.zero_grad()
            task.loss(batch, "train").backward()
            torch.nn.utils.clip_grad_norm_(task.parameters(), 1.0)
            optimizer.step()

    size = f"{crops:,} crops of {task.crop * STEP_SECONDS:g} s"
    target = GPU_TARGET if device.type == "cuda" and crops == BATCHES["targets"][-1] else None
    seconds, slow = crops * task.crop * STEP_SECONDS, device.type == "cpu" and crops == MOST_CPU_CROPS
    return Case("Training step", size, run, driving_seconds=seconds, target=target, slow=slow, repeats=REFRESH)


def _private_bytes(pid: int) -> int:
    """Resident memory that no file backs, in a process and all below it. Linux only."""
    with suppress(OSError, IndexError):
        own = 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
        return own + sum(_private_bytes(int(child)) for child in " ".join(lists).split())
    return 0


def _fit_peak(hours: int) -> int:
    """The most private memory of `imunet fit` from scratch, on one-hour logs that are hard links to a single one.

    Each is read, prepared and stored as a log of its own. Training and validation stop after 20 batches each.
    """
    with tempfile.TemporaryDirectory() as folder:
        logs, drive = Path(folder, "logs"), simulate_drive(3600, 0)
        write_log(logs / "0.parquet", drive.recording)
        write_labels(logs / "0.labels.csv", drive.labels)
        for hour in range(1, hours):
            for suffix in ("parquet", "labels.csv"):
                os.link(logs / f"0.{suffix}", logs / f"{hour}.{suffix}")
        limits = ["--trainer.max_epochs=1", "--trainer.limit_train_batches=20", "--trainer.limit_val_batches=20"]
        command = [sys.executable, "-m", "imunet", "fit", "--data.logs=logs", "--trainer.accelerator=cpu", *limits]
        peak = 0
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                peak = max(peak, _private_bytes(process.pid))
                time.sleep(0.05)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return peak


def cases(suite: str, device: torch.device) -> Iterator[Case]:
    for crops in BATCHES[suite]:
        if device.type != "cpu" or crops <= MOST_CPU_CROPS:
            yield _step(crops, device)
    if suite == "sweeps" and sys.platform == "linux":
        for hours in (50, 500):
            yield Case("Memory of imunet fit", f"{hours} hours", partial(_fit_peak, hours), slow=True, peak_bytes=int)
