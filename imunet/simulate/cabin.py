"""Where the device is kept in the car, and who touches it."""

import numpy as np

from imunet.runs import true_runs
from imunet.simulate.carriage import HANDLED, RIDING, YAW
from imunet.simulate.hand import Hand
from imunet.simulate.noise import RATE, arrivals, axes_noise, band_noise, choose, log_uniform
from imunet.simulate.scenarios import Scenario
from imunet.simulate.vehicle import Body

USABLE_TILT, USABLE_YAW = np.radians(12), np.radians(25)  # a device that slips further has lost its mount
LEISURELY, HURRIED = (12, 200), (45, 200)  # °/s of a swivel at rest, and on the move


class Cabin:
    """Public methods without arguments are the holders."""

    def __init__(self, hand: Hand, body: Body, scenario: Scenario) -> None:
        self.rng, self.hand, self.carriage, self.body, self.scenario = hand.rng, hand, hand.carriage, body, scenario
        self.count = len(body.shaking)

    def carry(self) -> None:
        """Keep the device in one of the scenario's holders, and handle it now and then while it rides or lies still."""
        riding = true_runs(self.carriage.situation == RIDING)
        if self.carriage.aboard.any():
            getattr(self, choose(self.rng, self.scenario.holders))()
        for start, end in riding:
            self._handle(start, end)

    def fixed(self) -> None:
        """The device moves with the car."""

    def springy(self) -> None:
        """A stalk or a vent clip, which rings on a rough road."""
        self._resonate(log_uniform(self.rng, 4, 12), log_uniform(self.rng, 2, 14), log_uniform(self.rng, 0.2, 1.5))

    def pocket(self) -> None:
        """On a leg that works the pedals, or on a passenger who shifts about."""
        rng = self.rng
        self._resonate(log_uniform(rng, 2.5, 8), log_uniform(rng, 0.7, 7), log_uniform(rng, 0.15, 1))
        self._give(rng.uniform(0, 0.012))
        self._creep(log_uniform(rng, 0.3, 3))
        self.hand.wander(0, self.count / RATE, (0.02, 0.25))
        offset = np.zeros(3)
        for at in self._aboard(arrivals(rng, self.count, log_uniform(rng, 0.005, 0.08))):
            degrees = log_uniform(rng, 0.5, 7)
            lasting = np.radians(degrees) * rng.normal(0, 0.35, 3) - 0.15 * offset
            self.hand.fidget(at, degrees, lasting)
            offset += lasting

    def bag(self) -> None:
        """On a seat, or in a coat."""
        rng = self.rng
        self._resonate(log_uniform(rng, 2, 6), log_uniform(rng, 0.7, 6), log_uniform(rng, 0.2, 1.2))
        self._give(rng.uniform(0, 0.02))
        self._creep(log_uniform(rng, 0.3, 3))
        self._slip(log_uniform(rng, 0.002, 0.02), 10)

    def cup(self) -> None:
        """Loose in a cup holder or a tray, where it rattles, tips and slides."""
        rng = self.rng
        self._resonate(log_uniform(rng, 6, 12), log_uniform(rng, 1, 8), log_uniform(rng, 0.2, 1))
        self._slip(log_uniform(rng, 0.01, 0.08), 35)

    def _aboard(self, steps: np.ndarray) -> list[int]:
        return steps[self.carriage.aboard[steps]].tolist()

    def _resonate(self, hertz: float, degrees_per_second: float, accel: float) -> None:
        """Shake about one frequency, by these RMS sizes on an average road at town speed."""
        rng = self.rng
        carrier = 2 * np.pi * hertz / RATE * np.arange(self.count)[:, None]
        width = hertz * rng.uniform(0.15, 0.4)
        in_phase, quadrature = (axes_noise(rng, self.count, 0.01, width) for _ in range(2))
        surface = np.exp(
            rng.uniform(0.1, 0.6) * np.clip(band_noise(rng, self.count, 0.01, rng.uniform(0.05, 0.6)), -2, 2)
        )
        ringing = (in_phase * np.cos(carrier) + quadrature * np.sin(carrier)) * (self.body.shaking * surface)[:, None]
        self.carriage.rates += np.radians(degrees_per_second) * ringing * [1, 1, log_uniform(rng, 0.2, 1.8)]
        self.carriage.accel += accel * ringing @ rng.normal(0, 0.6, (3, 3))

    def _give(self, compliance: float) -> None:
        """Lean with the car's pushes, by `compliance` rad for each m/s²."""
        forward, left, _ = np.gradient(self.body.accel, 1 / RATE, axis=0).T
        softness = np.hanning(RATE // 2) / np.hanning(RATE // 2).sum()
        lean = [np.convolve(push, softness, "same") for push in (left, -forward)]
        self.carriage.rates[:, :YAW] += compliance * np.stack(lean, 1)

    def _creep(self, degrees: float) -> None:
        """Settle slowly, over minutes."""
        each_second = axes_noise(self.rng, self.count // RATE + 2, 0.001, 0.015, rate=1)
        self.carriage.rates += np.radians(degrees) * np.diff(each_second, axis=0).repeat(RATE, 0)[: self.count]

    def _slip(self, per_second: float, most_degrees: float) -> None:
        """Tip or slide, which takes a push or a bump."""
        rng, offset = self.rng, np.zeros(3)
        for at in self._aboard(arrivals(rng, self.count, 3 * per_second)):
            push = np.hypot(*self.body.accel[at, :YAW]) + 0.5 * self.body.shaking[at]
            if rng.random() < push / 4 - 0.1:
                angles = self.hand.lever(1, 1) * np.radians(log_uniform(rng, 1, most_degrees)) * [1, 1, 2] - offset / 2
                seconds = log_uniform(rng, 0.15, 1)
                end = at + int(seconds * RATE)
                self.carriage.turn(at, seconds, angles, self.hand.lever(0.005, 0.04))
                self.hand.knock(end, log_uniform(rng, 0.2, 3))
                offset += angles
                if np.hypot(*angles[:YAW]) > USABLE_TILT or abs(angles[YAW]) > USABLE_YAW:
                    self.carriage.mark(at, end + RATE // 2, HANDLED)

    def _handle(self, start: int, end: int) -> None:
        rng, scenario, free = self.rng, self.scenario, start
        if self.carriage.aboard[start] and rng.random() < scenario.placed_by_hand:
            free = self.hand.pick_up(start - int(rng.uniform(0, 2) * RATE), rng.uniform(3, 8))
        per_hour = scenario.remounts_per_hour + scenario.swivels_per_hour
        for at in (start + arrivals(rng, end - start, per_hour / 3600)).tolist():
            if at < free + 5 * RATE:
                continue
            if rng.random() * per_hour < scenario.swivels_per_hour:
                free = self.hand.swivel(at, HURRIED if self.body.shaking[at] else LEISURELY)
            else:
                free = self.hand.pick_up(at, log_uniform(rng, *scenario.seconds_in_hand))
