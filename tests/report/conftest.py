import numpy as np
import pyarrow as pa
import pytest

from imunet.io.results.result import Motion, Result
from imunet.scoring.trip import trip_score

STATE_FIELDS = ("start", "end", "label", "confidence")
EVENT_FIELDS = ("start", "end", "label", "severity", "confidence", "peak_g", "heading_change_deg")
STATES = [(0.0, 100.0, "stationary", 0.99), (100.0, 400.0, "straight", 0.9), (400.0, 600.0, "turning", 0.8)]
EVENTS = [
    (100.0, 106.0, "accelerate", "normal", 0.9, 0.2, 0.0),
    (300.0, 304.0, "brake", "aggressive", 0.8, 0.6, -1.0),
    (400.0, 408.0, "left_turn", "normal", 0.7, 0.25, 91.0),
]


def table(fields, rows):
    if rows is None:
        return None
    types = {name: pa.string() if name in ("label", "severity") else pa.float64() for name in fields}
    return pa.Table.from_pylist([dict(zip(fields, row, strict=True)) for row in rows], pa.schema(types))


def build_result(states=STATES, events=EVENTS, seconds=600.0, motion=True, **summary):
    state_seconds = {}
    for start, end, label, _ in states or []:
        state_seconds[label] = state_seconds.get(label, 0) + end - start
    states, events = table(STATE_FIELDS, states), table(EVENT_FIELDS, events)
    defaults = {
        "log": "drive",
        "seconds": seconds,
        "source": {"format": "table"},
        "notes": [],
        "quality": {"rate_hz": 50.0, "samples": int(seconds * 50), "gaps": 0, "gap_seconds": 0, "handled_seconds": 0},
        "mount": {"setting": "auto", "known": True, "known_share": 1.0, "letters": "flu", "matrix": np.eye(3)},
        "model": "default",
        "causal": False,
        "state_seconds": state_seconds,
        "counts": {},
        "trip_score": trip_score(states, events),
    }
    time = np.arange(0, seconds, 0.2)
    wave = np.sin(time / 5)
    return Result(states, events, defaults | summary, Motion(time, wave, -wave, wave / 10, {}) if motion else None)


@pytest.fixture(scope="session")
def make_result():
    """Builds a result from rows, so that these tests do not depend on what a model finds."""
    return build_result


@pytest.fixture
def open_page(browser):
    """Opens a file offline. The test fails if the page logs an error, opens a dialog or asks for anything else."""
    context = browser.new_context(offline=True, viewport={"width": 1400, "height": 900})
    faults = []

    def open_file(path):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: faults.append(message.text) if message.type == "error" else None)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: None if request.is_navigation_request() else faults.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_file
    context.close()
    assert faults == []
