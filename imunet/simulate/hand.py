"""What a hand does to a device."""

import numpy as np

from imunet.simulate.carriage import HANDLED, PITCH, YAW, Carriage
from imunet.simulate.noise import RATE, Range, add_at, arrivals, axes_noise, band_noise, log_uniform, pulse


class Hand:
    """Each method adds one movement to `carriage` from the step `start`. Some return the step where it ends."""

    def __init__(self, rng: np.random.Generator, carriage: Carriage) -> None:
        self.rng, self.carriage = rng, carriage
        self.lean = 0.0  # rad of lasting pitch, which is kept small so that roll stays a tilt

    def lever(self, low: float, high: float) -> np.ndarray:
        """(3,) from a pivot to the device, `low` to `high` metres in any direction."""
        direction = self.rng.normal(size=3)
        return direction * (log_uniform(self.rng, low, high) / np.linalg.norm(direction))

    def wander(self, start: int, seconds: float, degrees_per_second: Range) -> None:
        """The sway and tremor of a body that keeps still, which come in bursts."""
        rng, envelope = self.rng, pulse(seconds, min(0.3 / seconds, 0.5), min(0.3 / seconds, 0.5))
        count, size = len(envelope), np.radians(log_uniform(rng, *degrees_per_second))
        bursts = np.exp(rng.uniform(0.2, 0.9) * np.clip(band_noise(rng, count, 0.05, rng.uniform(0.2, 1)), -2, 2))
        envelope = (envelope * bursts)[:, None] * size
        sway = axes_noise(rng, count, 0.15, log_uniform(rng, 0.5, 2.5)) * envelope
        tremor = axes_noise(rng, count, 3, rng.uniform(5, 10)) * envelope * min(log_uniform(rng, 0.2, 4), 0.06 / size)
        self.carriage.swing(start, sway, self.lever(0.02, 0.4))
        self.carriage.swing(start, tremor, self.lever(0.005, 0.08))
        add_at(self.carriage.accel, start, axes_noise(rng, count, 0.5, 3) * envelope * log_uniform(rng, 0.1, 2))

    def fidget(self, start: int, degrees: float, lasting: np.ndarray | float = 0.0) -> int:
        """Tip by about `degrees` and back, but for the angles `lasting` in rad."""
        rng, lever = self.rng, self.lever(0.02, 0.4)
        there, back = log_uniform(rng, 0.25, 1.5), log_uniform(rng, 0.25, 2)
        angles, returns = self.lever(1, 1) * np.radians(degrees), start + int(there * rng.uniform(0.7, 2) * RATE)
        self.carriage.turn(start, there, angles, lever)
        self.carriage.turn(returns, back, lasting - angles, lever)
        end = returns + int(back * RATE)
        self.wander(start, (end - start) / RATE, (0.3 * degrees, 1.5 * degrees))
        return end

    def knock(self, start: int, size: float) -> None:
        """A tap, or the jolt of landing, of about `size` m/s²."""
        ringing = self.rng.normal(size=(8, 3)) * np.exp(-np.arange(8) / 2)[:, None] * size
        ringing -= ringing.mean(0)
        add_at(self.carriage.accel, start, ringing)
        add_at(self.carriage.rates, start, ringing[:, ::-1] * log_uniform(self.rng, 0.03, 0.3))

    def hold(self, start: int, seconds: float, degrees_per_second: Range) -> None:
        """Read, type and tap."""
        rng, count = self.rng, int(seconds * RATE)
        self.wander(start, seconds, degrees_per_second)
        for at in arrivals(rng, count - 4 * RATE, log_uniform(rng, 0.03, 0.4)):
            self.fidget(start + at, log_uniform(rng, 0.5, 6 * degrees_per_second[0] + 8))
        for at in arrivals(rng, count, log_uniform(rng, 0.02, 1)):
            self.knock(start + at, log_uniform(rng, 0.05, 0.8))

    def shift(self, start: int) -> int:
        """Take the device from where it is to some other place and pose."""
        rng, end = self.rng, start
        seconds, reach = log_uniform(rng, 0.5, 2), log_uniform(rng, 0.3, 1.5)
        for _ in range(rng.integers(1, 3)):
            angles = rng.choice([-1, 1], 3) * rng.uniform(0.3, 1.5, 3) * reach
            lean = rng.uniform(-0.6, 0.6)
            angles[PITCH], self.lean = lean - self.lean, lean
            self.carriage.turn(end, seconds, angles, self.lever(0.02, 0.15), rng.uniform(0.25, 0.5))
            self.carriage.move(end, seconds, self.lever(0.05, 0.5) * min(seconds, 1))
            end += int(seconds * RATE)
        self.wander(start, (end - start) / RATE, (5, 50))
        return end

    def pick_up(self, start: int, seconds: float) -> int:
        """Lift the device, hold it for what is left of `seconds`, and put it back some other way."""
        lifted = self.shift(start)
        held = max(seconds - 2 * (lifted - start) / RATE, 0.5)
        self.hold(lifted, held, (10, 50) if held < 10 else (3, 15))
        end = self.shift(lifted + int(held * RATE))
        self.knock(end - 8, log_uniform(self.rng, 0.3, 8))
        self.carriage.mark(start, end, HANDLED)
        return end

    def swivel(self, start: int, degrees_per_second: Range) -> int:
        """Turn the device about the vertical, on a table, in a cup holder or on a ball joint."""
        rng, angles = self.rng, np.zeros(3)
        degrees = log_uniform(rng, 40, 185)
        seconds = float(np.clip(degrees / log_uniform(rng, *degrees_per_second), 0.4, 5))
        angles[YAW] = rng.choice([-1, 1]) * np.radians(degrees)
        self.carriage.turn(start, seconds, angles, self.lever(0.002, 0.05), log_uniform(rng, 0.02, 0.5))
        if rng.random() < 0.5:
            self.wander(start, seconds, (0.5, 10))
        end = start + int(seconds * RATE)
        self.carriage.mark(start, end, HANDLED)
        return end
