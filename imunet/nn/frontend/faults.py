"""What goes wrong with sensors: wild samples, one sensor that sticks, and a speed that stops being read or leaps."""

from typing import NamedTuple

import torch
from torch import Tensor

from imunet.nn.frontend.framing import Framer
from imunet.nn.frontend.motions import Motions
from imunet.nn.frontend.sums import fading_sums
from imunet.nn.frontend.windows import Windows
from imunet.nn.memory import Memory
from imunet.nn.vectors import AXIS, TIME, length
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
LEAP_SPEED, LEAP_RATIO = 1.2, 1.3  # m/s in a second, beyond this many times the most push that was felt
FIX_STEPS, FELT_STEPS, GLITCH_STEPS = 5, 20, 25  # between fixes; that a fix can be late by; that a glitch can last


class GuardedFramer(Framer):
    """Puts the sample before in place of one that is wild. Readings ahead of the six inertial ones pass as they are."""

    def screen(self, readings: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        inertial, usable = self._mend(readings[-INERTIAL_CHANNELS:].unflatten(0, (2, 3)), memory)
        if len(readings) == INERTIAL_CHANNELS:
            return inertial, usable
        others, readable = super().screen(readings[:-INERTIAL_CHANNELS], memory)
        return torch.cat([others, inertial]) * (usable & readable), usable & readable

    def _mend(self, sensors: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """`sensors` (2, 3, N) to readings (6, N), and whether both sensors have one (1, N)."""
        readable = length(sensors.detach()) < sensors.new_tensor(BEYOND_ANY_RANGE)[:, None, None]
        sensors, readable = sensors.where(readable, 0), readable.to(sensors.dtype)
        before, was_readable = memory.delay("sample", sensors, 1, TIME), memory.delay("readable", readable, 1, TIME)
        jump = length((sensors - before).detach())
        usual = memory.highest("jumps", memory.delay("jump", jump, 1, TIME), RECENT_SAMPLES, TIME)
        wild = jump > sensors.new_tensor(WILD_JUMP)[:, None, None] + WILD_RATIO * usual
        replaced = torch.maximum(wild.to(sensors.dtype), 1 - readable) * was_readable
        usable = torch.maximum(readable, was_readable).amin(0)
        return (torch.lerp(sensors, before, replaced) * usable).flatten(0, AXIS), usable > 0


class Suspicion(NamedTuple):
    """A reading that does not change may be right. These say when it cannot be. Both are (batch, 1, time)."""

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


def speed_glitches(speed: Tensor, has_speed: Tensor, push: Tensor, memory: Memory) -> Tensor:
    """1 for some seconds after `speed` has leapt by more than the level `push` explains.

    All are (batch, 1, time), in m/s and m/s².
    """
    before, had_speed = memory.delay("before", torch.cat([speed, has_speed], 1), FIX_STEPS, TIME).split(1, 1)
    felt = memory.highest("felt", push, FELT_STEPS, TIME)
    leaps = ((speed - before).abs() > LEAP_SPEED + LEAP_RATIO * felt).to(speed.dtype) * has_speed * had_speed
    return memory.highest("leaps", leaps, GLITCH_STEPS, TIME)
