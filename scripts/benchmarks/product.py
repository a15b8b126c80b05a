"""The product through each interface that users call: the command, Python and ONNX."""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

import imunet
from benchmarks.harness import Case
from imunet.io import Recording, write_log
from imunet.models.base import Finder
from imunet.models.feed import sample_rows
from imunet.simulate import Scenario, simulate_drive

EXPORTED = Path(__file__).resolve().parents[2] / "exports" / "imunet.onnx"
HOUR = 3600


@cache
def _folder() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


@cache
def _log(seconds: float, seed: int = 0) -> Recording:
    """Six axes at 50 Hz."""
    return replace(simulate_drive(seconds, seed, Scenario(rates=(50,))).recording, mag=None, speed=None)


def _write(folder: Path, logs: int, hours: int, rate: int) -> None:
    """Four different drives in turn, each repeated to the length and rate asked for."""
    for index in range(logs):
        path = folder / f"log_{index:03}.csv"
        if index >= 4:
            path.hardlink_to(folder / f"log_{index % 4:03}.csv")
            continue
        log = _log(HOUR, index)
        accel, gyro = (np.tile(values.repeat(rate // 50, 0), (hours, 1)) for values in (log.accel, log.gyro))
        write_log(path, Recording("log", np.arange(len(accel)) / rate, accel, gyro))


def _recognize(folder: Path, *options: str, cold: bool = False) -> int:
    """Peak resident bytes of the command."""
    with tempfile.TemporaryDirectory() as out:
        environment = os.environ | ({"NUMBA_CACHE_DIR": f"{out}/kernels"} if cold else {})
        # A child's peak counts its parent's pages at the fork, so it reports its own.
        report = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]); sys.exit(code)"
        script = f"import sys; from imunet.cli.main import main; code = main(sys.argv[1:]); {report}"
        command = [sys.executable, "-c", script, "recognize", folder, "--out", out, *options]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return 1024 * int(done.stdout.split()[-1])


def _command(size: str, logs: int, hours: int, rate: int, target: float | None, limit: float, *options, cold=False):
    folder = Path(_folder().name) / f"{logs}-{hours}-{rate}"
    if not folder.exists():
        folder.mkdir()
        _write(folder, logs, hours, rate)
    run, driving = partial(_recognize, folder, *options, cold=cold), logs * hours * HOUR
    work = " ".join(["imunet recognize", *options])
    return Case(work, size, run, (), None, target, None, driving, cold or driving > HOUR, int, int(limit))


def _pushes(model: Path, samples: int, count: int):
    log, push = _log(HOUR), imunet.load_model(model).open("auto")
    rows, dt = sample_rows(log.accel, log.gyro, None), np.full(samples, 0.02, np.float32)
    return lambda: [push(rows[index * samples : (index + 1) * samples], dt) for index in range(count)]


def _stream(model: Finder | None, count: int):
    """Chunks of 0.2 s through `imunet.Stream`, events and all."""
    log, stream, chunks = _log(HOUR), imunet.Stream(model), itertools.count()

    def run() -> None:
        for chunk in itertools.islice(chunks, count):
            rows = slice(10 * chunk % (50 * HOUR), 10 * chunk % (50 * HOUR) + 10)
            stream.push(chunk / 5 + np.arange(10) / 50, log.accel[rows], log.gyro[rows])

    return run


def cases(suite: str, device: torch.device) -> Iterator[Case]:
    if suite == "sweeps":
        model = imunet.load_model(device=device)
        for seconds in (20, 6 * 60, HOUR, 10 * HOUR):
            run = partial(imunet.recognize, _log(seconds), model)
            yield Case("imunet.recognize", f"{seconds:,} s", run, driving_seconds=seconds)
    if suite == "sweeps" or device.type != "cpu":  # the rest is the command and ONNX, which run on a CPU
        return
    yield _command("1 h", 1, 1, 50, HOUR / 3, 1e9)
    yield _command("1 h, first run", 1, 1, 50, HOUR / 20, 1e9, cold=True)
    yield _command("1 h", 1, 1, 50, None, 1e9, "--report")
    yield _command("100 logs of 1 h", 100, 1, 50, 20_000, 2e9)
    yield _command("24 h at 100 Hz", 1, 24, 100, 1, 2e9)
    for causal in (False, True):
        run = partial(imunet.recognize, _log(HOUR), causal=causal)
        yield Case("imunet.recognize", "1 h" + ", causal" * causal, run, driving_seconds=HOUR)
    yield Case("Stream", "100 chunks of 0.2 s", _stream(None, 100), driving_seconds=20)
    yield Case("Stream in torch", "100 chunks of 0.2 s", _stream(imunet.load_model(), 100), driving_seconds=20)
    yield Case("ONNX, one thread", "100 chunks of 0.2 s", _pushes(EXPORTED, 10, 100), target=200, driving_seconds=20)
    yield Case("ONNX, one thread", "1 h whole", _pushes(EXPORTED, 50 * HOUR - 10, 1), target=2000, driving_seconds=HOUR)
    run = partial(simulate_drive, HOUR, 0, Scenario(rates=(50,)))
    yield Case("simulate_drive", "1 h", run, target=2000, driving_seconds=HOUR)
