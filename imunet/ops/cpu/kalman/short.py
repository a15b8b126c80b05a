"""One short sequence under a fixed model, for which laying out a batch would take longer than the passes do."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from imunet.ops.cpu.kalman.handover import MOST_STATES
from imunet.ops.cpu.kalman.passes import Gains, Inputs, Slab, scratch
from imunet.ops.cpu.kalman.slabs import THREADED_STEPS
from imunet.ops.cpu.kalman.tables import record, records


@cache
def _layout(dtype: np.dtype, N: int, M: int) -> tuple[list[tuple[int, ...]], list[np.dtype], np.ndarray]:
    """The shapes and records of the model's six parts, and a control of 0."""
    shapes = [(N, N), (M, N), (N, N), (M, M), (N,), (N, N)]
    kinds = [record(dtype if i < 4 else np.float64, shape) for i, shape in enumerate(shapes)]
    return shapes, kinds, records(np.zeros((1, 1, N), dtype))


def estimate(tensors: tuple[Tensor, ...], smooth: bool) -> tuple[Tensor, ...] | None:
    """From measurements (1, time, M), F, H, Q, R, m0 and P0. None for any other input, and if digits were lost."""
    if not 0 < tensors[0].shape[1] < THREADED_STEPS:
        return None
    y, F, H, Q, R, m0, P0 = [x.numpy() for x in tensors]
    (_, steps, M), N, dtype = y.shape, m0.size, y.dtype
    if not (0 < N <= MOST_STATES and 0 < M <= MOST_STATES):
        return None
    shapes, kinds, control = _layout(dtype, N, M)
    Q, R = np.diag(Q) if Q.ndim == 1 else Q, np.diag(R) if R.ndim == 1 else R
    model = F, H, Q, R, m0.astype(np.float64), P0.astype(np.float64)
    if [x.shape for x in model] != shapes:
        return None
    tables = [np.ndarray((1, 1), kind, np.ascontiguousarray(x)) for kind, x in zip(kinds, model, strict=True)]
    inputs = Inputs._make([records(np.ascontiguousarray(y)), *tables[:4], control, *tables[4:]])
    means, covariances, total = np.empty((1, steps, N), dtype), np.empty((1, steps, N, N), dtype), np.zeros(1)
    slab = Slab(inputs, np.array([steps]), Gains.empty(inputs, 1, steps))
    slab.find_gains(results=dtype)
    if smooth:
        slab.smooth_means(records(means), total)
        slab.smooth_covariances(records(covariances))
    else:
        slab.filter_means(scratch(inputs.y), records(means), total)
        slab.spread_covariances(records(covariances))
    if slab.spoilt:
        return None
    return torch.from_numpy(means), torch.from_numpy(covariances), torch.from_numpy(total.astype(dtype))
