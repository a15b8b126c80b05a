from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from imunet.io import Recording
from imunet.models.feed import Clock, log_chunks
from imunet.nn.frontend.aligned import SIGNALS
from imunet.nn.frontend.framing import Framer
from imunet.nn.memory import Memory
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.vocabulary import GRAVITY


@pytest.mark.parametrize("with_gradient", [False, True], ids=["numba", "plain"])
@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([0, 1, 3, 7, 20, 33, 100, 700]), min_size=30, max_size=80), st.integers(1, 40))
def test_frames_are_exact_time_averages_for_any_chunking(with_gradient, milliseconds, chunk):
    values = np.random.default_rng(chunk).normal(size=(len(milliseconds), 2))
    samples = torch.tensor(np.c_[values, np.full(len(values), np.nan)], requires_grad=with_gradient)
    dt, memory = torch.tensor(milliseconds, dtype=torch.float64) / 1000, Memory()
    frames = torch.cat(
        [Framer()(*part, memory)[:-1] for part in zip(samples.split(chunk), dt.split(chunk), strict=True)]
    )
    each_millisecond = np.c_[values, np.array(milliseconds) <= 500].repeat(milliseconds, 0)
    expected = each_millisecond[: sum(milliseconds) // 200 * 200].reshape(-1, 10, 20, 3).mean(2)
    np.testing.assert_allclose(frames.detach()[..., [0, 1, 4]], expected, atol=1e-9)


def test_a_sample_that_is_not_finite_is_a_gap():
    samples = torch.ones(21, 7)
    samples[3, 0], samples[15, 4] = torch.nan, torch.inf
    frames = Framer()(samples, torch.full((21,), 0.02), Memory())[:-1].flatten(0, 1)
    assert frames.isfinite().all()
    assert (frames[:, 8] == 0).nonzero().flatten().tolist() == [3, 15]


def test_the_clock_shortens_long_gaps_and_gives_the_time_back():
    time, clock = np.array([0, 1, 5000, 5001, 90000, 90000.5]), Clock()
    steps = np.concatenate([clock.steps(time[:3]), clock.steps(time[3:])])
    assert steps.tolist() == [0, 1, 60, 1, 60, 0.5]
    np.testing.assert_allclose(clock.log_time(steps.cumsum(dtype=float)), time)
    np.testing.assert_allclose(clock.model_time(time), steps.cumsum())


def align(model, log, mount="auto", mode="offline"):
    with torch.no_grad():
        (aligned,) = model.align_log(log_chunks(log, Clock(), 1), mount, mode == "causal")
    return dict(zip(SIGNALS, aligned.signals[0].T.numpy(), strict=True)), aligned.mount[0].numpy()


@pytest.mark.parametrize("mode", ["offline", "causal"])
def test_any_mount_is_found_and_none_is_guessed(model, mode):
    errors = []
    for seed in range(10):
        drive = simulate_drive(400, seed, replace(SCENARIOS["town"], rates=(20,), yaw_only=0))
        signals, matrix = align(model, replace(drive.recording, speed=None), mode=mode)
        known = signals["sure"] > 0.5
        assert known[-20]
        errors.append(np.degrees(np.arccos((matrix[known, 0] @ drive.mount[0]).clip(-1, 1))))
    assert np.median(np.concatenate(errors)) < 4
    assert np.concatenate(errors).max() < 60


def test_a_jolt_is_the_largest_vertical_acceleration_of_its_step(model):
    time = np.arange(1500) / 50
    accel = np.random.default_rng(0).normal([0, 0, GRAVITY], 0.01, (1500, 3)).astype(np.float32)
    accel[1004] += [1, 0, -5]
    jolt = align(
        model, Recording("log", time, accel, np.random.default_rng(1).normal(0, 1e-3, (1500, 3)).astype(np.float32))
    )[0]["jolt"]
    assert jolt[100] == pytest.approx(5, abs=0.15)
    assert np.delete(jolt, 100).max() < 0.1


def test_gyro_bias_is_taken_out(model, drive):
    biased = replace(drive.recording, gyro=drive.recording.gyro + np.float32(0.02))
    yaw = align(model, biased)[0]["yaw"][5:1490]
    assert abs(np.median(yaw - drive.path.yaw_rate[50:14900:10])) < np.radians(0.15)


def test_a_log_that_is_mostly_gaps_costs_what_its_samples_do():
    time = (60 * np.arange(5000)[:, None] + np.arange(0, 3, 0.1)).ravel()
    clock = Clock()
    clock.budget_gaps(time)
    steps = clock.steps(time)
    assert steps.sum() < 2.1 * 5000 * 3
    np.testing.assert_allclose(clock.log_time(steps.cumsum(dtype=float))[::997], time[::997], atol=0.01)
