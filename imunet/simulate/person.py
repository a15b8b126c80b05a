"""Someone with no vehicle: a chain of activities becomes the device's motion."""

from typing import NamedTuple

import numpy as np

from imunet.simulate.carriage import NO_VEHICLE, PITCH, ROLL, YAW
from imunet.simulate.hand import Hand
from imunet.simulate.noise import RATE, Range, add_at, arrivals, axes_noise, band_noise, choose, log_uniform, pulse
from imunet.simulate.scenarios import Scenario

HARMONICS = np.arange(1, 11)  # of the stride, which is two steps


class Carry(NamedTuple):
    """A way to carry a device, at a walk."""

    swing: Range  # degrees of pitch to each side
    twist: Range  # degrees of roll and of yaw
    bounce: Range  # m/s² at each step
    impact: Range  # the share of each harmonic that is left in the next, from the heel's strike
    limb: Range  # m below the joint that it swings from


CARRIES = {
    "hand": Carry((0.4, 4), (0.4, 4), (0.5, 3), (0.15, 0.5), (0.02, 0.2)),
    "swinging": Carry((8, 40), (3, 15), (1, 4), (0.2, 0.5), (0.3, 0.7)),
    "pocket": Carry((8, 30), (3, 14), (1.5, 5), (0.45, 0.85), (0.1, 0.3)),
    "bag": Carry((1, 10), (1, 8), (1, 4.5), (0.25, 0.7), (0.05, 0.4)),
}


class Person:
    """Public methods without arguments are the activities. Each takes up `self.seconds` at most."""

    def __init__(self, hand: Hand, scenario: Scenario) -> None:
        self.rng, self.hand, self.carriage, self.scenario = hand.rng, hand, hand.carriage, scenario
        self.carry = CARRIES[self.rng.choice(scenario.carries)]
        self.now = self.end = 0

    @property
    def seconds(self) -> float:
        """Left of this spell on foot."""
        return max((self.end - self.now) / RATE, 1)

    def spend(self, start: int, end: int) -> None:
        """Do the scenario's activities from the step `start` to `end`. A log tends to begin in the middle of one."""
        self.now, self.end = start or -int(self.rng.uniform(0, 5) * RATE), end
        while self.now < end:
            began, activity = self.now, choose(self.rng, self.scenario.activities)
            getattr(self, activity)()
            if activity != "put_down":
                self.carriage.mark(began, self.now, NO_VEHICLE)

    def climb(self, start: int, end: int) -> None:
        """Get into a car or out of it: turn, duck, drop or rise, and shut the door."""
        rng, seconds = self.rng, (end - start) / RATE
        self.hand.wander(start, seconds, (8, 40))
        self.carriage.move(start + RATE // 2, rng.uniform(1, 2), self.hand.lever(0.3, 0.6))
        self.hand.shift(start + int(rng.uniform(0, seconds - 4) * RATE))
        self.hand.knock(end - RATE // 2, rng.uniform(0.5, 3))
        self.carriage.mark(start, end, NO_VEHICLE)

    def walk(self) -> None:
        effort = self.rng.random()
        self._stride(log_uniform(self.rng, 4, 120), 1.3 + 0.9 * effort, 0.7 + 0.5 * effort, 0.7 + 1.1 * effort)

    def run(self) -> None:
        effort = self.rng.random()
        self._stride(log_uniform(self.rng, 8, 120), 2.3 + 0.9 * effort, self.rng.uniform(2, 4), 2.2 + 2.5 * effort)

    def stairs(self) -> None:
        """Flights, with a half turn on each landing."""
        rng = self.rng
        cadence, vigour, side = rng.uniform(1.2, 2.6), rng.uniform(0.8, 1.8), rng.choice([-1, 1])
        for _ in range(rng.integers(1, 5)):
            if self.now < self.end:
                self._stride(rng.uniform(6, 12), cadence, vigour, 0.5)
                self._face(self.now - 3 * RATE, side * np.pi)

    def stand(self) -> None:
        """Wait at a kerb or in a queue, shifting from foot to foot."""
        seconds = min(log_uniform(self.rng, 2, 60), self.seconds)
        self.hand.hold(self.now, seconds, (0.15, 6))
        for at in arrivals(self.rng, int((seconds - 3) * RATE), 0.04):
            self._face(self.now + at, self.rng.normal(0, 0.7))
        self.now += int(seconds * RATE)

    def use_phone(self) -> None:
        """Sit or stand with the phone in a hand."""
        if self.rng.random() < 0.5:
            self.now = self.hand.shift(self.now)
        seconds = min(log_uniform(self.rng, 10, 150), self.seconds)
        self.hand.hold(self.now, seconds, (0.25, 8))
        self.now += int(seconds * RATE)

    def put_away(self) -> None:
        """Carry the device some other way."""
        self.carry = CARRIES[self.rng.choice(self.scenario.carries)]
        self.now = self.hand.shift(self.now)

    def put_down(self) -> None:
        """Leave the device on a table. It feels what one in a parked car does, so that time counts as riding."""
        began, down = self.now, self.hand.shift(self.now)
        self.hand.knock(down - 8, log_uniform(self.rng, 0.5, 8))
        lifted = down + int(min(log_uniform(self.rng, 8, 90), self.seconds) * RATE)
        self.now = self.hand.shift(lifted)
        self.carriage.mark(began, down, NO_VEHICLE)
        self.carriage.mark(lifted, self.now, NO_VEHICLE)

    def _face(self, start: int, angle: float) -> None:
        self.carriage.turn(start, self.rng.uniform(1, 3), angle * np.eye(3)[YAW], self.hand.lever(0.05, 0.3))

    def _stride(self, seconds: float, cadence: float, vigour: float, pace: float) -> None:
        """`cadence` is in steps a second, `vigour` is 1 at a walk, and `pace` is in m/s."""
        rng, carry, seconds = self.rng, self.carry, min(seconds, self.seconds)
        going = pulse(seconds, *np.minimum(rng.uniform(0.4, 2, 2) / seconds, 0.5))
        count, unevenness = len(going), log_uniform(rng, 0.02, 0.12)
        phase = np.pi * cadence / RATE * np.cumsum(1 + unevenness * band_noise(rng, count, 0.02, 0.4))
        waves = np.cumprod(np.exp(1j * phase)[:, None].repeat(len(HARMONICS), 1), 1)
        envelope = (going * np.exp(2.5 * unevenness * band_noise(rng, count, 0.02, 0.5)))[:, None]

        def periodic(sizes: np.ndarray) -> np.ndarray:
            """(count, 3) from the amplitudes (harmonics, 3), never quite the same twice."""
            repeating = (waves @ (sizes * np.exp(2j * np.pi * rng.random(sizes.shape)))).real
            return repeating + 2 * unevenness * np.linalg.norm(sizes, axis=0) * axes_noise(rng, count, 0.5, 5)

        impact, each_step = rng.uniform(*carry.impact), HARMONICS % 2 == 0
        fading = impact ** (HARMONICS[:, None] / 2 - 1).clip(0) * rng.uniform(0.4, 1, (len(HARMONICS), 3))
        limp = rng.uniform(0.05, impact)
        # Forward and up repeat with each step, and left with each stride.
        shares = np.where(each_step[:, None], [0.6, 0.15, 1.3], [0.6 * limp, 0.5, limp])
        bounce = periodic(min(log_uniform(rng, *carry.bounce) * vigour, 13) * fading * shares)

        degrees = np.empty(3)
        degrees[[ROLL, PITCH, YAW]] = [log_uniform(rng, *size) for size in (carry.twist, carry.swing, carry.twist)]
        overtones = impact ** (HARMONICS[:, None] - 1.0) * rng.uniform(0.4, 1.2, (len(HARMONICS), 3))
        angles = periodic(np.radians(degrees) * overtones / HARMONICS[:, None] ** 0.5 * min(vigour, 1.3)) * envelope
        rates, limb = np.diff(angles, axis=0, prepend=0) * RATE, rng.uniform(*carry.limb)
        bounce *= envelope
        bounce[:, YAW] += limb * rates[:, PITCH] ** 2  # towards the joint
        self.carriage.swing(self.now, rates, -limb * rng.uniform(0.1, 0.5) * np.eye(3)[YAW])
        add_at(self.carriage.accel, self.now, bounce)
        add_at(self.carriage.pace, self.now, pace * going)
        self.hand.wander(self.now, seconds, (1, 8))
        for at in arrivals(rng, count - 3 * RATE, log_uniform(rng, 0.01, 0.15)):
            self._face(self.now + at, rng.normal(0, 1.2))
        self.now += count
