"""What each step tells about the mount, the gyro's bias, the device's noise, and whether it is in someone's hand."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.io.recording import GRAVITY
from imunet.nn.memory import Memory
from imunet.nn.vectors import across, dot, unit
from imunet.nn.windows import BEFORE, BRIEF, EARLIER, LONG, LONG_STEPS, NOW, SHORT, TWO_BEFORE, Windows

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


class Evidence(NamedTuple):
    """All are (batch, time, channels)."""

    now: Tensor  # acceleration (3), rate (3), log energies (8), 1
    weights: Tensor  # how far the step counts as valid, as quiet and as moving
    swings: Tensor  # slow horizontal acceleration (3) and yaw rate, about their 8 s means
    pull: Tensor  # acceleration (3) times the change in speed that it went with
    speed: Tensor  # m/s, and whether there is one
    valid: Tensor  # 1 unless in a gap or handled
    handled: Tensor  # 1 while the device is moved, and a little after


class EvidenceGatherer(nn.Module):
    """Works from the direction of gravity over the last 8 s, so it needs no mount."""

    contrasts: Tensor
    mixing: Tensor
    floors: Tensor
    tilt_limits: Tensor
    holds: Tensor

    def __init__(self) -> None:
        super().__init__()
        window = torch.eye(7)
        pairs = [(NOW, BEFORE), (BEFORE, TWO_BEFORE), (NOW, SHORT), (BEFORE, SHORT), (SHORT, LONG), (EARLIER, LONG)]
        contrasts = torch.stack([window[a] - window[b] for a, b in pairs] + [window[BRIEF], window[SHORT]])
        # From (acceleration or rate, vertical or horizontal, contrast) to the first six energies.
        mixing = torch.zeros(2, 2, 8, 6)
        mixing[0, 0, :2, 0] = mixing[1, 1, :2, 1] = mixing[0, 1, :2, 2] = mixing[1, 0, :2, 3] = 0.5
        mixing[0, 1, 2:4, 4] = mixing[1, 0, 2:4, 5] = 0.5
        accel_floor, gyro_floor = 0.004**2, (0.015 * DEGREE) ** 2
        age = torch.arange(LONG_STEPS).flip(0)
        buffers = {
            "contrasts": contrasts,
            "mixing": mixing.permute(2, 1, 0, 3).reshape(-1, 6),
            "floors": torch.tensor([accel_floor, gyro_floor] * 4),
            "tilt_limits": torch.tensor([30, 11]) * DEGREE,
            "holds": torch.stack([age < HANDLING_HOLD_STEPS, age >= 0]).float()[:, None],
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, windows: Windows, memory: Memory) -> Evidence:
        batch = windows.accel.shape[0]
        gravity = windows.accel[:, :, LONG]
        up = unit(gravity)[:, :, None]
        accel, gyro = self.contrasts @ windows.accel, self.contrasts @ windows.gyro
        heave, yaw = dot(accel, up), dot(gyro, up)
        surge, tilt = accel - heave * up, across(gyro, up)
        squares = torch.cat([heave * heave, yaw * yaw, dot(surge, surge), dot(tilt, tilt)], -1)
        energies = torch.cat([squares.reshape(batch, -1, 32) @ self.mixing, windows.fast_energy], -1) + self.floors

        valid = (windows.valid[:, :, NOW] > 0.6).to(up.dtype)
        handled, unsettled = self._handling(squares[:, :, 6:].sqrt(), windows.fast_energy[..., 1:], valid, memory)
        valid = valid * (1 - handled)
        settled = valid * (1 - unsettled)

        # Rest and straight, steady driving show the gyro's bias. Both are rare in the first seconds of a window.
        unrest = (squares[:, :, 2:6] @ squares.new_tensor([[0], [1], [2e-4], [1]])).sum(2) + (0.04 * DEGREE) ** 2
        spin = windows.gyro[:, :, LONG]
        filled = windows.valid[:, :, LONG]
        quiet = filled * filled * filled * torch.exp(dot(spin, spin) / -((5 * DEGREE) ** 2)) / (unrest * 300)
        moving = torch.tanh(squares[:, :, 4] @ squares.new_tensor([[0], [1 / DEGREE**2], [4], [0]]))

        speed, has_speed = windows.speed.unbind(2), windows.has_speed.unbind(2)
        gain = (speed[SHORT] - speed[EARLIER]) * has_speed[SHORT] * has_speed[EARLIER]
        one = torch.ones_like(valid)
        return Evidence(
            now=torch.cat([windows.accel[:, :, NOW], windows.gyro[:, :, NOW], energies.log(), one], -1),
            weights=torch.cat([valid, settled * quiet, settled * moving], -1),
            swings=torch.cat([surge[:, :, 4], yaw[:, :, 4]], -1) * settled,
            pull=surge[:, :, 5] * (gain.clamp(-10, 10) * settled),
            speed=torch.cat([speed[NOW], has_speed[NOW]], -1),
            valid=valid,
            handled=handled,
        )

    def _handling(self, sizes: Tensor, shake: Tensor, valid: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """Whether the device was moved in the last 2 s, and in the last 8 s. `sizes` is (batch, time, 2 windows, 4)."""
        heave, yaw, surge, tilt = sizes.unbind(-1)
        # A car tilts slowly. Turns seem to tilt it, as they bend gravity, and so does vibration that aliases.
        tilted = tilt - 0.45 * yaw - 0.5 * shake.sqrt() - self.tilt_limits
        spun = yaw - 130 * DEGREE
        # Braking adds to gravity; a device that was turned, even in a gap, only swings it.
        swung = torch.minimum(surge - 0.58 * GRAVITY, 1.07 * GRAVITY - (heave * heave + surge * surge).sqrt())
        swung = torch.minimum(swung, 0.8 * GRAVITY - heave)[..., 1:]
        moved = (torch.cat([tilted * valid, spun * valid, swung], -1).amax(-1) > 0).to(sizes.dtype)
        recent = nn.functional.conv1d(memory.extend("moved", moved[:, None], LONG_STEPS - 1, dim=2), self.holds)
        handled, unsettled = (recent.mT > 0.5).to(sizes.dtype).split(1, -1)
        return handled, unsettled
