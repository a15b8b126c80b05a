"""Chooses who computes each step: the fast passes, or square roots where those report that they lost digits.

That happens after a wide prior, a long gap, or a step of great process noise. A smoother then takes square roots all
the way. A filter hands back after the last spoilt step, whose result becomes the prior of a step with no measurement.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from imunet.ops.cpu.kalman import slabs
from imunet.ops.reference.kalman import SCANS
from imunet.ops.reference.kalman.posterior import Posterior

MOST_STATES = 64  # or channels. Larger matrices would overflow a thread's stack, and take the plain loop.


def _steps(tensors: Sequence[Any], span: slice) -> list[Any]:
    return [x if x is None or x.shape[1] == 1 else x[:, span] for x in tensors]


def _head(spoilt: int, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return *_steps(args[:8], slice(spoilt)), *args[8:11]


def _tail(spoilt: int, args: tuple[Any, ...], means: Tensor, covariances: Tensor) -> tuple[Any, ...]:
    (y, *model), lengths = _steps(args[:6], slice(spoilt - 1, None)), args[8]
    y = y.clone()
    y[:, 0] = torch.nan
    lengths = None if lengths is None else (lengths - spoilt + 1).clamp(min=0)
    return y, *model, means[:, -1:], covariances[:, -1:], lengths, *args[9:11]


def _plain(args: tuple[Any, ...]) -> tuple[Posterior, int]:
    posterior = Posterior(SCANS, args[:8], *args[8:10])
    return posterior, args[0].shape[1] if posterior.lost_digits(args[10]) else 0


def kalman(*args: Any) -> tuple[Tensor, ...]:
    if max(args[2].shape[2:]) > MOST_STATES:
        posterior, spoilt = _plain(args)
        results = posterior.outputs(args[10])
    else:
        results, spoilt = slabs.estimate(*args)
    if not spoilt:
        return results
    from imunet.ops.cpu.kalman import roots  # compiles on import

    means, covariances, total = results
    head = roots.estimate(*_head(spoilt, args))
    means[:, :spoilt], covariances[:, :spoilt], total[:] = head
    if spoilt < means.shape[1]:
        tail = kalman(*_tail(spoilt, args, *head[:2]))
        means[:, spoilt:], covariances[:, spoilt:], total[:] = tail[0][:, 1:], tail[1][:, 1:], head[2] + tail[2]
    return results


def kalman_backward(*args: Any) -> list[Tensor]:
    if max(args[2].shape[2:]) > MOST_STATES:
        posterior, spoilt = _plain(args)
        results = posterior.gradients(*args[10:])
    else:
        results, spoilt = slabs.gradients(*args)
    if not spoilt:
        return results
    from imunet.ops.cpu.kalman import roots

    head, given, weights = _head(spoilt, args), args[11:13], args[13]
    for gradient in results:
        gradient.zero_()
    if spoilt < args[0].shape[1]:
        filtered = roots.estimate(*head)[:2]
        *by_model, dm0, dP0 = kalman_backward(
            *_tail(spoilt, args, *filtered), *_steps(given, slice(spoilt - 1, None)), weights
        )
        for gradient, part in zip(_steps(results[:6], slice(spoilt - 1, None)), by_model, strict=True):
            gradient += part
        pairs = zip(_steps(given, slice(spoilt)), filtered, strict=True)
        given = tuple(torch.zeros_like(like) if x is None else x.to(like, copy=True) for x, like in pairs)
        given[0][:, -1:], given[1][:, -1:] = dm0, dP0
    for gradient, part in zip(_steps(results, slice(spoilt)), roots.gradients(*head, *given, weights), strict=True):
        gradient += part
    return results
