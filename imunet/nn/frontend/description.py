"""How a device moves, in terms that need no mount and no speed."""

import math

import torch
from torch import Tensor, nn

from imunet.nn.filter_bank import pick
from imunet.nn.frontend.framing import STEP_SECONDS, Channels
from imunet.nn.memory import Memory

GRAVITY_STEPS = 30  # 6 s
RHYTHM_STEPS = 24
RHYTHM_HERTZ = [eighths / 8 for eighths in range(4, 20)]  # a runner's faster steps fold into this band
TYPICAL_ACCEL, TYPICAL_RATE = 0.3, math.radians(4)  # m/s² and rad/s at which a signal is 0
FLOOR = 5e-4  # of a typical energy; anything quieter is the sensor's own noise

SCALES = ("change", "now", "sway", "held")
# Acceleration and rate along gravity, then the same across it.
PARTS = ("heave", "yaw", "surge", "tilt")
PART_ENERGIES = (*(f"{part}_{scale}" for part in PARTS for scale in SCALES), "rattle", "shake")
SIZES = ("yaw_now", "surge_now", "tilt_sway")  # a logarithm hardly parts the most that a car can do from more
DESCRIBED = (*PART_ENERGIES, *(f"{name}_size" for name in SIZES), "rhythm", "valid")


def _last(steps: int) -> Tensor:
    """The kernel of a trailing mean."""
    return (torch.arange(GRAVITY_STEPS).flip(0) < steps) / steps


def _scale_kernels() -> Tensor:
    """(6 × len(SCALES), 1, GRAVITY_STEPS), for each axis of acceleration and rate, in typical sizes."""
    now, brief, short, gravity = _last(1), _last(3), _last(7), _last(GRAVITY_STEPS)
    before = now.roll(-1)
    rate = {"change": now - before, "now": now, "sway": brief - short, "held": short}
    accel = rate | {"now": now - gravity, "held": short - gravity}
    sensors = [(accel, TYPICAL_ACCEL), (rate, TYPICAL_RATE)]
    return torch.stack([own[scale] / size for own, size in sensors for _ in range(3) for scale in SCALES])[:, None]


def _tones() -> Tensor:
    """(2 × len(RHYTHM_HERTZ), 1, RHYTHM_STEPS): tapered cosines, then sines."""
    phase = 2 * torch.pi * STEP_SECONDS * torch.outer(torch.tensor(RHYTHM_HERTZ), torch.arange(RHYTHM_STEPS))
    taper = torch.sin(torch.pi * (torch.arange(RHYTHM_STEPS) + 0.5) / RHYTHM_STEPS) ** 0.5
    return (torch.cat([phase.cos(), phase.sin()]) * taper)[:, None]


class Describer(nn.Module):
    """The signals that `DESCRIBED` names. It has no weights, looks only back, and gives the same for any chunks.

    Most are log energies of a part of the motion, at one time scale: the `change` from the step before, the step
    `now`, the `sway` of 0.6 s about 1.4 s, and what is `held` for 1.4 s. `rattle` and `shake` are those of acceleration
    and rate within a step. A `_size` is in typical sizes, with no logarithm. `rhythm` is the share of the heave that
    lies in one tone, as a gait's does.
    """

    scales: Tensor
    gravity: Tensor
    tones: Tensor
    typical_energies: Tensor

    def __init__(self) -> None:
        super().__init__()
        buffers = {
            "scales": _scale_kernels(),
            "gravity": _last(GRAVITY_STEPS).repeat(3, 1, 1),
            "tones": _tones(),
            "typical_energies": torch.tensor([[TYPICAL_ACCEL], [TYPICAL_RATE]]) ** 2,
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, frames: Tensor, memory: Memory) -> Tensor:
        """`frames` (batch, steps, 10, channels), from `Framer`, to (batch, steps, len(DESCRIBED))."""
        batch = frames.shape[0]
        means = frames.mean(2, keepdim=True)
        step, variance = Channels.of(means[:, :, 0]), Channels.of((frames - means).square_().mean(2))
        within_step = torch.stack([variance.accel.sum(2), variance.gyro.sum(2)], 1) / self.typical_energies

        history = self._history(torch.cat([step.accel, step.gyro], 2).mT, memory)
        gravity = nn.functional.conv1d(history[:, :3], self.gravity, groups=3)
        up = (gravity / (gravity.square().sum(1, keepdim=True) + 1e-12).sqrt()).view(batch, 1, 3, 1, -1)
        vectors = nn.functional.conv1d(history, self.scales, groups=6).view(batch, 2, 3, len(SCALES), -1)
        along = (vectors * up).sum(2, keepdim=True)
        across = vectors - along * up
        along_energy, across_energy = (part.square().sum(2).flatten(1, 2) for part in (along, across))

        energies = torch.cat([along_energy, across_energy, within_step], 1)
        sizes = (pick(energies, {name: row for row, name in enumerate(PART_ENERGIES)}, SIZES) + 1e-12).sqrt()
        rhythm = self._rhythm(along[:, PARTS.index("heave"), :, SCALES.index("change")], memory)
        return torch.cat([(energies + FLOOR).log(), sizes, rhythm, step.valid.mT], 1).mT

    def _history(self, steps: Tensor, memory: Memory) -> Tensor:
        """`steps` (batch, 6, time) and those before them. Before a stream began, all was as in its first step."""
        earlier = memory.recall("steps", (steps.shape[0], 6, GRAVITY_STEPS - 1), steps)
        begun = memory.recall("begun", (1,), steps)
        memory.store("begun", begun.clamp(min=1))
        history = torch.cat([torch.where(begun > 0, earlier, steps[..., :1]), steps], 2)
        memory.store("steps", history[..., 1 - GRAVITY_STEPS :])
        return history

    def _rhythm(self, heave: Tensor, memory: Memory) -> Tensor:
        """Both (batch, 1, time)."""
        waves = nn.functional.conv1d(memory.extend("heave", heave, RHYTHM_STEPS - 1, dim=2), self.tones)
        power = waves.square().view(heave.shape[0], 2, len(RHYTHM_HERTZ), -1).sum(1)
        return power.amax(1, keepdim=True) / (power + RHYTHM_STEPS * FLOOR).sum(1, keepdim=True)
