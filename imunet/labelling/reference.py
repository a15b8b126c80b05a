"""A log's speed as a reference: on time, and blank wherever it is lost, frozen or belied by the motion."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from imunet.definitions import PEDAL_SMOOTHING, pedal_push
from imunet.errors import InputError
from imunet.labelling.steps import HERTZ, Sensed, grown, shrunk, smoothed, spread, step_means, touched
from imunet.labelling.witness import HARDEST_PUSH, LATEST, Witness
from imunet.vocabulary import DEGREE

LONGEST_PERIOD = 2.6  # s from one reading to the next; a whole push can hide in more
USUAL_LAG = 0.8  # s, for a log with too few pushes to measure its own
TIMING_DOUBT, UNMEASURED_DOUBT = 0.2, 1.0  # s
FEWEST_PUSHES, MANY_PUSHES = 2.0, 20.0  # m²/s³; one ordinary stop has about 10
LEAST_FELT_SHARE = 0.2
USUAL_NOISE, MOST_SMOOTHING = 0.15, 1.0  # m/s² in the rate of change, beyond which smoothing widens; s
IMPOSSIBLE_PUSH = 11.0  # m/s²
# What is felt may differ by so many m/s², or spreads of its noise; and by a ratio at any moment, or a share for long.
UNFELT_PUSH, UNFELT_SPREADS, UNFELT_RATIO, UNFELT_SHARE = 0.7, 3.0, 3.0, 0.4
STUTTER_SECONDS = 1.0  # a receiver may miss one reading, and catch up with the next
GLITCH_REACH, LONGEST_GLITCH = 1.2, 6.0  # s around a jump, and from one jump to the jump back
HELD_PERIODS = 2.5  # for which one value counts as held
RESTING_SPEED, MOVING_SPEED = 0.3, 0.8  # m/s; between them, a receiver cannot tell
TURNING_RATE, DRIVEN_PUSH = 4 * DEGREE, 1.0  # rad/s and m/s², which belie a speed of 0
SETTLING_SECONDS = 2.0  # at each end of a stop


class Reference(NamedTuple):
    """Arrays are (N,), at the steps of `Sensed`."""

    speed: np.ndarray  # m/s, bridged where it is not sound
    push: np.ndarray  # m/s², its rate of change
    sound: np.ndarray
    resting: np.ndarray  # true where that is certain, as is `moving`
    moving: np.ndarray
    noise: float  # m/s² in `push`
    lag: float | None  # s that were taken out; `None` if the log could not show them
    doubt: float  # s, in the time of anything that the speed shows

    def settled_speed(self) -> np.ndarray:
        """m/s: exactly 0 at rest, and NaN where it is not certain."""
        return np.where(self.resting, 0, np.where(self.moving, self.speed, np.nan))


def reference_speed(sensed: Sensed, time: np.ndarray, speed: np.ndarray | None) -> Reference:
    """From a log's `speed` (M,) in m/s at `time` (M,), which may be held between readings, or NaN.

    Raises:
        InputError: if the speed can be no reference at all.
    """
    if speed is None or np.isfinite(speed).sum() < 2:
        raise InputError("it has no speed to label from; add a column `speed`, or a GPS file with one")
    if not sensed.riding.any():
        raise InputError("the device is never riding in a vehicle")
    time, speed = time[np.isfinite(speed)], speed[np.isfinite(speed)]
    period, steps = _period(time, speed), np.arange(len(sensed.riding))
    if period > LONGEST_PERIOD:
        raise InputError(f"its speed is read every {period:.0f} s, and labels need it every 2 s or more often")
    late, is_read = step_means(time, speed, len(steps)), _is_read(time, len(steps))
    smoothing = _smoothing(late, is_read, period)
    witness = Witness(sensed, np.hypot(smoothing, 0.3 * period))
    lag = _lag(witness, pedal_push(late, HERTZ, smoothing), is_read)

    on_time = steps + (USUAL_LAG if lag is None else lag) * HERTZ
    read = np.interp(on_time, steps, late)
    is_read = sensed.riding & (np.interp(on_time, steps, is_read, 0, 0) > 0.99)
    push, level = pedal_push(read, HERTZ, smoothing), smoothed(read, smoothing)
    held = _held(read, period)
    wrong = _glitches(witness, push, is_read, held & (level > RESTING_SPEED))
    driven = (np.abs(smoothed(sensed.yaw_rate, 0.5)) > TURNING_RATE) | (smoothed(witness.shove, 1) > DRIVEN_PUSH)
    wrong |= driven & is_read & shrunk(level < RESTING_SPEED, SETTLING_SECONDS)
    wrong |= touched(held, wrong)
    sound = is_read & ~grown(wrong, GLITCH_REACH) & shrunk(is_read | _at_the_ends(~is_read), 2 * smoothing)
    sound = grown(shrunk(sound, GLITCH_REACH), GLITCH_REACH)
    if not sound.any():
        raise InputError("it has no sound speed while the device is riding in a vehicle")

    doubt = UNMEASURED_DOUBT if lag is None else TIMING_DOUBT
    resting = sound & shrunk(level < RESTING_SPEED, doubt + smoothing / 2)
    moving = sound & shrunk(level > MOVING_SPEED, doubt - TIMING_DOUBT)
    bridged = np.interp(steps, steps[sound], level[sound])
    return Reference(bridged, push * sound, sound, resting, moving, _noise(push, moving), lag, doubt)


def _period(time: np.ndarray, speed: np.ndarray) -> float:
    """Seconds between readings. A steady speed repeats itself, so the shorter waits for a change tell."""
    waits = np.diff(time[1:][speed[1:] != speed[:-1]])
    return float(np.quantile(waits, 0.2)) if len(waits) > 3 else min(float(np.median(np.diff(time))), 1.0)


def _is_read(time: np.ndarray, steps: int) -> np.ndarray:
    after = np.searchsorted(time, np.arange(steps) / HERTZ, "right")
    return np.r_[np.inf, np.diff(time), np.inf][after] <= LONGEST_PERIOD


def _at_the_ends(mask: np.ndarray) -> np.ndarray:
    ends = np.zeros(len(mask), bool)
    ends[[0, -1]] = True
    return touched(mask, ends)


def _smoothing(speed: np.ndarray, is_read: np.ndarray, period: float) -> float:
    """Seconds: enough to take out the stairs between readings, and more for a noisy receiver."""
    least = max(PEDAL_SMOOTHING, period / 2)
    noise = _noise(pedal_push(speed, HERTZ, least), is_read & (speed > MOVING_SPEED))
    return max(least, min(least * (noise / USUAL_NOISE) ** (2 / 3), MOST_SMOOTHING))


def _noise(push: np.ndarray, moving: np.ndarray) -> float:
    return spread((push - smoothed(push, 1.0))[moving])


def _lag(witness: Witness, push: np.ndarray, is_read: np.ndarray) -> float | None:
    # Jumps would drown the pushes of a calm drive. They are too large for anything felt at about that time.
    nearby = maximum_filter1d(witness.shove, round(2 * LATEST * HERTZ))
    lag = witness.lag(push, is_read & ~grown(np.abs(push) > UNFELT_PUSH + UNFELT_RATIO * nearby, GLITCH_REACH))
    if lag.felt_share >= LEAST_FELT_SHARE and lag.pushes >= FEWEST_PUSHES:
        return lag.seconds
    if witness.lag(push, is_read).pushes > MANY_PUSHES:
        raise InputError(
            f"its speed does not follow the accelerometer: it is mostly glitches, over {LATEST:g} s late, "
            "or from another drive"
        )
    return None


def _glitches(witness: Witness, push: np.ndarray, is_read: np.ndarray, may_be_frozen: np.ndarray) -> np.ndarray:
    """Where the speed changes and nothing is felt, or the other way round, and the time between two such jumps."""
    wrong = np.abs(push) > HARDEST_PUSH
    for _ in range(2):  # the second fit is free of the glitches that the first has found
        claimed, felt = witness.compare(push, is_read & ~may_be_frozen & ~grown(wrong, GLITCH_REACH))
        allowed = max(UNFELT_PUSH, UNFELT_SPREADS * spread((claimed - felt)[is_read]))
        wrong = np.abs(claimed) > allowed + UNFELT_RATIO * (felt * np.sign(claimed)).clip(0)
        claimed, felt = smoothed(claimed, STUTTER_SECONDS), smoothed(felt, STUTTER_SECONDS)
        size = np.maximum(np.abs(claimed), np.abs(felt)) * ~may_be_frozen
        wrong |= np.abs(claimed - felt) > UNFELT_PUSH + UNFELT_SHARE * size
        wrong = is_read & (wrong | (np.abs(push) > IMPOSSIBLE_PUSH))
    return shrunk(grown(wrong, LONGEST_GLITCH / 2), LONGEST_GLITCH / 2)


def _held(speed: np.ndarray, period: float) -> np.ndarray:
    """Where one value stays for longer than a reading lasts, which may be right, or a receiver without a fix."""
    half = HELD_PERIODS * max(period, 1.0) / 2
    return grown(shrunk(np.abs(np.gradient(speed)) < 1e-5, half), half)
