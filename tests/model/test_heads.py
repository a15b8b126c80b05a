"""The filter bank and a head's fused scores, against NumPy and against the plain modules in float64."""

import copy
from functools import partial

import numpy as np
import pytest
import torch

from imunet.nn.filter_bank import FilterBank, Taps
from imunet.nn.frontend.aligned import SIGNALS
from imunet.nn.memory import Memory
from imunet.nn.motion import CuedMotion
from imunet.nn.scorers import SvmScorer
from imunet.nn.signals import Signals
from imunet.nn.track_head import Mirror, TrackHead

TAPS = [Taps("a", 1, 2), Taps("b", 2, 1, "integral"), Taps("c", 1, 1, "shift"), Taps("a", 1, 1, "detrended")]


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_the_filter_bank_is_a_convolution_in_any_chunks():
    bank, x, memory = FilterBank(TAPS, 20, 5), noise(2, 3, 70), Memory()
    found = torch.cat([bank(Signals(part, "abc"), ["b"], memory).values() for part in x.split([1, 37, 32], 2)], 1)
    for feature, (kernel, name) in enumerate(zip(bank.kernels[:, 0], bank.feature_signals, strict=True)):
        sums = np.convolve(x[1, "abc".index(name)], kernel.flip(0))[:70]
        np.testing.assert_allclose(found[1, :, feature], sums / (1 + np.abs(sums)), atol=1e-5)
    assert found[..., -1].equal(x[:, 1])


def make_head(context=("d", "a"), odd="ad", past=40, scorer=SvmScorer, **settings):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        mirror = None if odd is None else Mirror(odd, [0, 2, 1])
        return TrackHead(TAPS, context, past, 5, [1, 2, 2], True, mirror, partial(scorer, vectors=9, **settings))


def plain_logits(head, x):
    features = head.features(Signals(x, "abcd"), Memory())
    seen = head.scorer(features)
    return (seen + head.scorer(features * head.signs)[..., head.twins]) / 2 if head.mirrored else seen


class Doubled(SvmScorer):
    def forward(self, features):
        return 2 * super().forward(features)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("settings", "batch", "chunks"),
    [
        ({}, 2, [1, 47, 1, 240]),
        ({"width": 24}, 5, [481]),
        ({"width": 3, "context": (), "odd": None}, 1, [7, 2100]),
        ({"width": 40, "odd": "abcd", "past": 300}, 2, [250]),
        ({"odd": "", "kernel": "poly"}, 1, [49]),
        ({"scorer": Doubled}, 1, [30]),
    ],
)
def test_fused_scores_and_gradients_are_those_of_the_plain_modules(monkeypatch, settings, batch, chunks, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    head, x, memory = make_head(**settings), noise(batch, 4, sum(chunks)).requires_grad_(), Memory()
    exact, wide = copy.deepcopy(head).double(), x.detach().double().requires_grad_()
    found = torch.cat([head.logits(Signals(part, "abcd"), memory) for part in x.split(chunks, 2)], 1)
    expected, weights = plain_logits(exact, wide), noise(*found.shape, seed=1)
    torch.testing.assert_close(found.double(), expected, atol=1e-5, rtol=1e-5)
    ours = torch.autograd.grad(found, [x, *head.scorer.parameters()], weights)
    theirs = torch.autograd.grad(expected, [wide, *exact.scorer.parameters()], weights.double())
    for gradient, right in zip(ours, theirs, strict=True):
        assert (gradient - right).norm() <= 1e-4 * right.norm()


@pytest.mark.parametrize("learnt", "abcd")
def test_one_signal_among_constants_gets_its_gradient_even_from_a_later_chunk(learnt):
    head, x, memory = make_head(), noise(2, 4, 100).requires_grad_(), Memory()
    (expected,) = torch.autograd.grad(plain_logits(head, x).sum(), x)
    rows = [
        row.requires_grad_(name == learnt) for name, row in zip("abcd", x.detach()[..., :60].split(1, 1), strict=True)
    ]
    chunks = Signals(rows, "abcd"), Signals(x.detach()[..., 60:], "abcd")
    sum(head.logits(chunk, memory).sum() for chunk in chunks).backward()
    row = "abcd".index(learnt)
    torch.testing.assert_close(rows[row].grad[:, 0], expected[:, row, :60], atol=1e-5, rtol=1e-4)


def test_second_and_forward_derivatives_are_right():
    head, x, direction = make_head(), noise(1, 4, 20), noise(1, 4, 20, seed=1)

    def derivatives(logits):
        _, curvature = torch.autograd.functional.hvp(lambda x: logits(x).square().sum(), x, direction)
        return curvature, torch.func.jvp(logits, (x,), (direction,))[1]

    found = derivatives(lambda x: head.logits(Signals(x, "abcd"), Memory()))
    torch.testing.assert_close(found, derivatives(partial(plain_logits, head)), atol=1e-5, rtol=1e-3)


def test_a_long_log_goes_in_chunks_with_the_same_answers(monkeypatch):
    head, signals = make_head(), Signals(noise(1, 2, 100), "ab").with_rows("cd", noise(1, 2, 100, seed=1))
    whole = head(signals, Memory())
    monkeypatch.setattr("imunet.nn.signals.CHUNK_STEPS", 33)
    torch.testing.assert_close(head(signals, Memory()), whole)


def test_reading_signals_without_gradients_does_not_cut_off_later_readers():
    rows = noise(1, 2, 5).requires_grad_()
    signals = Signals(rows, "ab")
    with torch.no_grad():
        signals["a"]
    signals.pick("b").sum().backward()
    assert rows.grad[0].tolist() == [[0] * 5, [1] * 5]


@pytest.mark.parametrize("causal", [True, False])
def test_autocast_leaves_the_motion_filter_its_precision(causal):
    motion, signals = CuedMotion(causal), Signals(noise(1, len(SIGNALS) + 1, 50).sigmoid(), (*SIGNALS, "still"))
    expected = motion(signals, Memory())
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(motion(signals, Memory()), expected)
