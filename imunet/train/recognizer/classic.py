"""The classic fit of one head: a discriminant projection, scikit-learn's SVM, and transition counts."""

from collections.abc import Iterable

import torch
from torch import Tensor

from imunet.nn.track_head import TrackHead

ROWS_PER_PHASE = 2000
# Neighbouring steps share most of their window, so each is far from a whole observation.
STEP_WEIGHT = 0.4
SMALLEST_SPREAD = 0.05  # of a feature, whose range is ±1
FEW_RIDGE, FEW_EPOCHS = 3.0, 3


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
        head.svm.weights.zero_()
        head.svm.bias.copy_(-2.0 * (torch.arange(count) > 0))
        return

    if few_labels:
        scale = relevance(x, y)
        directions = discriminant_directions(x * scale, y, head.projection.out_features, FEW_RIDGE) * scale
    else:
        directions = discriminant_directions(x, y, head.projection.out_features)
    head.projection.weight.copy_(directions)
    head.projection.bias.copy_(-directions @ x.mean(0))
    # With classes balanced, the SVM's posteriors are proportional to the likelihoods that the HMM expects.
    head.svm.fit(head.projection(x), y, class_weight="balanced", epochs=FEW_EPOCHS if few_labels else None)
    head.hmm.fit_labels(torch.cat(paths))
    if head.use_hmm:
        head.svm.weights.mul_(STEP_WEIGHT)
        head.svm.bias.mul_(STEP_WEIGHT)
    else:
        known = torch.cat(paths).flatten()
        head.svm.bias.add_((known[known >= 0].bincount(minlength=count) + 1).log())


def relevance(x: Tensor, y: Tensor) -> Tensor:
    """(F,) scales. They give unit spread to the feature that best parts a class from the first, and others far less."""
    groups = [x[y == label] for label in y.unique()]
    means = torch.stack([rows.mean(0) for rows in groups])
    spread = torch.stack([rows.var(0, correction=0) for rows in groups]).mean(0).sqrt() + SMALLEST_SPREAD
    contrast = (means[1:] - means[0]).abs() / spread
    return (contrast / contrast.amax(1, keepdim=True).clamp(min=1e-6)).amax(0) ** 3 / spread


def discriminant_directions(x: Tensor, y: Tensor, width: int, ridge: float = 0.003) -> Tensor:
    """(width, F): first the directions that part the classes, then the largest of the rest. Each has unit variance."""
    centred = (x - x.mean(0)).double()
    total = centred.T.cov() + ridge * torch.eye(x.shape[1])
    means = torch.stack([centred[y == label].mean(0) for label in y.unique()])
    variances, axes = torch.linalg.eigh(total)
    whiten = axes / variances.sqrt()
    between = (means @ whiten).T.cov(correction=0) + 0.01 * torch.diag(variances / variances[-1])
    best = torch.linalg.eigh(between).eigenvectors.flip(1)
    return (whiten @ best).T[torch.arange(width) % x.shape[1]].to(x.dtype)
