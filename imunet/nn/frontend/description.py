"""How a device moves, in terms that need no mount and no speed."""

import math

import torch
from torch import Tensor, nn

from imunet.nn.frontend.filters import Filters, trailing_mean
from imunet.nn.frontend.steps import Steps
from imunet.nn.memory import Memory
from imunet.nn.vectors import TIME, dot, unit
from imunet.vocabulary import STEP_SECONDS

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


def _scale_kernels() -> tuple[Tensor, Tensor]:
    """For acceleration, `SCALES` in typical sizes and then gravity; and `SCALES` for rate."""
    now, brief, short, gravity = (trailing_mean(0, steps, GRAVITY_STEPS) for steps in (1, 3, 7, GRAVITY_STEPS))
    rate = {"change": now - trailing_mean(1, 2, GRAVITY_STEPS), "now": now, "sway": brief - short, "held": short}
    accel = rate | {"now": now - gravity, "held": short - gravity}
    return (
        torch.stack([*(accel[scale] / TYPICAL_ACCEL for scale in SCALES), gravity]),
        torch.stack([rate[scale] / TYPICAL_RATE for scale in SCALES]),
    )


def _tones() -> Tensor:
    """(2 × len(RHYTHM_HERTZ), RHYTHM_STEPS): tapered cosines, then sines."""
    phase = 2 * torch.pi * STEP_SECONDS * torch.outer(torch.tensor(RHYTHM_HERTZ), torch.arange(RHYTHM_STEPS))
    taper = torch.sin(torch.pi * (torch.arange(RHYTHM_STEPS) + 0.5) / RHYTHM_STEPS) ** 0.5
    return torch.cat([phase.cos(), phase.sin()]) * taper


class Describer(nn.Module):
    """The signals that `DESCRIBED` names. It has no weights, looks only back, and gives the same for any chunks.

    Most are log energies of a part of the motion, at one time scale: the `change` from the step before, the step
    `now`, the `sway` of 0.6 s about 1.4 s, and what is `held` for 1.4 s. `rattle` and `shake` are those of acceleration
    and rate within a step. A `_size` is in typical sizes, with no logarithm. `rhythm` is the share of the heave that
    lies in one tone, as a gait's does.
    """

    typical_energies: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.accel_scales, self.rate_scales = map(Filters, _scale_kernels())
        self.tones = Filters(_tones())
        self.register_buffer("typical_energies", torch.tensor([[TYPICAL_ACCEL], [TYPICAL_RATE]]) ** 2, persistent=False)

    def forward(self, steps: Steps, memory: Memory) -> Tensor:
        """(batch, time, len(DESCRIBED))."""
        accel, rate = self._history(steps.mean, memory).split(3, 1)
        pushes, gravity = self.accel_scales(accel).split([len(SCALES), 1], 1)
        vectors, up = torch.cat([pushes, self.rate_scales(rate)], 1), unit(gravity)
        along = dot(vectors, up)
        across = torch.addcmul(vectors, along, -up)

        parts = torch.cat([along * along, dot(across, across)], 1)[:, :, 0]
        energies = torch.cat([parts, steps.variance / self.typical_energies], 1)
        named = dict(zip(PART_ENERGIES, energies.split(1, 1), strict=True))
        sizes = (torch.cat([named[name] for name in SIZES], 1) + 1e-12).sqrt()
        rhythm = self._rhythm(along[:, PART_ENERGIES.index("heave_change")], memory)
        return torch.cat([(energies + FLOOR).log(), sizes, rhythm, steps.valid], 1).mT

    def _history(self, steps: Tensor, memory: Memory) -> Tensor:
        """`steps` (batch, 6, time) and those before them. Before a stream began, all was as in its first step."""
        earlier = memory.recall("steps", (steps.shape[0], 6, GRAVITY_STEPS - 1), steps)
        begun = memory.recall("begun", (1,), steps)
        memory.store("begun", begun.clamp(min=1))
        history = torch.cat([torch.where(begun > 0, earlier, steps[..., :1]), steps], TIME)
        memory.store("steps", history[..., 1 - GRAVITY_STEPS :])
        return history

    def _rhythm(self, heave: Tensor, memory: Memory) -> Tensor:
        """Both (batch, 1, time)."""
        waves = self.tones(memory.extend("heave", heave, RHYTHM_STEPS - 1, TIME))[:, :, 0]
        cosines, sines = (waves * waves).split(len(RHYTHM_HERTZ), 1)
        power = cosines + sines
        return power.amax(1, keepdim=True) / (power.sum(1, keepdim=True) + len(RHYTHM_HERTZ) * RHYTHM_STEPS * FLOOR)
