import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from scipy.spatial.transform import Rotation

from imunet.io import Recording
from imunet.models.feed import Clock, log_chunks
from imunet.nn import frontend
from imunet.nn.frontend.description import DESCRIBED, FLOOR, TYPICAL_RATE, Describer
from imunet.nn.frontend.faults import GuardedFramer
from imunet.nn.frontend.framing import FRAMES_PER_STEP, STEP_SECONDS
from imunet.nn.frontend.situation import LEAST_RIDING_CHANCE, situation_tracks
from imunet.nn.frontend.steps import Stepper
from imunet.nn.memory import Memory
from imunet.runs import true_runs
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.simulate.carriage import HANDLED, NO_VEHICLE, RIDING
from imunet.vocabulary import GRAVITY

WEIGHTS = Path(frontend.__file__).parent / "weights/situation.safetensors"
BOTH_MODES = pytest.mark.parametrize("mode", ["causal", "offline"])


@pytest.fixture(scope="module")
def tracks():
    made = situation_tracks().requires_grad_(False)
    made.load_state_dict(load_file(WEIGHTS))
    return made


def frames_of(log):
    memory, chunks = Memory(), log_chunks(log, Clock(), 1e-3)
    return torch.cat([GuardedFramer()(*map(torch.from_numpy, chunk), memory)[:-1] for chunk in chunks])[None]


def describe(frames, memory):
    return Describer()(Stepper()(frames, memory / "steps"), memory)


def described(log):
    return describe(frames_of(log), Memory())


def riding(track, signals):
    return track(signals, Memory())[0, :, RIDING].numpy() > LEAST_RIDING_CHANCE


def truth(drive, steps):
    return drive.situation[: steps * FRAMES_PER_STEP].reshape(steps, -1).max(1)


def on_a_table(yaw_rate, noise=0.01):
    rng, count = np.random.default_rng(0), len(yaw_rate)
    accel = rng.normal([0, 0, GRAVITY], noise, (count, 3))
    gyro = rng.normal(0, noise / 10, (count, 3)) + np.outer(yaw_rate, [0, 0, 1])
    return Recording("table", np.arange(count) / 50, accel.astype(np.float32), gyro.astype(np.float32))


def real(path):
    log = pd.read_csv(path)
    accel, gyro = (log[[sensor + axis for axis in "xyz"]].to_numpy(np.float32) for sensor in "ag")
    return described(Recording(path.name, log.time.to_numpy() - log.time[0], accel, gyro))


def test_a_steady_spin_is_described_as_yaw_alone():
    last = dict(zip(DESCRIBED, described(on_a_table(np.full(500, 0.7), noise=0))[0, -1].tolist(), strict=True))
    assert last["yaw_now_size"] == pytest.approx(0.7 / TYPICAL_RATE, rel=1e-4)
    assert last["yaw_held"] == pytest.approx(2 * np.log(0.7 / TYPICAL_RATE), rel=1e-4)
    for name in ("yaw_change", "tilt_now", "surge_now", "heave_change", "rattle", "shake"):
        assert last[name] == pytest.approx(np.log(FLOOR), abs=0.01), name


def test_the_description_needs_no_mount_and_no_speed():
    log = simulate_drive(60, 1, SCENARIOS["door_to_door"]).recording
    turn = Rotation.random(None, 0).as_matrix().astype(np.float32)
    other = replace(log, accel=log.accel @ turn, gyro=log.gyro @ turn, speed=None)
    torch.testing.assert_close(described(other), described(log), atol=0.01, rtol=0)


def test_chunks_give_what_the_whole_stream_does(tracks):
    frames = frames_of(simulate_drive(40, 2, replace(SCENARIOS["picked_up"], gaps_per_hour=200)).recording)
    whole = tracks["causal"](describe(frames, Memory()), Memory())
    memory = Memory()
    chunks = frames.tensor_split([1, 2, 9, 10, 77], 1)
    parts = [tracks["causal"](describe(chunk, memory / "signals"), memory / "track") for chunk in chunks]
    torch.testing.assert_close(torch.cat(parts, 1), whole, atol=1e-3, rtol=0)


@BOTH_MODES
@pytest.mark.parametrize("steps", [1, 2, 7])
def test_each_step_has_its_row_even_with_no_signal(tracks, mode, steps):
    frames = torch.zeros_like(frames_of(on_a_table(np.zeros(100))))[:, :steps]
    chances = tracks[mode](describe(frames, Memory()), Memory())
    torch.testing.assert_close(chances.sum(2), torch.ones(1, steps))


@BOTH_MODES
@pytest.mark.parametrize(("degrees", "seconds"), [(45, 1), (45, 3), (-90, 2), (180, 2)])
def test_a_still_device_rides_until_it_is_swivelled(tracks, mode, degrees, seconds):
    time = np.arange(2000) / 50
    log = on_a_table(np.radians(degrees / seconds) * ((time > 20) & (time < 20 + seconds)))
    ((start, end),) = np.array(true_runs(~riding(tracks[mode], described(log)))) * STEP_SECONDS
    slack = max(0.61, 15 * seconds / abs(degrees))  # a slow swivel may turn 15° unseen at each end
    assert 19 < start < 20 + slack
    assert 20 + seconds - slack < end < 23 + seconds


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("mixed", {}),
        ("grip_limit", {}),
        ("pocket", {}),
        ("low_rate", {"dropouts_per_hour": 200}),
        ("swerving", {"earth_axes": 1}),
        ("gentle_motorway", {}),
        ("walking", {}),
        ("door_to_door", {}),
    ],
)
def test_simulated_situations_are_told_apart_at_any_scale(tracks, name, changes):
    wrong = {mode: [] for mode in tracks}
    for seed, scale in enumerate([0.75, 1, 1, 1.35]):
        drive = simulate_drive(150, seed, replace(SCENARIOS[name], **changes))
        signals = described(replace(drive.recording, accel=drive.recording.accel * scale))
        for mode, track in tracks.items():
            wrong[mode].append(np.mean(riding(track, signals) != (truth(drive, signals.shape[1]) == RIDING)))
    limit = 0.05 if SCENARIOS[name].activities else 0.01
    assert np.mean(wrong["offline"]) < limit
    assert np.mean(wrong["causal"]) < 1.5 * limit


def test_a_stream_notices_a_pick_up_quickly_and_a_walk_from_its_start(tracks):
    delays = []
    for seed in range(8):
        drive = simulate_drive(150, seed, replace(SCENARIOS["picked_up"], placed_by_hand=0, remounts_per_hour=60))
        found = riding(tracks["causal"], described(drive.recording))
        spans = true_runs(truth(drive, len(found)) == HANDLED)
        delays += [np.append(found[start:end], False).argmin() * STEP_SECONDS for start, end in spans]
    assert len(delays) > 10
    assert np.median(delays) < 0.61
    assert np.mean(np.array(delays) < 1.3) > 0.8
    for seed in range(4):
        walk = simulate_drive(10, seed, replace(SCENARIOS["walking"], activities={"walk": 1}))
        assert (tracks["causal"](described(walk.recording), Memory())[0, 20:].argmax(1) == NO_VEHICLE).all()


def test_real_drives_ride_and_real_people_do_not(tracks, shared):
    with (shared / "wild/index.csv").open() as file:
        people = [row["drive"] for row in csv.DictReader(file) if row["group"] == "no_vehicle"]
    on_foot = [real(shared / f"wild/{name}.csv.gz") for name in people]
    drives = [path for path in shared.glob("drives/*.csv.gz") if ".speed" not in path.name]
    in_cars = [real(path) for path in [shared / "cases/autocross.csv", *drives]]
    for mode, limit in (("offline", 0.03), ("causal", 0.05)):
        assert np.concatenate([riding(tracks[mode], signals) for signals in on_foot]).mean() < limit
        assert all(riding(tracks[mode], signals).all() for signals in in_cars)
