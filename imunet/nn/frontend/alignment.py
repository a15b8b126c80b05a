"""Finds the mount, and turns sensor readings into vehicle axes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.functional import running_sum
from imunet.nn.frontend.evidence import DEGREE, ENERGIES, Evidence
from imunet.nn.memory import Memory
from imunet.nn.vectors import cross_product_table, length, unit

LEVELS = tuple(f"{level}_{energy}" for level in ("quiet", "moving") for energy in ENERGIES)
SIGNALS = ("forward", "left", "pitch", "yaw", "horizontal", "known", "valid", "speed", "has_speed", *ENERGIES, *LEVELS)

HANDLING_LEAD_STEPS = 7

# Evidence for the forward axis is a squared t statistic.
KNOWN_EVIDENCE = 7.0
DECLARED_EVIDENCE = 40.0
MAX_SPEED_EVIDENCE = 20.0
INDEPENDENT_STEPS = 10


class Aligned(NamedTuple):
    signals: Tensor  # (batch, time, len(SIGNALS)); SI units, and log energies on a scale of about 1; 0 where invalid
    mount: Tensor  # (batch, time, 3, 3): forward, left and up in sensor axes; forward and left are 0 until known


class Alignment(nn.Module):
    """Up is the mean acceleration. Left is the direction whose acceleration best predicts the yaw rate.

    Both come from running sums, which start again when the device is handled. Causal mode sums the past, and offline
    mode the future too. Regression, unlike plain correlation, is not misled by drivers who speed up out of turns.
    """

    centres: Tensor
    priors: Tensor
    crossing: Tensor
    wanted: Tensor

    def __init__(self, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        centres = torch.tensor([0.1**2, (0.4 * DEGREE) ** 2] * 4).log()
        # Each weighted mean starts from one step of no bias and ordinary noise.
        priors = torch.cat([torch.zeros(6), centres, torch.ones(1)])
        wanted = torch.tensor([0, 1, 4, 8])  # of (acceleration, rate for pitch, rate for yaw) × (forward, left, up)
        buffers = {"centres": centres, "priors": priors, "crossing": cross_product_table(), "wanted": wanted}
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, evidence: Evidence, declared: Tensor, memory: Memory) -> Aligned:
        """`declared` is (batch, 4): forward in sensor axes or zeros, then 1 for a log in earth axes."""
        now, weights, swings, pull, speed, valid, undisturbed, keep = evidence
        batch = now.shape[0]
        if not self.causal:  # handling begins before it is plain
            lead = nn.functional.pad(-undisturbed.mT, (0, HANDLING_LEAD_STEPS), value=-1)
            undisturbed = -nn.functional.max_pool1d(lead, HANDLING_LEAD_STEPS + 1, 1).mT
            valid, weights, swings, pull = (part * undisturbed for part in (valid, weights, swings, pull))
        moments = (weights[..., None] * now[:, :, None]).flatten(2)
        products = (swings[..., None] * swings[:, :, None]).flatten(2)
        keep = keep * undisturbed
        totals = self._totals(torch.cat([moments, products, pull], -1), keep[..., 0], memory)[:, :, None]
        gravity, spin, _, steps, moments, products, pull = totals.split([3, 3, 8, 1, 30, 16, 3], -1)
        moments = moments.reshape(batch, -1, 2, 15) + self.priors
        means = moments / moments[..., 14:]

        up = unit(gravity)
        turn = (up @ self.crossing).reshape(batch, -1, 3, 3)
        flatten = turn @ turn.mT  # projects onto the horizontal
        moved = (1 - undisturbed).cumsum(1) + memory.recall("moved", (batch, 1, 1), now)
        memory.store("moved", moved[:, -1:].clamp(max=1))
        hint = torch.where(moved[..., None] < 0.5, DECLARED_EVIDENCE * declared[:, None, None, :3], 0)
        pull = pull * (MAX_SPEED_EVIDENCE / (length(pull) ** 2 + 100**2).sqrt())
        turned = _turn_evidence(products.reshape(batch, -1, 4, 4), turn, flatten, moments[:, :, 1:, 14:] - 1)
        ahead = (turned + pull + hint) @ flatten
        sureness = length(ahead)
        known = torch.where(sureness > KNOWN_EVIDENCE, 1 - declared[:, None, None, 3:], 0)
        forward = ahead * (known / sureness.clamp(min=1))
        mount = torch.cat([forward, forward @ turn.mT, up], 2)

        accel, gyro, energies, _ = now[:, :, None].split([3, 3, 8, 1], -1)
        # A car cannot pitch for long, so the plain mean shows that bias well before any quiet spell does.
        quiet = moments[:, :, :1]
        pitch_bias = (quiet[..., 3:6] + spin) / (quiet[..., 14:] + steps)
        turned = torch.cat([accel, gyro - pitch_bias, gyro - means[:, :, :1, 3:6]], 2) @ mount.mT
        signals = [
            turned.flatten(2).index_select(2, self.wanted),
            length(accel @ flatten)[:, :, 0],
            known[:, :, 0],
            valid,
            speed,
            ((torch.cat([energies, means[..., 6:14]], 2) - self.centres) / 4).flatten(2),
        ]
        return Aligned(torch.cat(signals, -1) * valid, mount)

    def _totals(self, values: Tensor, keep: Tensor, memory: Memory) -> Tensor:
        totals = running_sum(values, keep, memory.recall("totals", (values.shape[0], values.shape[2]), values))
        memory.store("totals", totals[:, -1])
        return totals if self.causal else running_sum(values.flip(1), keep.flip(1)).flip(1).add_(totals).sub_(values)


def _turn_evidence(products: Tensor, turn: Tensor, flatten: Tensor, moving_steps: Tensor) -> Tensor:
    """Forward, as long as the evidence for it. In the plane, left = adj(S) c, so forward = S (c × up).

    `products` (..., 4, 4) holds S, the spread of acceleration, and c, its products with the yaw rate.
    """
    spread, together, yaw_power = products[..., :3, :3], products[..., 3:, :3], products[..., 3:, 3:]
    rough = together @ turn
    plane = torch.cat([rough, together @ flatten], -2)
    bent = plane @ spread + (0.1**2 * moving_steps + 1) * plane
    along, mixed, _, sideways = (plane @ bent.mT).flatten(-2)[..., None, :].split(1, -1)
    # c' S⁻¹ c is the part of the yaw power that acceleration explains.
    explained = along * length(rough) ** 4 / (along * sideways - mixed * mixed).clamp(min=1e-12)
    fit = explained / (yaw_power + 6 * (3 * DEGREE) ** 2)
    return unit(bent[..., :1, :] @ flatten) * (fit * (moving_steps / INDEPENDENT_STEPS + 5))
