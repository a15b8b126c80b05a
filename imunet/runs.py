"""Runs of equal values, which turn per-step decisions into spans."""

import numpy as np


def runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Start and end (exclusive) indices of each run of equal `values` (N,)."""
    edges = np.flatnonzero(values[1:] != values[:-1]) + 1
    if not len(values):
        return edges, edges
    return np.append(0, edges), np.append(edges, len(values))


def true_runs(mask: np.ndarray, bridge: int = 0) -> list[tuple[int, int]]:
    """(start, end) of each run of `True`, joined across breaks of up to `bridge` steps."""
    spans: list[tuple[int, int]] = []
    starts, ends = runs(mask)
    for start, end in zip(starts[mask[starts]].tolist(), ends[mask[starts]].tolist(), strict=True):
        if spans and start - spans[-1][1] <= bridge:
            start = spans.pop()[0]
        spans.append((start, end))
    return spans
