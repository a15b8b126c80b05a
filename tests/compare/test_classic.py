"""The classic fit's rows and priors."""

import math

import pytest
import torch

from imunet.nn.filter_bank import Taps
from imunet.nn.scorers import Scorer
from imunet.nn.track_head import TrackHead
from imunet.train.recognizer.classic import SHARE_POWER, fit_head, sample

STEPS = torch.tensor([18_000, 1_600, 400])


class Blind(Scorer):
    """The best that can be learnt from features that say nothing."""

    def __init__(self, features, phases):
        super().__init__()

    def fit(self, x, y, few_labels=False):
        self.logits = y.bincount().log()

    def rescale(self, factor, shift=0.0):
        self.logits = factor * self.logits + shift

    def forward(self, features):
        return self.logits.expand(*features.shape[:-1], -1)


def head(use_hmm=True):
    return TrackHead([Taps("yaw", 1)], [], 4, 0, [1, 1, 1], False, scorer=Blind, use_hmm=use_hmm)


def batches(count=10):
    """Each step's feature is its number."""
    phases = torch.arange(3).repeat_interleave(STEPS // 40).repeat(40).view(count, 4, -1)
    return zip(torch.arange(float(phases.numel())).view(*phases.shape, 1), phases, strict=True)


def rows(seed, count=10, budget=5000):
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        torch.rand(count)  # what was drawn before must not matter
        return sample(head(), batches(count), budget)


def test_rows_follow_the_seed_and_the_phases_frequency():
    shares = STEPS**SHARE_POWER / (STEPS**SHARE_POWER).sum()
    assert rows(0).y.bincount().tolist() == pytest.approx((5000 * shares).tolist(), rel=0.1)
    assert rows(0).x.equal(rows(0, count=1).x) and not rows(0).x.equal(rows(1).x)
    assert len(rows(0, budget=math.inf).y) == STEPS.sum()


def test_without_an_hmm_the_scores_have_the_true_prior():
    fit_head(plain := head(use_hmm=False), batches(), rows=3000)
    torch.testing.assert_close(plain.scorer(torch.zeros(1)).softmax(0), STEPS / STEPS.sum())


def test_a_slight_likeness_to_a_rare_class_does_not_add_up_to_it():
    fit_head(fitted := head(), batches())
    scores = fitted.scorer(torch.zeros(1, 200, 1)).clone()
    scores[0, 75:125, 2] += 0.4 * math.log(3)  # three times as likely, for ten seconds
    assert fitted.hmm.smooth(scores).probs[0, 100].argmax() == 0
