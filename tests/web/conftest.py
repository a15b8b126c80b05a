import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from imunet import Stream

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def exports():
    return ROOT / "exports"


@pytest.fixture(scope="session")
def vectors(exports):
    return {name: json.loads((exports / "vectors" / f"{name}.json").read_text()) for name in ("plain", "rough")}


@pytest.fixture(scope="session")
def node():
    return shutil.which("node") or pytest.skip("needs Node.js on PATH")


@pytest.fixture(scope="session")
def web_runtime(exports):
    if not (exports / "node_modules" / "onnxruntime-web").is_dir():
        pytest.skip("needs onnxruntime-web: npm ci --prefix exports")


@pytest.fixture(scope="session")
def serve(web_runtime):
    """Starts scripts/web on a free port, and gives its address."""
    with ExitStack() as servers:

        def start(*options):
            command = [sys.executable, ROOT / "scripts" / "web", "--port", "0", *options]
            server = servers.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            servers.callback(server.terminate)
            return server.stdout.readline().strip()

        yield start


@pytest.fixture(scope="session")
def address(serve):
    return serve()


@pytest.fixture(scope="session")
def python_events():
    """The events of `imunet.Stream` for rows of time, acceleration, rate and speed."""

    def recognise(model, rows, **options):
        rows, stream = np.array(rows, float), Stream(model, **options)
        events = stream.push(rows[:, 0], rows[:, 1:4], rows[:, 4:7], rows[:, 7]).events + stream.finish().events
        return [event._asdict() for event in events]

    return recognise


@pytest.fixture(scope="session")
def assert_same_events():
    def check(found, expected, tolerance=1e-3):
        assert expected, "a comparison without events shows nothing"
        found, expected = (
            sorted(events, key=lambda event: (round(event["start"], 3), round(event["end"], 3), event["label"]))
            for events in (found, expected)
        )
        assert [event["label"] for event in found] == [event["label"] for event in expected]
        for ours, theirs in zip(found, expected, strict=True):
            degrees = pytest.approx(theirs["heading_change_deg"], abs=np.degrees(tolerance))
            close = {name: pytest.approx(value, abs=tolerance) for name, value in theirs.items()}
            assert ours == close | {"heading_change_deg": degrees}

    return check
