"""What goes wrong with sensors: wild samples, one sensor that sticks, and a speed that stops being read."""

from typing import NamedTuple

import torch
from torch import Tensor

from imunet.nn.frontend.framing import Framer
from imunet.nn.frontend.motions import Motions
from imunet.nn.frontend.sums import fading_sums
from imunet.nn.frontend.windows import Windows
from imunet.nn.memory import Memory
from imunet.nn.vectors import length
from imunet.vocabulary import DEGREE, GRAVITY

# A sample is wild if it jumps by this much, in m/s² and rad/s, beyond a multiple of the jumps just before it.
WILD_JUMP, WILD_RATIO, RECENT_SAMPLES = (GRAVITY, 3.0), 4, 8
BEYOND_ANY_RANGE = (6 * GRAVITY, 1000 * DEGREE)  # of driving; such a sample counts as missing
INERTIAL_CHANNELS = 6

FROZEN_ACCEL, FROZEN_RATE = 1e-4, 1e-6  # changes this small are rounding; m/s² and rad/s
ROAD_SHAKING, HARD_PUSH = 0.08, 0.8  # m/s²
LIVELY_RATE, TURNING_RATE = 0.3 * DEGREE, 4 * DEGREE
STUCK_STEPS = 8  # that speak against a frozen sensor, before it counts as stuck
SAME_SPEED, STANDING_SPEED, SUDDEN_STOP = 0.01, 0.05, 9.0  # m/s
STALE_STEPS_LIVE, STALE_STEPS_OFFLINE = 5, 20  # offline, a whole stop would go with its last, late readings


class GuardedFramer(Framer):
    """Puts the sample before in place of one that is wild. Readings ahead of the six inertial ones pass as they are."""

    def forward(self, samples: Tensor, dt: Tensor, memory: Memory) -> Tensor:
        others, inertial, speed = samples.split([samples.shape[1] - INERTIAL_CHANNELS - 1, INERTIAL_CHANNELS, 1], 1)
        sensors = inertial.T.contiguous().unflatten(0, (2, 3))  # with time last, every step below is one fast loop
        readable = _sizes(sensors) < samples.new_tensor(BEYOND_ANY_RANGE)[:, None, None]
        sensors = sensors.where(readable, torch.nan)
        known = torch.cat([sensors.where(readable, 0), readable.to(samples.dtype)], 1)
        before, was_readable = memory.delay("sample", known, 1, dim=2).split([3, 1], 1)
        jump = _sizes(known[:, :3] - before)
        usual = memory.highest("jumps", memory.delay("jump", jump, 1, dim=2).mT, RECENT_SAMPLES).mT
        wild = ~readable | (jump > samples.new_tensor(WILD_JUMP)[:, None, None] + WILD_RATIO * usual)
        mended = torch.where(wild & (was_readable > 0.5), before, sensors).flatten(0, 1).T
        return super().forward(
            torch.cat([others, mended, speed] if others.shape[1] else [mended, speed], 1), dt, memory
        )


def _sizes(sensors: Tensor) -> Tensor:
    """(sensors, 3, N) to (sensors, 1, N)."""
    return (sensors * sensors).sum(1, keepdim=True).detach().sqrt()


class Suspicion(NamedTuple):
    """A reading that does not change may be right. These say when it cannot be. Both are (batch, time, 1)."""

    frozen: Tensor  # 1 while the reading stays the same
    against: Tensor  # how much the step speaks against it

    def proven(self, steps: float, causal: bool, memory: Memory) -> Tensor:
        """True for the rest of a frozen spell, or offline all of it, once that many steps have spoken against it."""
        return fading_sums({"against": self.against * self.frozen}, self.frozen, causal, memory)["against"] > steps


def stuck_sensor(windows: Windows, motions: Motions) -> Suspicion:
    """One sensor repeats itself while the other shows motion. Some firmware zeroes the gyro at rest, which is fine."""
    change, spin = motions.change, length(windows.now.gyro)
    sampled = windows.brief.valid > 0.9
    accel_frozen = change.heave + change.surge + windows.fast_accel < FROZEN_ACCEL**2
    gyro_frozen = change.yaw + change.tilt + windows.fast_gyro < FROZEN_RATE**2
    driven = (change.heave > ROAD_SHAKING**2) & ((spin > FROZEN_RATE) | (motions.swing.surge > HARD_PUSH**2))
    gyro_wrong = gyro_frozen & (driven | ((spin > TURNING_RATE) & ~accel_frozen))
    accel_wrong = accel_frozen & (change.yaw + change.tilt > LIVELY_RATE**2)
    # A logger that repeats whole rows looks like a steady curve, but only for so long.
    endless = accel_frozen & gyro_frozen & (spin > TURNING_RATE)
    against = (gyro_wrong | accel_wrong).to(spin.dtype) + 0.1 * endless.to(spin.dtype)
    return Suspicion((accel_frozen | gyro_frozen | ~sampled).to(spin.dtype), against * sampled.to(spin.dtype))


def stale_speed(windows: Windows, motions: Motions) -> Suspicion:
    """A receiver that loses its fix often repeats its last speed, or gives 0."""
    speed, has_speed = windows.now.speed, windows.now.has_speed
    standing = speed < STANDING_SPEED
    changed = ~standing & ((speed - windows.earlier.speed).abs() > SAME_SPEED)
    # The push that brought the car to this speed stays in the windows for 8 s.
    pushed = (motions.swing.surge > HARD_PUSH**2) & ((speed - windows.long.speed).abs() < STANDING_SPEED)
    driven = (motions.shortly.yaw > TURNING_RATE**2) | pushed
    dropped = windows.two_before.speed > SUDDEN_STOP
    against_standing = driven.to(speed.dtype) + 2 * STALE_STEPS_OFFLINE * dropped.to(speed.dtype)
    against = torch.where(standing, against_standing, 0.2 + pushed.to(speed.dtype))
    return Suspicion((~changed).to(speed.dtype), against * has_speed * windows.now.valid)
