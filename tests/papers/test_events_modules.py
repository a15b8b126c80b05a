"""The events paper's modules against plain loops and scipy."""

import numpy as np
import pytest
import torch
from scipy import signal

from imunet.errors import InputError
from imunet.nn import axis_filter
from imunet.nn.adaptive_window import AdaptiveWindow, Spans, gather_segments
from imunet.nn.axis_filter import AxisFilter
from imunet.nn.segment_features import AXES, FeatureScaler, SegmentFeatures
from imunet.train.events_paper.targets import Truth


def one_feature(name, segment):
    statistic, *axes = name.split("_")
    if statistic == "t":
        return len(segment) / 50
    x, *others = (segment[:, AXES.index(axis)] for axis in axes)
    if statistic == "cov":
        return np.cov(x, others[0], bias=True)[0, 1]
    beyond = np.abs(x - x.mean()) > x.std()
    return {
        "max": x.max(),
        "min": x.min(),
        "k": np.ptp(x) / ((x.argmax() - x.argmin()) / 50),
        "avg": x.mean(),
        "std": x.std(),
        "peak": (np.diff(beyond.astype(int), prepend=0) == 1).sum(),
        "pvam": (x > x.mean()).mean(),
        "eng": (x**2).mean(),
        "mad": np.abs(x - x.mean()).mean(),
    }[statistic]


def waves(rng, count, samples=300):
    time = np.arange(samples)[:, None] / 50
    size, hertz, phase, offset = rng.uniform(0.3, 1, (4, count, 1, 9))
    return size * (1 + time) * np.sin(2 * np.pi * (hertz * time + phase)) + 40 * offset


@pytest.mark.parametrize(
    ("selected", "magnetometer", "count"), [(False, True, 73), (True, True, 53), (False, False, 49), (True, False, 34)]
)
def test_features_match_numpy_whatever_the_padding(selected, magnetometer, count):
    segments, lengths = waves(np.random.default_rng(0), 4), [300, 50, 177, 251]
    features = SegmentFeatures(selected, magnetometer)
    found = features(torch.tensor(segments), torch.tensor(lengths)).numpy()
    assert found.shape == (4, count)
    assert len(set(features.names)) == count
    for name, column in zip(features.names, found.T, strict=True):
        expected = [one_feature(name, segment[:length]) for segment, length in zip(segments, lengths, strict=True)]
        if name.startswith("peak"):  # an excursion that ends within the ramp counts in part
            assert np.all((column <= np.add(expected, 1e-9)) & (column > np.subtract(expected, 1))), name
        else:
            np.testing.assert_allclose(column, expected, atol=0.02 if "pvam" in name else 1e-9, err_msg=name)


def test_a_constant_segment_has_no_shape_and_finite_gradients():
    segments = torch.full((1, 60, 9), 47.3, requires_grad=True)
    features = SegmentFeatures(selected=False)
    found = features(segments, torch.tensor([55]))
    found.sum().backward()
    shapeless = [
        i for i, name in enumerate(features.names) if name.split("_")[0] in ("k", "peak", "pvam", "mad", "cov")
    ]
    assert not found[0, shapeless].any()
    assert segments.grad.isfinite().all()


def test_feature_gradients():
    segments = torch.tensor(waves(np.random.default_rng(1), 2, 40), requires_grad=True)
    features = SegmentFeatures()
    assert torch.autograd.gradcheck(lambda x: features(x, torch.tensor([40, 31])), segments, fast_mode=True)


def test_features_refuse_too_few_axes():
    with pytest.raises(ValueError, match=r"\(batch, time, 9\)"):
        SegmentFeatures()(torch.zeros(2, 50, 6), torch.tensor([50, 50]))


def test_the_scaler_standardises_and_drops_constants():
    x = torch.tensor(np.random.default_rng(0).lognormal(0, 3, (200, 3)), dtype=torch.float32)
    x[:, 2] = 7
    scaler = FeatureScaler(3)
    scaler.fit(x)
    scaled = scaler(x).detach()
    np.testing.assert_allclose([scaled.mean(0), scaled.std(0, correction=0)], [[0, 0, 0], [1, 1, 0]], atol=1e-4)
    assert abs(scaler(torch.tensor([1.0, 1.0, 900.0]))[2]) < 1e-6


def segments_by_loop(windows, valid, window):
    """The paper's section 5.2, one basic window at a time."""
    kept = np.zeros(len(windows), bool)
    for step, axis in np.ndindex(len(windows), windows.shape[2]):
        x = windows[step, :, axis]
        first, last, mean, energy = x[:3].mean(), x[-3:].mean(), x.mean(), (x**2).mean()
        steep = abs(last - first) / (10 - 2 * (3 - 1)) > window.gradient[axis]
        crest = (mean > first and mean > last) or (mean < first and mean < last)
        kept[step] |= bool((steep or crest or energy > window.energy[axis]) and energy > window.min_energy[axis])
    spans = []
    for step in np.flatnonzero(kept & valid):
        if spans and step - spans[-1][1] <= window.pause and valid[spans[-1][1] : step].all():
            spans[-1][1] = step + 1
        else:
            spans.append([step, step + 1])
    return [(start, end) for start, end in spans if 1 <= (end - start) / 5 <= 15]


@pytest.mark.parametrize("pause", [0, 2, 7])
def test_the_window_matches_a_loop(pause):
    rng = np.random.default_rng(pause)
    windows = signal.lfilter([0.1], [1, -0.995], rng.normal(size=(2, 6000, 2)), axis=1).reshape(2, 600, 10, 2)
    valid = rng.random((2, 600)) > 0.01
    window = AdaptiveWindow(2)
    limits = {"gradient": [0.04, 0.06], "energy": [1.5, 2.5], "min_energy": [0.5, 0.9], "pause": pause}
    window.load_state_dict({name: torch.tensor(value) for name, value in limits.items()})
    found = list(zip(*window(torch.tensor(windows), torch.tensor(valid)), strict=True))
    assert found == [(row, *span) for row in range(2) for span in segments_by_loop(windows[row], valid[row], window)]
    assert len(found) > 5


def test_fitted_thresholds_cut_out_lane_changes_whole():
    rng, classes, clean = np.random.default_rng(0), np.zeros((1, 2000), int), np.zeros(20000)
    for start in range(50, 1900, 100):
        classes[0, start : start + 25] = 1
        clean[10 * start : 10 * start + 250] = np.sin(np.linspace(0, 2 * np.pi, 250))
    # The second axis is noise alone.
    windows = torch.tensor(np.stack([clean, 0 * clean], 1) + rng.normal(0, 0.05, (20000, 2))).reshape(1, 2000, 10, 2)
    valid, truth, window = torch.ones(1, 2000, dtype=torch.bool), Truth(classes), AdaptiveWindow(2)
    assert window.fit(windows.float(), valid, truth.agreement) > 0.9
    assert truth.match(window(windows.float(), valid)).targets.tolist() == [1] * 19


def test_a_rare_class_is_cut_out_however_many_others_look_like_it():
    classes, pushes = np.zeros((1, 5000), int), torch.zeros(1, 5000, 10, 1)
    for start in range(10, 5000, 50):
        pushes[0, start : start + 20] = 1
        classes[0, start : start + 20] = start < 150
    valid, truth, window = torch.ones(1, 5000, dtype=torch.bool), Truth(classes), AdaptiveWindow(1)
    window.fit(pushes, valid, truth.agreement)
    assert np.bincount(truth.match(window(pushes, valid)).targets).tolist() == [97, 3]


def test_an_event_goes_to_its_best_segment_only():
    classes = np.zeros((2, 100), int)
    classes[0, 10:40], classes[0, 80:], classes[1, :10], classes[1, 12:32] = 3, -1, 1, 2
    spans = Spans(*np.array([[0, 8, 18], [0, 20, 40], [0, 50, 60], [0, 78, 100], [1, 0, 32]]).T)
    targets, overlaps = Truth(classes).match(spans)
    assert targets.tolist() == [0, 3, 0, -1, 2]
    np.testing.assert_allclose(overlaps, [0, 20 / 30, 0, 0, 20 / 32])


def test_segments_are_gathered_with_zero_padding():
    segments, lengths = gather_segments(torch.arange(12.0).reshape(2, 6, 1), Spans(*np.array([[0, 1], [1, 4], [4, 6]])))
    assert (segments[..., 0].tolist(), lengths.tolist()) == ([[1, 2, 3], [10, 11, 0]], [3, 2])


@pytest.mark.parametrize("kind", ["kalman", "low_pass"])
def test_filters_pass_half_the_power_at_the_cutoff(kind):
    wave = torch.sin(2 * torch.pi * 0.8 * torch.arange(2000) / 50)[None, :, None].repeat(1, 1, 9)
    with torch.no_grad():
        passed = AxisFilter(9, kind, 0.8)(wave)
    assert float(passed[:, 1000:].square().mean() / wave[:, 1000:].square().mean()) == pytest.approx(0.5, abs=0.06)


def test_the_low_pass_filter_is_butterworths():
    x = np.append(0, np.random.default_rng(0).normal(size=499))
    expected = signal.lfilter(*signal.butter(2, 0.5, fs=50), x)
    found = AxisFilter(1, "low_pass", 0.5)(torch.tensor(x, dtype=torch.float32)[None, :, None])
    np.testing.assert_allclose(found[0, :, 0], expected, atol=5e-3)


def test_the_kalman_filter_does_not_depend_on_its_chunks(monkeypatch):
    x, kalman = torch.randn(2, 500, 9, generator=torch.Generator().manual_seed(0)), AxisFilter(9, "kalman", 0.5)
    whole = kalman(x)
    monkeypatch.setattr(axis_filter, "CHUNK_FRAMES", 37)
    torch.testing.assert_close(kalman(x), whole)


@pytest.mark.parametrize(("kind", "hertz", "message"), [("median", 1, "choose from"), ("kalman", 0, "cutoff")])
def test_bad_filter_settings(kind, hertz, message):
    with pytest.raises(InputError, match=message):
        AxisFilter(9, kind, hertz)
