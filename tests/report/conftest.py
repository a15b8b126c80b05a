import csv
import zlib
from pathlib import Path

import numpy as np
import pytest

from imunet.batch import Batch, Settings, gather_logs
from imunet.io import Recording
from imunet.io.results.result import Motion
from imunet.models.base import Event, Finder, Findings, State
from imunet.report.describe import make_result as describe
from imunet.vocabulary import AGGRESSIVE_G, GRAVITY, severity

STATES = [(0.0, 100.0, "stationary", 0.99), (100.0, 400.0, "straight", 0.9), (400.0, 600.0, "turning", 0.8)]
EVENTS = [
    (100.0, 106.0, "accelerate", "normal", 0.9, 0.2, 0.0),
    (300.0, 304.0, "brake", "aggressive", 0.8, 0.6, -1.0),
    (400.0, 408.0, "left_turn", "normal", 0.7, 0.25, 91.0),
]


def build_result(states=STATES, events=EVENTS, log=None, motion=True, forward=1.0, speed=None, classes=None, **summary):
    """Forward is known for the last share `forward` of the log, and `speed` is the model's estimate."""
    if log is None:
        time = np.arange(0, max(state[1] for state in states or STATES) + 0.1, 0.25)
        log = Recording("drive", time, np.zeros((len(time), 3)), None, source={"format": "table"})
    time = np.arange(0, log.time[-1], 0.2)
    wave = np.where(time >= (1 - forward) * log.time[-1], np.sin(time / 5), np.nan)
    estimate = None if speed is None else np.full(len(time), speed)
    findings = Findings(
        None if states is None else [State(*row) for row in states],
        None if events is None else [Event(*row) for row in events],
        mount=np.eye(3) if forward else None,
        known_share=forward,
        motion=Motion(time, wave, -wave, wave / 10, {}, estimate) if motion else None,
    )
    result = describe(
        log, findings, "auto", classes, {"model": "default", "causal": False, "aggressive_g": AGGRESSIVE_G}
    )
    result.summary |= summary
    return result


class Fingerprinter(Finder):
    """Stands in for a model where only the files matter. Its one event's class tells which samples it was given."""

    name = "fingerprinter"

    def find(self, recording, mount, causal, limits):
        label = f"log{zlib.crc32(recording.accel.round(3).tobytes())}"
        events = [Event(0.5, 1, label, "", 1, 0.1, 0), Event(1, 2, "brake", severity("brake", 0.4, limits), 1, 0.4, 0)]
        return Findings([State(0, recording.time[-1], "straight", 1)], events, known_share=1.0)


def make_columns(seed, seconds=12, start=0.0):
    rng, time = np.random.default_rng(seed), np.arange(10 * seconds) / 10
    values = 0.05 * np.sin(time[:, None] * rng.uniform(0.5, 2, 6) + rng.uniform(0, 6, 6)) + [0, 0, GRAVITY, 0, 0, 0]
    return {"time": start + time} | dict(zip(("ax", "ay", "az", "gx", "gy", "gz"), values.round(3).T, strict=True))


class Quick:
    """Tiny logs, and the loop over them with a model that takes no time."""

    model = Fingerprinter()
    columns = staticmethod(make_columns)

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"

    def log(self, name, seed, seconds=12):
        path, columns = self.folder / name, make_columns(seed, seconds)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, np.column_stack([*columns.values()]), "%.3f", ",", header=",".join(columns), comments="")
        return path

    def run(self, *paths, options=None, **settings):
        batch = Batch(self.out, Settings(**settings), lambda log: ("auto", options))
        batch.is_fleet = True
        logs = gather_logs([self.folder / path for path in paths], settings.get("by"))
        outcomes = list(batch.run(logs, lambda: (self.model, "0")))
        batch.write_fleet()
        return outcomes

    def rows(self, name="fleet.csv"):
        with Path(self.out, name).open(newline="", encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    def folders(self):
        return sorted(path.name for path in self.out.iterdir() if path.is_dir() and not path.name.startswith("."))


@pytest.fixture
def quick(tmp_path):
    return Quick(tmp_path)


@pytest.fixture(scope="session")
def make_result():
    """Builds a result from rows, so that these tests do not depend on what a model finds."""
    return build_result


@pytest.fixture
def open_page(browser):
    """Opens a file offline. The test fails if the page logs an error, opens a dialog or asks for anything else."""
    contexts, faults = [], []

    def open_file(path, phone=False):
        size = {"width": 390, "height": 750} if phone else {"width": 1400, "height": 900}
        touch = {"is_mobile": phone, "has_touch": phone}
        contexts.append(browser.new_context(offline=True, viewport=size, timezone_id="Asia/Tokyo", **touch))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: faults.append(message.text) if message.type == "error" else None)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: None if request.is_navigation_request() else faults.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_file
    for context in contexts:
        context.close()
    assert faults == []
