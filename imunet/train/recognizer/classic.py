"""The classic fit of one head: a sample of its steps, its scorer's own fit, and transition counts."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from imunet.nn.track_head import TrackHead
from imunet.train.data.targets import UNLABELLED

ROWS_PER_PHASE = 4000  # on average
# A phase's share of the rows goes with this power of its steps. Even shares would leave the scorer too few of the bends
# and bumps that look like events.
SHARE_POWER = 0.75
# Neighbouring steps share most of their window, so each is far from a whole observation.
STEP_WEIGHT = 0.4
# For the same reason, a slight likeness to a rare class adds up over its steps until it outweighs the HMM's prior.
# Scores that keep part of the prior, between likelihoods (0) and posteriors (1), do not.
PRIOR_KEPT = 0.7
FEW_PRIOR_KEPT = 0.5  # a scorer that has seen few events is less sure of the next

Batches = Iterable[tuple[Tensor, Tensor]]


class Sample(NamedTuple):
    x: Tensor  # (rows, features)
    y: Tensor  # (rows,) phases
    steps: Tensor  # (phases,) how many there were to choose from
    paths: Tensor  # (crops, time) every phase, negative where unknown


def fit_head(head: TrackHead, batches: Batches, few_labels: bool = False, rows: float | None = None) -> None:
    """Fit from batches of features (batch, time, F) and phases (batch, time), which are negative where unknown.

    `few_labels` is as for `Scorer.fit`. The scorer gets about `rows` steps at most, which may be infinite.
    """
    count = head.hmm.num_states
    x, y, steps, paths = sample(head, batches, rows or ROWS_PER_PHASE * count)
    if len(y.unique()) < 2:  # nothing to tell apart: the first class it is, until gradients say otherwise
        head.scorer.rescale(0.0, -2.0 * (torch.arange(count) > 0))
        return

    head.scorer.fit(x, y, few_labels)
    head.hmm.fit_labels(paths)
    weight, prior_kept = (STEP_WEIGHT, FEW_PRIOR_KEPT if few_labels else PRIOR_KEPT) if head.use_hmm else (1.0, 1.0)
    # The scorer has learnt the sample's shares as its prior. A phase that it never saw gets no lift.
    sampled = y.bincount(minlength=count)
    shift = prior_kept * steps.log() - sampled.log()
    shift = shift.where(sampled > 0, shift[sampled > 0].min())
    head.scorer.rescale(weight, weight * (shift - shift.mean()))


def sample(head: TrackHead, batches: Batches, rows: float) -> Sample:
    """Up to about `rows` labelled steps and mirror images, in bounded memory.

    They follow from torch's seed and not from what was drawn since, so that every kind of scorer gets the same ones.
    """
    generator = torch.Generator().manual_seed(torch.initial_seed())
    steps, paths, kept = torch.zeros(head.hmm.num_states), list[Tensor](), list[tuple[Tensor, Tensor, Tensor]]()
    for features, phases in batches:
        sides = [(features, phases)]
        if head.mirrored:
            sides.append((features * head.signs, torch.where(phases < 0, phases, head.twins[phases.clamp(min=0)])))
        for x, y in sides:
            paths += y.unbind()
            x, y = x[y >= 0], y[y >= 0]
            steps += y.bincount(minlength=len(steps))
            kept.append((x, y, torch.rand(len(y), generator=generator)))
        if math.isfinite(rows):  # every chance falls as steps come in, so no row is dropped that would be wanted later
            chances = rows * steps ** (SHARE_POWER - 1) / (steps**SHARE_POWER).sum()
            kept = [(x[keep], y[keep], lot[keep]) for x, y, lot in kept for keep in [lot < chances[y]]]
    x, y, _ = (torch.cat(column) for column in zip(*kept, strict=True))
    return Sample(x, y, steps, pad_sequence(paths, batch_first=True, padding_value=UNLABELLED))
