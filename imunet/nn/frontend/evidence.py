"""What each step tells about the mount, the gyro's bias, the device's noise, and whether it is in someone's hand."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.io.recording import GRAVITY
from imunet.nn.frontend.framing import STEP_SECONDS
from imunet.nn.frontend.windows import LONG_STEPS, Windows
from imunet.nn.memory import Memory
from imunet.nn.vectors import across, dot, length, unit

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
QUIETEST_ACCEL, QUIETEST_RATE = 0.004, 0.015 * DEGREE  # RMS; any less counts as this much
HANDLING_HOLD_STEPS = 10
KEEP = 1 - STEP_SECONDS / 900  # evidence fades over a quarter of an hour
KEEP_IN_GAP = 0.8  # and within seconds, once a gap is long enough to turn the device in


class Evidence(NamedTuple):
    """All are (batch, time, channels), in sensor axes."""

    accel: Tensor  # (3) m/s²
    gyro: Tensor  # (3) rad/s
    log_energies: Tensor  # one for each of `ENERGIES`
    quiet: Tensor  # how well the step shows the gyro's bias
    moving: Tensor  # how far it counts as driving
    swing: Tensor  # (3) slow horizontal acceleration, about its 8 s mean
    yaw_swing: Tensor  # slow yaw rate, likewise
    pull: Tensor  # (3) acceleration times the change in speed that it went with
    speed: Tensor  # m/s
    has_speed: Tensor
    valid: Tensor  # 1 unless in a gap or handled
    undisturbed: Tensor  # 0 while the device is moved, and a little after
    keep: Tensor  # the share of older evidence that still counts after this step


class Squares(NamedTuple):
    """Squared sizes (batch, time, 1) of an acceleration and a rate, along gravity and across it."""

    heave: Tensor
    surge: Tensor
    yaw: Tensor
    tilt: Tensor


def squares(up: Tensor, *motions: Tensor) -> list[Squares]:
    """Those of each of `motions` (batch, time, 6), in one pass."""
    vectors = torch.cat(motions, -1).unflatten(-1, (-1, 3))
    along = vectors @ up[..., None]
    sizes = torch.cat([along, length(vectors - along * up[..., None, :])], -1).flatten(2)
    each = (sizes * sizes).split(1, -1)
    return [Squares(*each[first : first + 4]) for first in range(0, len(each), 4)]


class EvidenceGatherer(nn.Module):
    """Works from the direction of gravity over the last 8 s, so it needs no mount."""

    floors: Tensor

    def __init__(self) -> None:
        super().__init__()
        floors = [
            QUIETEST_RATE if name.startswith(("tilt", "yaw")) or name.endswith("gyro") else QUIETEST_ACCEL
            for name in ENERGIES
        ]
        self.register_buffer("floors", torch.tensor(floors) ** 2, persistent=False)

    def forward(self, windows: Windows, memory: Memory) -> Evidence:
        now, before, two_before, brief, short, earlier, long, fast_accel, fast_gyro = windows
        up = unit(long.accel)
        change, last_change, drift, last_drift, swing, earlier_swing, briefly, shortly = squares(
            up,
            now.inertial - before.inertial,
            before.inertial - two_before.inertial,
            now.inertial - short.inertial,
            before.inertial - short.inertial,
            short.inertial - long.inertial,
            earlier.inertial - long.inertial,
            brief.inertial,
            short.inertial,
        )
        energies = {
            "heave_change": (change.heave + last_change.heave) / 2,
            "tilt_change": (change.tilt + last_change.tilt) / 2,
            "surge_change": (change.surge + last_change.surge) / 2,
            "yaw_change": (change.yaw + last_change.yaw) / 2,
            "surge_drift": (drift.surge + last_drift.surge) / 2,
            "yaw_drift": (drift.yaw + last_drift.yaw) / 2,
            "fast_accel": fast_accel,
            "fast_gyro": fast_gyro,
        }
        sampled = (now.valid > 0.6).to(up.dtype)
        handled = (_is_turned(briefly, shortly, fast_gyro) & (now.valid > 0.6)) | _is_tipped(shortly)
        undisturbed = 1 - memory.highest("hold", handled.to(up.dtype), HANDLING_HOLD_STEPS)
        settled = sampled * (1 - memory.highest("settling", handled.to(up.dtype), LONG_STEPS))

        # Rest and straight, steady driving show the gyro's bias. Both are rare in the first seconds of a window.
        unrest = sum(part.yaw + part.tilt + 2e-4 * part.surge for part in (drift, last_drift, swing, earlier_swing))
        straight = torch.exp(-dot(long.gyro, long.gyro) / (5 * DEGREE) ** 2)
        quiet = long.valid**3 * straight / (300 * (unrest + (0.04 * DEGREE) ** 2))
        gain = (short.speed - earlier.speed) * short.has_speed * earlier.has_speed
        return Evidence(
            accel=now.accel,
            gyro=now.gyro,
            log_energies=(torch.cat([energies[name] for name in ENERGIES], -1) + self.floors).log(),
            quiet=settled * quiet,
            moving=settled * (swing.yaw / DEGREE**2 + 4 * swing.surge).tanh(),
            swing=settled * across(short.accel - long.accel, up),
            yaw_swing=settled * dot(short.gyro - long.gyro, up),
            pull=settled * across(earlier.accel - long.accel, up) * gain.clamp(-10, 10),
            speed=now.speed,
            has_speed=now.has_speed,
            valid=sampled * undisturbed,
            undisturbed=undisturbed,
            keep=torch.where(short.valid > 0.01, KEEP, KEEP_IN_GAP).to(up.dtype),
        )


def _is_turned(briefly: Squares, shortly: Squares, fast_gyro: Tensor) -> Tensor:
    """A car tilts slowly. Turns seem to tilt it, as they bend gravity, and so does vibration that aliases."""

    def tilts(rate: Squares, limit: float) -> Tensor:
        return rate.tilt.sqrt() - 0.45 * rate.yaw.sqrt() - 0.5 * fast_gyro.sqrt() > limit

    spins = torch.maximum(briefly.yaw, shortly.yaw).sqrt() > 130 * DEGREE
    return tilts(briefly, 30 * DEGREE) | tilts(shortly, 11 * DEGREE) | spins


def _is_tipped(force: Squares) -> Tensor:
    """Braking adds to gravity; a device that was turned, even in a gap, only swings it."""
    swung = (force.surge.sqrt() > 0.58 * GRAVITY) & (force.heave.sqrt() < 0.8 * GRAVITY)
    return swung & ((force.heave + force.surge).sqrt() < 1.07 * GRAVITY)
