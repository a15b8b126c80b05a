"""What each step tells about the mount, the gyro's bias, the device's noise, and whether it is in someone's hand."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.io.recording import GRAVITY
from imunet.nn.frontend.framing import STEP_SECONDS
from imunet.nn.frontend.windows import BEFORE, BRIEF, EARLIER, LONG, LONG_STEPS, NOW, SHORT, TWO_BEFORE, Windows
from imunet.nn.memory import Memory
from imunet.nn.vectors import length, unit

ENERGIES = (
    "heave_change",
    "tilt_change",
    "surge_change",
    "yaw_change",
    "surge_drift",
    "yaw_drift",
    "fast_accel",
    "fast_gyro",
)
DEGREE = math.pi / 180
HANDLING_HOLD_STEPS = 10
KEEP = 1 - STEP_SECONDS / 900  # evidence fades over a quarter of an hour
KEEP_IN_GAP = 0.8  # and within seconds, once a gap is long enough to turn the device in

# Differences between windows, then two windows alone.
_CONTRASTS = [(NOW, BEFORE), (BEFORE, TWO_BEFORE), (NOW, SHORT), (BEFORE, SHORT), (SHORT, LONG), (EARLIER, LONG)]
_CHANGE, _DRIFT, _UNREST, _SWING, _EARLIER_SWING, _BRIEF, _SHORT = slice(2), slice(2, 4), slice(2, 6), 4, 5, 6, 7
# Each contrast's squared acceleration and rate, along gravity and across it.
_HEAVE, _SURGE, _YAW, _TILT = range(4)


class Evidence(NamedTuple):
    """All are (batch, time, channels)."""

    now: Tensor  # acceleration (3), rate (3), log energies (8), 1
    weights: Tensor  # how far the step counts as valid, as quiet and as moving
    swings: Tensor  # slow horizontal acceleration (3) and yaw rate, about their 8 s means
    pull: Tensor  # acceleration (3) times the change in speed that it went with
    speed: Tensor  # m/s, and whether there is one
    valid: Tensor  # 1 unless in a gap or handled
    undisturbed: Tensor  # 0 while the device is moved, and a little after
    keep: Tensor  # the share of older evidence that still counts after this step


def _weights(*terms: tuple[int | slice, int, float]) -> Tensor:
    """(34,) weights on (contrast, part) squares, and none on the two fast energies."""
    weights = torch.zeros(8, 4)
    for contrasts, part, weight in terms:
        weights[contrasts, part] = weight
    return nn.functional.pad(weights.flatten(), (0, 2))


def _sums() -> tuple[Tensor, Tensor]:
    """Weights (34, 18) and offsets that make the 8 energies, unrest, motion and the 8 squares that show handling."""
    parts = [(_CHANGE, _HEAVE), (_CHANGE, _TILT), (_CHANGE, _SURGE), (_CHANGE, _YAW), (_DRIFT, _SURGE), (_DRIFT, _YAW)]
    fast_accel, fast_gyro = torch.eye(34)[32:]
    energies = [*(_weights((*part, 0.5)) for part in parts), fast_accel, fast_gyro]
    unrest = 300 * _weights((_UNREST, _YAW, 1), (_UNREST, _SURGE, 2e-4), (_UNREST, _TILT, 1))
    motion = _weights((_SWING, _YAW, 1 / DEGREE**2), (_SWING, _SURGE, 4))
    rates = [_weights((window, part, 1)) for part in (_TILT, _YAW) for window in (_BRIEF, _SHORT)]
    heave, surge = (_weights((_SHORT, part, 1)) for part in (_HEAVE, _SURGE))
    columns = [*energies, unrest, motion, *rates, fast_gyro, heave, surge, heave + surge]
    floors = [0.004**2, (0.015 * DEGREE) ** 2] * 4 + [300 * (0.04 * DEGREE) ** 2] + [0] * 9
    return torch.stack(columns, 1), torch.tensor(floors)


def _handling_margins() -> tuple[Tensor, Tensor]:
    """Weights (8, 7) and offsets. Any of the first four margins above 0 shows handling, as do all of the last three."""
    brief_tilt, tilt, brief_yaw, yaw, shake, heave, surge, gravity = torch.eye(8)
    margins = [
        # A car tilts slowly. Turns seem to tilt it, as they bend gravity, and so does vibration that aliases.
        (brief_tilt - 0.45 * brief_yaw - 0.5 * shake, -30 * DEGREE),
        (tilt - 0.45 * yaw - 0.5 * shake, -11 * DEGREE),
        (brief_yaw, -130 * DEGREE),
        (yaw, -130 * DEGREE),
        # Braking adds to gravity; a device that was turned, even in a gap, only swings it.
        (surge, -0.58 * GRAVITY),
        (-gravity, 1.07 * GRAVITY),
        (-heave, 0.8 * GRAVITY),
    ]
    return torch.stack([weights for weights, _ in margins], 1), torch.tensor([offset for _, offset in margins])


class EvidenceGatherer(nn.Module):
    """Works from the direction of gravity over the last 8 s, so it needs no mount."""

    contrasts: Tensor
    sums: Tensor
    floors: Tensor
    margins: Tensor
    limits: Tensor
    holds: Tensor

    def __init__(self) -> None:
        super().__init__()
        window, age = torch.eye(7), torch.arange(LONG_STEPS).flip(0)
        buffers = {
            "contrasts": torch.stack([*(window[a] - window[b] for a, b in _CONTRASTS), window[BRIEF], window[SHORT]]),
            "holds": torch.stack([age < HANDLING_HOLD_STEPS, age >= 0]).float()[:, None],
        }
        buffers |= dict(zip(("sums", "floors", "margins", "limits"), (*_sums(), *_handling_margins()), strict=True))
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, windows: Windows, memory: Memory) -> Evidence:
        batch = windows.inertial.shape[0]
        lasting = windows.inertial[:, :, LONG, None]
        up = unit(lasting[..., :3])
        contrasts = (windows.inertial.mT.contiguous() @ self.contrasts.T).mT
        vectors = contrasts.reshape(batch, -1, 16, 3)  # acceleration and rate take turns
        vertical = vectors @ up.mT
        horizontal = vectors - vertical * up
        sizes = torch.cat([vertical, length(horizontal)], -1).reshape(batch, -1, 32)
        sums = torch.cat([sizes * sizes, windows.fast_energy], -1) @ self.sums + self.floors
        energies, unrest, motion, handling = sums.split([8, 1, 1, 8], -1)

        valid = (windows.valid[..., NOW, None] > 0.6).to(up.dtype)
        undisturbed, settled = self._undisturbed(handling.sqrt() @ self.margins + self.limits, valid, memory)
        valid = valid * undisturbed
        settled = valid * settled

        # Rest and straight, steady driving show the gyro's bias. Both are rare in the first seconds of a window.
        spin = length(lasting[:, :, 0, 3:])
        quiet = windows.valid[..., LONG, None] ** 3 * torch.exp(spin * spin / -((5 * DEGREE) ** 2)) / unrest
        speed, has_speed = windows.speed[..., None], windows.has_speed[..., None]
        gain = (speed[:, :, SHORT] - speed[:, :, EARLIER]) * has_speed[:, :, SHORT] * has_speed[:, :, EARLIER]
        return Evidence(
            now=nn.functional.pad(torch.cat([windows.inertial[:, :, NOW], energies.log()], -1), (0, 1), value=1),
            weights=torch.cat([valid, settled * quiet, settled * motion.tanh()], -1),
            swings=torch.cat([horizontal[:, :, 2 * _SWING], vertical[:, :, 2 * _SWING + 1]], -1) * settled,
            pull=horizontal[:, :, 2 * _EARLIER_SWING] * (gain.clamp(-10, 10) * settled),
            speed=torch.cat([speed[:, :, NOW], has_speed[:, :, NOW]], -1),
            valid=valid,
            undisturbed=undisturbed,
            keep=torch.where(windows.valid[..., SHORT, None] > 0.01, KEEP, KEEP_IN_GAP).to(up.dtype),
        )

    def _undisturbed(self, margins: Tensor, valid: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """Whether the device has stayed put for the last 2 s, and for the last 8 s."""
        turned = margins[..., :4].amax(-1, keepdim=True) * valid
        moved = torch.maximum(turned, margins[..., 4:].amin(-1, keepdim=True)).sign()
        recent = nn.functional.conv1d(memory.extend("moved", moved.mT, LONG_STEPS - 1, dim=2).relu(), self.holds)
        briefly, long = (recent.mT < 0.5).to(margins.dtype).split(1, -1)
        return briefly, long
