"""The Kalman filter, the smoother and their gradients as algebra on all steps at once, around two scans.

A device supplies the scans. Tensors are (batch or 1, time or 1, ...), and vectors multiply from the left.

    F, H, Q, R   transition, observation, process noise, measurement noise
    P, C         covariance before and after a step's measurement
    W, G         inverse of the innovation's covariance S = H P H' + R (0 for missing channels), and the gain's
                 transpose W H P
    L            closed loop (I - G' H) F, which takes one filtered mean to the next; 0 at step 0
    pull         smoothed mean = filtered mean + pull C     (the Bryson–Frazier form, which never inverts P)
    curvature    smoothed covariance = C - C curvature C
    dX           the gradient of X; B stands for H P
"""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from imunet.ops.reference.kalman.limits import MOST_CANCELLED, SWAMPED


class Gains(NamedTuple):
    P: Tensor
    C: Tensor
    G: Tensor
    W: Tensor
    L: Tensor
    normalizer: Tensor  # log of the innovation density's constant


class Scans(NamedTuple):
    gains: Callable[..., Gains]  # (seen, F, H, Q, R, P0)
    affine: Callable[..., Tensor]  # (A, b, reverse): x = A x + b for vectors, X = A X A' + b for matrices
    product: Callable[[Tensor, Tensor], Tensor]  # of rows or matrices with matrices, step by step


def _outer(a: Tensor, b: Tensor, like: Tensor) -> Tensor:
    """a' b for each step, summed over the axes along which `like` broadcasts."""
    if like.shape[:2] == a.shape[:2] == b.shape[:2]:
        return a[..., None] * b[..., None, :]
    kept = "".join(axis for axis, size in zip("bt", like.shape, strict=False) if size > 1)
    return torch.einsum(f"bti,btj->{kept}ij", a, b).reshape(*like.shape[:2], a.shape[-1], b.shape[-1])


def symmetric(x: Tensor) -> Tensor:
    return 0.5 * (x + x.mT)


def shifted(x: Tensor, by: int) -> Tensor:
    """x[t - by] at each step t, and 0 where there is none."""
    return pad(x, (0, 0) * (x.ndim - 2) + (by, -by))


def at_steps(steps: Tensor, x: Tensor, otherwise: Tensor | float = 0.0) -> Tensor:
    return torch.where(steps[(..., *(None,) * (x.ndim - 2))], x, otherwise)


class Posterior:
    """Filters on construction. Takes the op's inputs."""

    def __init__(self, scans: Scans, inputs: tuple[Tensor, ...], lengths: Tensor | None, shared: bool) -> None:
        self.scans, self.inputs = scans, inputs
        device = inputs[0].device
        self.dtype = torch.float32 if device.type == "mps" else torch.float64
        y, F, H, Q, R, control, m0, P0 = (x.to(self.dtype) for x in inputs)
        time = torch.arange(y.shape[1], device=device)[None]
        self.later, self.within = time > 0, None if lengths is None else time < lengths[:, None]
        if self.within is not None:  # past its end, a sequence becomes a model that is certain of 0
            y = at_steps(self.within, y, torch.nan)
            F, H, Q, R, control = (at_steps(self.within, x) for x in (F, H, Q, R, control))
            m0, P0 = (at_steps(self.within[:, :1], x) for x in (m0, P0))
        self.F, self.H, self.R = F, H, R
        self.seen = seen = ~y.isnan()
        self.gains = gains = scans.gains(seen[:1] if shared else seen, F, H, *map(symmetric, (Q, R, P0)))

        def innovations(predicted: Tensor) -> Tensor:
            return torch.where(seen, y - self._times(predicted, H.mT), 0.0)

        control = at_steps(self.later, control, m0)
        self.means = scans.affine(gains.L, control + self._times(innovations(control), gains.G), False)
        self.predicted = control + at_steps(self.later, self._times(shifted(self.means, 1), F.mT))
        self.innovations = innovations(self.predicted)
        self.weighted = self._times(self.innovations, gains.W)

    def _times(self, *factors: Tensor) -> Tensor:
        return reduce(self.scans.product, factors)

    def _from_later_steps(self, source: Tensor) -> Tensor:
        """What reaches each filtered state when each later step hands `source` back to the state before it."""
        return shifted(self.scans.affine(self.gains.L.mT, source, True), -1)

    def _pulls(self) -> Tensor:
        return self._from_later_steps(self._times(self.weighted, self.H, self.F))

    @cached_property
    def _curvatures(self) -> Tensor:
        HF = self._times(self.H, self.F)
        return self._from_later_steps(self._times(HF.mT, self.gains.W, HF))

    def lost_digits(self, smooth: bool) -> bool:
        """Whether a variance swamped a channel's noise, or smoothing cancelled most of one. It waits for the device."""
        P, C, noises = self.gains.P, self.gains.C, self.R.diagonal(0, 2, 3)
        reach = self._times(P.diagonal(0, 2, 3).abs(), self.H.square().mT)
        swamped = (self.seen & ~(reach <= SWAMPED * noises)).any()
        if not smooth:
            return bool(swamped)
        curvatures = self._curvatures
        filtered, bends, smoothed = (x.diagonal(0, 2, 3) for x in (C, curvatures, C - self._times(C, curvatures, C)))
        terms = filtered * (filtered * bends).sum(2, keepdim=True)
        return bool(swamped | ((filtered > 0) & (terms > MOST_CANCELLED[self.inputs[0].itemsize] * smoothed)).any())

    def outputs(self, smooth: bool) -> tuple[Tensor, ...]:
        means, C = self.means, self.gains.C
        log_likelihood = self.gains.normalizer.sum(1) - 0.5 * (self.weighted * self.innovations).sum((1, 2))
        if smooth:
            means, C = means + self._times(self._pulls(), C), symmetric(C - self._times(C, self._curvatures, C))
        return tuple(x.to(self.inputs[0].dtype).contiguous() for x in (means, C, log_likelihood))

    def gradients(self, smooth: bool, *given: Tensor | None) -> list[Tensor]:
        """Those of the inputs, from those of the means, the covariances and the log-likelihood."""
        dmeans, dcovariances, weight = (None if x is None else x.to(self.dtype) for x in given)
        C, G, W = self.gains.C, self.gains.G, self.gains.W
        self.dC, self.dB, self.dS = (torch.zeros_like(x) for x in (C, G, W))
        self.dF, self.dH = torch.zeros_like(self.F), torch.zeros_like(self.H)
        weight = self.means.new_zeros(len(self.means)) if weight is None else weight
        dinnovations = -weight[:, None, None] * self.weighted
        if smooth and dmeans is not None:
            dinnovations += self._back_through_pulls(dmeans)
        if dcovariances is not None:
            self.dC += self._back_through_curvatures(symmetric(dcovariances)) if smooth else dcovariances
        self.dS += 0.5 * _outer(weight[:, None, None] * self.weighted, self.weighted, W)
        self.dS -= 0.5 * weight.sum_to_size(len(W))[:, None, None, None] * W
        dy, dpredicted = self._back_through_means(
            torch.zeros_like(self.means) if dmeans is None else dmeans, dinnovations
        )
        dR, dP = self._back_through_gains()
        dF = self.dF
        if self.within is not None:
            dF, dpredicted, dP = (at_steps(self.within, x) for x in (dF, dpredicted, dP))
        dcontrol, dQ = at_steps(self.later, dpredicted), at_steps(self.later, dP)
        pairs = zip((dy, dF, self.dH, dQ, dR, dcontrol, dpredicted[:, :1], dP[:, :1]), self.inputs, strict=True)
        return [d.sum_to_size(x.shape).to(x.dtype, copy=True, memory_format=torch.contiguous_format) for d, x in pairs]

    def _back_through_pulls(self, dmeans: Tensor) -> Tensor:
        F, H, (_, C, G, W, L, _) = self.F, self.H, self.gains
        pulls, dpulls = self._pulls(), shifted(self.scans.affine(L, self._times(dmeans, C), False), 1)
        residuals = self.weighted - self._times(pulls, G.mT)
        dpriors = self._times(dpulls, F.mT)
        dinnovations = self._times(dpriors, H.mT, W)
        self.dF += _outer(pulls + self._times(residuals, H), dpulls, F)
        self.dH += _outer(residuals, dpriors, H)
        self.dS -= _outer(self.weighted, dinnovations, W)
        self.dB -= _outer(dinnovations, pulls, G)
        self.dC += _outer(pulls, dmeans, C)
        return dinnovations

    def _back_through_curvatures(self, dsmoothed: Tensor) -> Tensor:
        F, H, (_, C, G, W, L, _) = self.F, self.H, self.gains
        curvatures = self._curvatures
        carried = self._times(F, shifted(self.scans.affine(L, -self._times(C, dsmoothed, C), False), 1))
        WH, A = self._times(W, H), torch.eye(F.shape[-1], dtype=F.dtype, device=F.device) - self._times(G.mT, H)
        bent, dpriors = self._times(curvatures, A), self._times(carried, F.mT)
        dA = 2 * self._times(bent, dpriors)
        self.dF += 2 * self._times(self._times(H.mT, WH) + self._times(A.mT, bent), carried).sum_to_size(F.shape)
        self.dH += (2 * self._times(WH, dpriors) - self._times(G, dA)).sum_to_size(H.shape)
        self.dS -= self._times(WH, dpriors, WH.mT)
        self.dB -= self._times(WH, dA.mT)
        return dsmoothed - 2 * self._times(dsmoothed, C, curvatures)

    def _back_through_means(self, dmeans: Tensor, dinnovations: Tensor) -> tuple[Tensor, Tensor]:
        F, H, G = self.F, self.H, self.gains.G

        def step(dmeans: Tensor) -> tuple[Tensor, Tensor]:
            dy = dinnovations + self._times(dmeans, G.mT)
            return dy, dmeans - self._times(dy, H)

        dmeans = dmeans + self._from_later_steps(self._times(step(dmeans)[1], F))
        dy, dpredicted = step(dmeans)
        self.dF += _outer(dpredicted, shifted(self.means, 1), F)
        self.dH -= _outer(dy, self.predicted, H)
        self.dB += _outer(self.weighted, dmeans, G)
        return dy, dpredicted

    def _back_through_gains(self) -> tuple[Tensor, Tensor]:
        F, H, (P, C, G, *_) = self.F, self.H, self.gains

        def step(dC: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            GdC = self._times(G, dC)
            dS = symmetric(self.dS + self._times(GdC - self.dB, G.mT))
            dB = self._times(dS, H) + self.dB - 2 * GdC
            return dS, dB, dC + symmetric(self._times(H.mT, dB))

        dC = symmetric(self.dC)
        dS, dB, dP = step(dC + self._from_later_steps(self._times(F.mT, step(dC)[2], F)))
        self.dF += 2 * self._times(dP, F, shifted(C, 1)).sum_to_size(F.shape)
        self.dH += self._times(dB + self._times(dS, H), P).sum_to_size(H.shape)
        return dS, dP
