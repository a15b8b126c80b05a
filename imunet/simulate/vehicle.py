"""The road and the car's body: a path becomes what a perfect sensor in the cabin would feel."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from imunet.io.recording import GRAVITY
from imunet.runs import true_runs
from imunet.simulate.carriage import PITCH, ROLL, turned
from imunet.simulate.noise import RATE, Range, add_at, along_road, arrivals, band_noise, log_uniform, rate_of
from imunet.simulate.plan import Path
from imunet.simulate.scenarios import Scenario

WHEELBASE = 2.7  # m
LEANING_SECONDS, BALANCE_HEIGHT = 0.25, 0.6  # how sluggishly a two-wheeler leans, and its centre of mass in m


@dataclass
class Body:
    """N steps, in the body's forward, left and up axes."""

    accel: np.ndarray  # (N, 3) m/s², gravity included
    gyro: np.ndarray  # (N, 3) rad/s
    heading: np.ndarray  # (N,) rad, anticlockwise from east
    shaking: np.ndarray  # (N,) how hard the road shakes the car; 1 at town speed, 0 at rest


def _ringing(rng: np.random.Generator, hertz: Range = (1, 2), seconds: Range = (0.25, 0.7)) -> np.ndarray:
    """The suspension's answer to a knock, of unit size."""
    time = np.arange(3 * RATE) / RATE
    return np.sin(2 * np.pi * rng.uniform(*hertz) * time) * np.exp(-time / rng.uniform(*seconds)) * np.tanh(time * 8)


def _knocks(rng: np.random.Generator, speed: np.ndarray) -> np.ndarray:
    """(3, N) heave, pitch and roll from bumps, from the jolt of stopping, and from people moving at rest."""
    knocks = np.zeros((3, len(speed)))
    fidgeting = log_uniform(rng, 0.003, 0.1)
    for at in rng.integers(len(speed), size=rng.poisson(len(speed) / RATE * log_uniform(rng, 0.005, 0.12))):
        size = log_uniform(rng, 0.3, 2.5) * (min(abs(speed[at]) / 4, 1) + fidgeting)
        for axis in knocks:
            add_at(axis, at, _ringing(rng) * size * rng.normal())
    for at, _ in true_runs(speed == 0):
        add_at(knocks[1], at, _ringing(rng) * rng.uniform(0, 0.5))
    return knocks


def _shaking(speed: np.ndarray, power: float) -> np.ndarray:
    """Vibration sets in as the wheels roll, and grows as a power of speed, but less on smooth, fast roads."""
    levelling = np.cbrt((15**2 + 10**2) / (15**2 + speed**2))
    return np.tanh(speed) * (speed / 10 * levelling) ** power


def _broken_surface(rng: np.random.Generator, distance: np.ndarray, shaking: np.ndarray) -> tuple[np.ndarray, ...]:
    """Patches of bad road, with potholes: how many times harder it shakes (N,), and jolts as `_knocks` gives them."""
    patches = 1 / (1 + np.exp(-3 * (along_road(rng, distance, log_uniform(rng, 60, 500)) + rng.uniform(-0.7, 1))))
    texture = np.exp(0.4 * along_road(rng, distance, 20))
    jolts, depth = np.zeros((3, len(distance))), log_uniform(rng, 1, 4)
    rocking = np.stack([band_noise(rng, len(distance), 1, rng.uniform(1.5, 3.5)) for _ in range(3)])
    jolts += (
        rocking
        * np.minimum(shaking, 1.5)
        * patches
        * texture
        * depth
        * rng.uniform(0.3, 1, (3, 1))
        * [[0.4], [0.7], [1]]
    )
    for at in arrivals(rng, len(distance), log_uniform(rng, 0.03, 0.5)):
        size = depth * log_uniform(rng, 0.5, 2.5) * min(shaking[at], 1) * (0.3 + 0.7 * patches[at])
        for axis in jolts:
            add_at(axis, at, (_ringing(rng) + 0.6 * _ringing(rng, (3, 10), (0.08, 0.25))) * size * rng.normal())
    return 1 + rng.uniform(0.5, 2) * patches * texture, jolts


def _new_surface(rng: np.random.Generator, distance: np.ndarray) -> np.ndarray:
    """(N,) the share of the shaking that is left, where the road has stretches of fresh asphalt."""
    stretches = 1 / (1 + np.exp(-8 * (along_road(rng, distance, log_uniform(rng, 300, 2000)) - rng.uniform(0, 1))))
    return 1 - stretches * rng.uniform(0.55, 0.92)


def _kerbs(rng: np.random.Generator, speed: np.ndarray, per_hour: float) -> np.ndarray:
    """Knocks (3, N), as each axle in turn climbs a driveway's kerb or a speed hump, often at an angle."""
    knocks, places = np.zeros((3, len(speed))), arrivals(rng, len(speed), per_hour / 3600)
    for at in places[(speed[places] > 1) & (speed[places] < 9)]:
        sizes = log_uniform(rng, 1.5, 7) * rng.normal(size=3) * [0.5, 0.7, 1]
        for start, nod in ((at, 1), (at + int(WHEELBASE / speed[at] * RATE), -1)):
            add_at(knocks.T, start, np.outer(_ringing(rng), sizes * [1, nod, 1]))
    return knocks


def _leaning(accel: np.ndarray, gyro: np.ndarray, left: np.ndarray, height: float) -> tuple[np.ndarray, np.ndarray]:
    """An upright body's readings (N, 3), once it leans until the pull to the `left` (N,) passes through its wheels."""
    roll = -np.arctan(gaussian_filter1d(left, LEANING_SECONDS * RATE) / GRAVITY)
    accel, gyro = (turned(vectors, -roll, ROLL) for vectors in (accel, gyro))
    gyro[:, ROLL] += rate_of(roll)
    accel[:, PITCH] -= (height - BALANCE_HEIGHT) * rate_of(rate_of(roll))
    return accel, gyro


def _rigid(rng: np.random.Generator, path: Path, forward: np.ndarray, left: np.ndarray) -> Body:
    """A point on a plane. Its noise is often the same at rest, so that only the pushes tell of a stop."""
    zero = np.zeros_like(forward)
    at_rest = 1.0 if rng.random() < 0.6 else rng.uniform(0, 0.5)
    shaking = at_rest + (1 - at_rest) * np.tanh(np.abs(path.speed))
    accel, gyro = np.stack([forward, left, zero + GRAVITY], 1), np.stack([zero, zero, path.yaw_rate], 1)
    return Body(accel, gyro, rng.uniform(0, 2 * np.pi) + np.cumsum(path.yaw_rate) / RATE, shaking)


def ride(rng: np.random.Generator, path: Path, scenario: Scenario) -> Body:
    """Carry `path` over slopes, banking and bumps on a sprung body."""
    speed, yaw_rate, count, build = path.speed, path.yaw_rate, len(path.speed), scenario.build
    distance = np.cumsum(np.abs(speed)) / RATE
    forward, left = rate_of(speed), speed * yaw_rate
    if scenario.rigid:
        return _rigid(rng, path, forward, left)
    fast = np.clip(np.abs(speed).mean() / 10, 1, 3)

    slope = along_road(rng, distance, fast * log_uniform(rng, 120, 1200)) * log_uniform(rng, *scenario.slope)
    slope += along_road(rng, distance, fast * 40) * log_uniform(rng, 0.001, 0.012) / fast
    bank = along_road(rng, distance, fast * log_uniform(rng, 40, 300)) * log_uniform(rng, 0.004, 0.025) / np.sqrt(fast)
    waves = rng.spawn(1)[0]  # short ones in the road, which the car follows
    wavelength, steepness = waves.uniform(15, 60), log_uniform(waves, 0.001, 0.008) / fast
    slope += along_road(waves, distance, wavelength) * steepness
    bank += along_road(waves, distance, wavelength) * steepness * waves.uniform(0.3, 1)
    curve_accel = gaussian_filter1d(speed * path.road_yaw_rate, RATE, truncate=3)
    bank -= rng.uniform(0, 0.07) * np.tanh(curve_accel) * np.clip(speed / 10 - 1, 0, 1)
    if rng.random() < 0.5:  # each lane of a crowned road leans its own way
        crown, lean = np.zeros(count), rng.uniform(0, 0.02)
        for start, end, side in path.lane_changes:
            crown[start:end] += side * lean / (end - start)
        bank -= np.cumsum(crown) - gaussian_filter1d(np.cumsum(crown)[::RATE], 20).repeat(RATE)[:count]

    shaking = _shaking(np.abs(speed), rng.uniform(*build.shaking_power)) * np.exp(0.4 * along_road(rng, distance, 200))
    if scenario.new_surface and waves.random() < scenario.new_surface:
        shaking *= _new_surface(waves, distance)
    roughness = log_uniform(rng, *scenario.roughness)
    heave, nod, sway, surge, shimmy = (band_noise(rng, count, 0.7, 1.8) * shaking * roughness for _ in range(5))
    heave += speed * rate_of(slope)  # pressed down in a dip, and light over a crest
    knocks = _knocks(rng, speed)
    if scenario.kerbs_per_hour:
        knocks += _kerbs(waves, speed, scenario.kerbs_per_hour)
    twist = np.zeros(count)
    if scenario.broken_road and waves.random() < scenario.broken_road:
        harder, jolts = _broken_surface(waves, distance, shaking)
        shaking, knocks = shaking * harder, knocks + jolts
        twist = log_uniform(waves, 0.008, 0.07) * (jolts[2] * waves.choice([-1, 1]) + shimmy * (harder - 1))
    sprung = gaussian_filter1d(np.stack([forward, left]), 0.1 * RATE)
    pitch = -slope - rng.uniform(*build.pitching) * sprung[0]  # nose down is positive
    pitch += (nod * log_uniform(rng, *build.rocking) + knocks[1]) * 0.006
    roll = (
        bank + rng.uniform(*build.rolling) * sprung[1] + (sway * log_uniform(rng, *build.rocking) + knocks[2]) * 0.006
    )

    ahead, height = rng.uniform(*build.ahead), rng.uniform(*build.height)
    pitch_rate, roll_rate = rate_of(pitch), rate_of(roll)
    spin = gaussian_filter1d(rate_of(np.stack([roll_rate, pitch_rate, yaw_rate], 1)), 2, axis=0)
    accel = np.stack(
        [
            forward - GRAVITY * np.sin(pitch) - ahead * yaw_rate**2 + height * spin[:, 1] + 0.4 * surge,
            left + GRAVITY * np.sin(roll) + ahead * spin[:, 2] - height * spin[:, 0],
            GRAVITY * np.cos(pitch) * np.cos(roll) + forward * (pitch + slope) - left * roll + heave + knocks[0],
        ],
        1,
    )
    twist += shimmy * log_uniform(rng, 2e-3, 0.015)
    gyro = np.stack(
        [roll_rate - pitch * yaw_rate, pitch_rate + roll * yaw_rate, yaw_rate + twist],
        1,
    )
    if build.leans:
        accel, gyro = _leaning(accel, gyro, left + GRAVITY * np.sin(roll), height + 0.4)
    return Body(accel, gyro, rng.uniform(0, 2 * np.pi) + np.cumsum(yaw_rate) / RATE, shaking)
