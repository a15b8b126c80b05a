"""Directions in feature space that part classes."""

import torch
from torch import Tensor

SMALLEST_SPREAD = 0.05  # of a feature, whose range is ±1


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
