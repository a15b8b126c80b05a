"""What recognition needs from a log."""

from dataclasses import replace

import numpy as np

from imunet.errors import InputError
from imunet.io.recording import GRAVITY, MAX_STEP_SECONDS, Recording

MIN_RATE_HZ = 7.0
MIN_SECONDS = 2.0


def require_motion(recording: Recording, mount: str = "auto") -> Recording:
    """The recording with gravity in it, or an `InputError` that says why manoeuvres cannot be found in it.

    `mount` is `auto`, `earth`, or three of `fblrud` for where x, y and z point. The argument is not changed.
    """
    name = recording.name
    steps = np.diff(recording.time)
    joined = steps <= MAX_STEP_SECONDS
    seconds = float(steps.sum(where=joined))
    if len(steps):
        rate = joined.sum() / seconds if 2 * joined.sum() > len(steps) else 1 / np.median(steps)
        if rate < MIN_RATE_HZ:
            raise InputError(f"{name}: the rate, {rate:.2g} Hz, is too low for manoeuvres; record at 10 Hz or more")
    if recording.gyro is None:
        raise InputError(
            f"{name}: no gyroscope columns (gx, gy, gz); record the gyroscope too, or name it with --columns"
        )
    if seconds < MIN_SECONDS:
        raise InputError(f"{name}: too short, with {seconds:.2g} s of samples; {MIN_SECONDS:g} s is the least")
    if recording.has_gravity:
        return recording
    letters = "rfu" if mount == "earth" else mount
    up = [(letter == "u") - (letter == "d") for letter in letters]
    if mount == "auto" or len(up) != 3 or sum(map(abs, up)) != 1:
        raise InputError(
            f"{name}: the accelerometer leaves gravity out, so up is unknown; record acceleration with gravity, "
            "or say how the sensor sits with --mount (such as flu)"
        )
    return replace(
        recording,
        accel=recording.accel + np.array(up, np.float32) * np.float32(GRAVITY),
        has_gravity=True,
        notes=[*recording.notes, f"Gravity was added along the up axis of the mount {mount}."],
    )
