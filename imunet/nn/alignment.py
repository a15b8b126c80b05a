"""Finds the mount, and turns sensor readings into vehicle axes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.functional import running_sum
from imunet.nn.evidence import DEGREE, ENERGIES, Evidence
from imunet.nn.framing import STEP_SECONDS
from imunet.nn.memory import Memory
from imunet.nn.vectors import across, cross, dot, unit

LEVELS = tuple(f"{level}_{energy}" for level in ("quiet", "moving") for energy in ENERGIES)
SIGNALS = ("forward", "left", "pitch", "yaw", "horizontal", "known", "valid", "speed", "has_speed", *ENERGIES, *LEVELS)

KEEP = 1 - STEP_SECONDS / 900  # evidence fades over a quarter of an hour
KEEP_IN_GAP = 0.985  # and within a minute of no data, when the device may have been put back another way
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

    def __init__(self, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.register_buffer("centres", torch.tensor([0.1**2, (0.4 * DEGREE) ** 2] * 4).log(), persistent=False)

    def forward(self, evidence: Evidence, declared: Tensor, memory: Memory) -> Aligned:
        """`declared` is (batch, 4): forward in sensor axes or zeros, then 1 for a log in earth axes."""
        now, weights, swings, pull, speed, valid, handled = evidence
        batch = now.shape[0]
        if not self.causal:  # handling begins before it is plain
            lead = nn.functional.pad(handled.mT, (0, HANDLING_LEAD_STEPS))
            handled = nn.functional.max_pool1d(lead, HANDLING_LEAD_STEPS + 1, 1).mT
            valid, weights, swings, pull = (part * (1 - handled) for part in (valid, weights, swings, pull))
        moments = (weights[..., None] * now[:, :, None]).reshape(batch, -1, 45)
        products = (swings[..., None] * swings[:, :, None]).reshape(batch, -1, 16)
        keep = (1 - handled) * (KEEP_IN_GAP + (KEEP - KEEP_IN_GAP) * valid)
        moments, products, pull = self._totals(torch.cat([moments, products, pull], -1), keep[..., 0], memory).split(
            [45, 16, 3], -1
        )
        moments, products = moments.reshape(batch, -1, 3, 15), products.reshape(batch, -1, 4, 4)

        # The one in the divisor is a prior: no bias, and ordinary noise.
        weight = moments[..., 14:]
        up = unit(moments[:, :, 0, :3])
        bias = moments[:, :, 1, 3:6] / (weight[:, :, 1] + 1)
        levels = (moments[:, :, 1:, 6:14] + self.centres) / (weight[:, :, 1:] + 1) - self.centres

        moved = handled.cumsum(1) + memory.recall("moved", (batch, 1, 1), now)
        memory.store("moved", moved[:, -1:].clamp(max=1))
        hint = DECLARED_EVIDENCE * declared[:, None, :3] * (moved < 0.5)
        pull = pull * (MAX_SPEED_EVIDENCE / (dot(pull, pull) + 100**2).sqrt())
        ahead = across(self._turn_evidence(products, up, weight[:, :, 2]) + pull + hint, up)
        known = (dot(ahead, ahead) > KNOWN_EVIDENCE**2) * (1 - declared[:, None, 3:])
        forward = unit(ahead) * known
        mount = torch.stack([forward, cross(up, forward), up], 2)

        accel, gyro, energies, _ = now.split([3, 3, 8, 1], -1)
        level = across(accel, up)
        signals = [
            dot(mount[:, :, :2], accel[:, :, None])[..., 0],
            dot(mount[:, :, 1:], (gyro - bias)[:, :, None])[..., 0],
            (dot(level, level) + 1e-6).sqrt(),
            known,
            torch.ones_like(valid),
            speed,
            torch.cat([energies - self.centres, levels.reshape(batch, -1, 16)], -1) / 4,
        ]
        return Aligned(torch.cat(signals, -1) * valid, mount)

    def _totals(self, values: Tensor, keep: Tensor, memory: Memory) -> Tensor:
        totals = running_sum(values, keep, memory.recall("totals", (values.shape[0], values.shape[2]), values))
        memory.store("totals", totals[:, -1])
        return totals if self.causal else totals - values + running_sum(values.flip(1), keep.flip(1)).flip(1)

    def _turn_evidence(self, products: Tensor, up: Tensor, moving_steps: Tensor) -> Tensor:
        """Forward, as long as the evidence for it. In the plane, left = adj(S) c, so forward = S (c × up)."""
        spread, together, yaw_power = products[..., :3, :3], products[..., 3, :3], products[..., 3, 3:]
        ridge = 0.1**2 * moving_steps + 1
        rough, together = cross(together, up), across(together, up)
        plane = torch.stack([rough, together], 2)
        bent = dot(spread[:, :, None], plane[:, :, :, None])[..., 0] + ridge[..., None] * plane
        (along, mixed), (_, sideways) = (row.split(1, -1) for row in (plane @ bent.mT).unbind(2))
        size = dot(together, together)
        # c' S⁻¹ c is the part of the yaw power that acceleration explains.
        explained = along * size * size / (along * sideways - mixed * mixed).clamp(min=1e-12)
        fit = explained / (yaw_power + 6 * (3 * DEGREE) ** 2)
        return unit(across(bent[:, :, 0], up)) * (fit * (moving_steps / INDEPENDENT_STEPS + 5))
