"""The classic fit of one head: its scorer's own, and transition counts."""

from collections.abc import Iterable

import torch
from torch import Tensor

from imunet.nn.track_head import TrackHead

ROWS_PER_PHASE = 2000
# Neighbouring steps share most of their window, so each is far from a whole observation.
STEP_WEIGHT = 0.4


def fit_head(head: TrackHead, batches: Iterable[tuple[Tensor, Tensor]], few_labels: bool = False) -> None:
    """Fit from batches of features (batch, time, F) and phases (batch, time), which are negative where unknown.

    A few dozen events can be told apart by accidents, which the next drive does not repeat. With `few_labels` the fit
    keeps to the features that differ most, and takes few steps.
    """
    count, generator = head.hmm.num_states, torch.Generator().manual_seed(0)
    kept: list[list[Tensor]] = [[] for _ in range(count)]
    paths = []
    for features, phases in batches:
        sides = [(features, phases)]
        if head.mirrored:
            sides.append((features * head.signs, torch.where(phases < 0, phases, head.twins[phases.clamp(min=0)])))
        for rows, labels in sides:
            paths.append(labels)
            for phase in range(count):
                found = rows[labels == phase]
                kept[phase].append(found[torch.randperm(len(found), generator=generator)[: ROWS_PER_PHASE // 8]])
    by_phase = [torch.cat(parts) for parts in kept]
    by_phase = [rows[torch.randperm(len(rows), generator=generator)[:ROWS_PER_PHASE]] for rows in by_phase]
    x = torch.cat(by_phase)
    y = torch.arange(count).repeat_interleave(torch.tensor([len(rows) for rows in by_phase]))
    if len(y.unique()) < 2:  # nothing to tell apart: the first class it is, until gradients say otherwise
        head.scorer.rescale(0.0, -2.0 * (torch.arange(count) > 0))
        return

    head.scorer.fit(x, y, few_labels)
    head.hmm.fit_labels(torch.cat(paths))
    if head.use_hmm:
        head.scorer.rescale(STEP_WEIGHT)
    else:
        known = torch.cat(paths).flatten()
        head.scorer.rescale(1.0, (known[known >= 0].bincount(minlength=count) + 1).log())
