"""Some sequences' inputs and gains, and the forward passes over them."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from imunet.ops.cpu.kalman import forward
from imunet.ops.cpu.kalman.tables import record, records
from imunet.ops.reference.kalman.limits import MOST_CANCELLED

UNSEEN = {4: 1e-8, 8: 0.0}  # by item size: a relative change, over all the steps, that no result would show
TEAM_SIZE = 4  # sequences that share their gains, and so go through each product together
FEWEST_SETTLED = 2048  # steps that are worth a pass of their own
ALONE, TEAM = (records(np.empty((1, 1, rows, 1))) for rows in (1, TEAM_SIZE))


class Inputs(NamedTuple):
    """The op's differentiable inputs, or their gradients, as tables of matrices."""

    y: np.ndarray
    F: np.ndarray
    H: np.ndarray
    Q: np.ndarray
    R: np.ndarray
    control: np.ndarray
    m0: np.ndarray
    P0: np.ndarray


@cache
def _in_float64(kind: np.dtype) -> np.dtype:
    return record(np.float64, kind[0].shape)


def scratch(like: np.ndarray, shape: tuple[int, ...] = (1, 1), make: Callable[..., Any] = np.empty) -> np.ndarray:
    """A float64 table of matrices the size of those in `like`. One of a single matrix takes unwanted results."""
    return make(shape, _in_float64(like.dtype))


class Gains(NamedTuple):
    slots: np.ndarray
    C: np.ndarray
    G: np.ndarray
    W: np.ndarray
    normalizers: np.ndarray

    @classmethod
    def empty(cls, x: Inputs, sequences: int, steps: int) -> "Gains":
        """The matrices are one allocation, which is sooner large enough for numpy to ask for huge pages."""
        size, count = (sequences, steps), sequences * steps
        C, G, W = _in_float64(x.F.dtype), _in_float64(x.H.dtype), _in_float64(x.R.dtype)
        memory = np.empty(count * (C.itemsize + G.itemsize + W.itemsize), np.uint8)
        return cls(
            np.empty(size, np.int32),
            np.ndarray(size, C, memory),
            np.ndarray(size, G, memory, count * C.itemsize),
            np.ndarray(size, W, memory, count * (C.itemsize + G.itemsize)),
            np.empty(sequences),
        )


class Slab:
    """Sequences, or a segment of one, that go through the passes together."""

    def __init__(self, inputs: Inputs, lengths: np.ndarray, gains: Gains, resumes: bool = False) -> None:
        self.inputs, self.lengths, self.gains, self.resumes = inputs, lengths, gains, resumes
        self.team = TEAM if len(gains.slots) < len(lengths) else ALONE
        self.model = (inputs.F, inputs.H, lengths, *gains[:4])
        self.used_slots = 0
        self.spoilt = 0  # first steps, up to the last that lost its digits

    def per_step(self, like: np.ndarray) -> np.ndarray:
        return scratch(like, self.inputs.y.shape)

    def find_gains(self, for_gradient: bool = False, results: np.dtype | None = None) -> None:
        """Whole sequences may settle sooner, if they name the dtype of their `results`."""
        unseen = 0.0 if results is None else UNSEEN[results.itemsize] / self.inputs.y.shape[1]
        x, options = self.inputs, (self.resumes, for_gradient, max(forward.SETTLED, unseen))
        self.used_slots, self.spoilt = forward.filter_covariances(*x[:5], x.P0, self.lengths, *self.gains, *options)

    def filter_means(self, innovations: np.ndarray, means: np.ndarray, totals: np.ndarray, last: Any = None) -> None:
        x, (slots, _, *gains) = self.inputs, self.gains
        model = x.y, x.F, x.H, x.control, x.m0, self.lengths, slots, *gains
        last = scratch(x.m0) if last is None else last
        forward.filter_means(self.team, *model, self.resumes, innovations, means, last, totals)

    def filter_segment_means(self, means: np.ndarray, total: np.ndarray, last: np.ndarray) -> None:
        """`filter_means` for a segment, whose steps after the last change of gains have a faster pass."""
        x, gains, slot = self.inputs, self.gains, self.used_slots - 1
        steps = means.shape[1]
        settled = steps - int(gains.slots[0].searchsorted(np.int32(slot)))
        if settled < FEWEST_SETTLED or x.control.shape[1] > 1:
            return self.filter_means(scratch(x.y), means, total, last)
        start = steps - settled + settled % TEAM_SIZE
        Slab(x, np.array([start]), gains, self.resumes).filter_means(scratch(x.y), means, total, last)
        y, rest = x.y[0, start:, None], means[0, start:, None]
        total -= 0.5 * forward.filter_settled_means(TEAM, y, x.F, x.H, x.control, gains.G, gains.W, slot, last, rest)

    def smooth_means(self, means: np.ndarray, totals: np.ndarray, carried: np.ndarray | None = None) -> None:
        x = self.inputs
        carried = scratch(x.m0, make=np.zeros) if carried is None else carried
        innovations, filtered = self.per_step(x.y), self.per_step(x.m0)
        self.filter_means(innovations, filtered, totals)
        forward.smooth_means(self.team, *self.model, innovations, filtered, scratch(x.m0), means, carried)

    def spread_covariances(self, covariances: np.ndarray) -> None:
        forward.spread_covariances(self.lengths, *self.gains[:2], covariances)

    def smooth_covariances(
        self, covariances: np.ndarray, curvatures: np.ndarray | None = None, carried: np.ndarray | None = None
    ) -> None:
        carried = scratch(self.inputs.F, make=np.zeros) if carried is None else carried
        curvatures = scratch(self.inputs.F) if curvatures is None else curvatures
        limit = MOST_CANCELLED[self.inputs.y.dtype[0].base.itemsize]
        if forward.smooth_covariances(*self.model, curvatures, covariances, limit, carried):
            self.spoilt = self.inputs.y.shape[1]
