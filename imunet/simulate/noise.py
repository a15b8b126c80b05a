"""Random signals on the simulator's clock."""

from collections.abc import Mapping

import numpy as np
from scipy import fft

RATE = 50  # Hz; vibration above it is added at the sensor's own times

Range = tuple[float, float]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def choose(rng: np.random.Generator, shares: Mapping[str, float]) -> str:
    weights = np.array(list(shares.values()), dtype=float)
    return list(shares)[rng.choice(len(shares), p=weights / weights.sum())]


def arrivals(rng: np.random.Generator, count: int, per_second: float) -> np.ndarray:
    """The steps below `count` at which something happens by chance, in order."""
    return np.sort(rng.integers(max(count, 1), size=rng.poisson(per_second * max(count, 0) / RATE)))


def band_noise(rng: np.random.Generator, count: int, low: float, high: float, rate: float = RATE) -> np.ndarray:
    """(count,) smooth noise of unit RMS between about `low` and `high` cycles per unit, sampled at `rate`."""
    size = fft.next_fast_len(count + int(2 * rate / high), real=True)
    frequency = np.arange(1, min(size // 2, int(3 * high * size / rate) + 1)) * (rate / size)
    gain = np.exp(-((frequency / high) ** 2)) * frequency**2 / (frequency**2 + low**2)
    spectrum = gain * (rng.standard_normal(len(gain)) + 1j * rng.standard_normal(len(gain)))
    return fft.irfft(np.append(0, spectrum), size)[:count] * (size / 2 / np.sqrt((gain**2).sum()))


def axes_noise(rng: np.random.Generator, count: int, low: float, high: float, rate: float = RATE) -> np.ndarray:
    """(count, 3) of `band_noise`, with some axes livelier than others."""
    return band_noise(rng, 3 * count, low, high, rate).reshape(3, count).T * rng.uniform(0.4, 1.4, 3)


def along_road(rng: np.random.Generator, distance: np.ndarray, wavelength: float) -> np.ndarray:
    """Noise of unit RMS that belongs to the place, so that it holds still when the car does. Metres."""
    spacing = wavelength / 40
    grid = band_noise(rng, int(distance[-1] / spacing) + 2, 0.1 / wavelength, 1 / wavelength, 1 / spacing)
    return np.interp(distance / spacing, np.arange(len(grid)), grid)


def rate_of(values: np.ndarray) -> np.ndarray:
    """Time derivative along axis 0."""
    return np.gradient(values, 1 / RATE, axis=0)


def pulse(seconds: float, rise: float, fall: float) -> np.ndarray:
    """A pulse of height 1 whose edges take the shares `rise` and `fall` of its length."""
    count = max(int(seconds * RATE), 4)
    phase = (np.arange(count) + 0.5) / count
    return np.sin(np.pi / 2 * np.minimum(1, np.minimum(phase / rise, (1 - phase) / fall))) ** 2


def add_at(signal: np.ndarray, start: int, part: np.ndarray) -> None:
    """Add `part` to `signal` from index `start`, which may be negative, as far as it fits."""
    part, start = part[max(-start, 0) :], max(start, 0)
    signal[start : start + len(part)] += part[: max(len(signal) - start, 0)]
