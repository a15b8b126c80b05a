import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from imunet import Stream, load_model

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
    """Starts scripts/web on a free port, and gives its address. `serve.stop(address)` ends it early."""
    with ExitStack() as servers:
        running = {}

        def start(*options):
            command = [sys.executable, ROOT / "scripts" / "web", "--port", "0", *options]
            server = servers.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            servers.callback(server.terminate)
            address = server.stdout.readline().strip()
            running[address] = server
            return address

        def stop(address):
            running[address].terminate()
            running[address].wait()

        start.stop = stop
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


@pytest.fixture(scope="session")
def streaming_model(exports):
    return load_model(exports / "imunet.onnx")


@pytest.fixture
def town():
    """50 s of driving at 20 Hz, from kinematics: the sensor's `rows`, whose x points back, `speed` and `heading`.

    A left turn at 1 s, accelerate at 8, a hard brake at 18, accelerate at 25, a hard right turn at 35, and brake at 42.
    """
    rng, time = np.random.default_rng(0), np.arange(1000) / 20

    def pulse(start, end, peak):
        return peak * np.sin(np.pi * np.clip((time - start) / (end - start), 0, 1)) ** 2

    push = pulse(8, 16, 2.2) + pulse(18, 21, -6) + pulse(25, 31, 1.8) + pulse(42, 47, -2)
    yaw = pulse(0, 8, 0.4) + pulse(35, 40, -0.55) + 0.004 * np.sin(1.3 * time)
    speed = 6 + np.cumsum(push) / 20
    accel = rng.normal(np.c_[-push, -speed * yaw, 9.81 + 0 * time], [0.15, 0.15, 0.3])
    gyro = rng.normal(np.c_[0 * time, 0 * time, yaw], [0.015, 0.015, 0.005])
    rows = np.c_[time, accel.round(3), gyro.round(4), np.nan * time]
    return SimpleNamespace(rows=rows, speed=speed, heading=np.cumsum(yaw) / 20)


@pytest.fixture
def rows(town):
    return town.rows


@pytest.fixture(scope="module")
def new_phone(address, browser):
    """Makes a `Phone` with storage of its own. The app is not loaded yet."""
    from .phone import Phone

    return lambda **options: Phone.new(browser, address, **options)


@pytest.fixture(scope="module")
def loaded_phone(new_phone):
    return new_phone().load()


@pytest.fixture
def phone(loaded_phone):
    """The app at rest. One page serves a module, since the runtime is slow to load."""
    loaded_phone.reset()
    yield loaded_phone
    assert loaded_phone.faults == []
