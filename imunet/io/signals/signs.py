"""Which way round the sensors read, checked against positions and speed."""

import numpy as np

from imunet.errors import InputError
from imunet.io.signals import track
from imunet.io.signals.driving import CLEAR, FASTEST_REVERSE, TURNING, DrivingSeconds, fit

_LEAST_TURN, _MOST_TURN = np.radians([20, 150])  # within which a change of heading has a clear side


def reversed_sensors(
    driving: DrivingSeconds, speed: np.ndarray | None, positions: np.ndarray | None
) -> set[str] | None:
    """Which of `accel` and `gyro` have the wrong sign, or None if the log cannot tell left from right.

    A negated accelerometer looks like the same drive in a mirror, so only positions reveal it. A left-handed
    gyroscope also makes the car corner as if in reverse, which speed reveals.
    """
    seconds = None if speed is None else driving.means(speed)
    turns_agree = None
    if positions is not None:
        seconds = track.speed_and_yaw(positions, driving.time)[0] if seconds is None else seconds
        turns_agree = _turns_agree(driving, positions)
    forward_agrees = None if seconds is None else _forward_agrees(driving, seconds)
    if turns_agree is None:
        if forward_agrees is False:
            raise InputError(
                "the axes are mirrored: the gyroscope and the accelerometer disagree with the speed on which way is "
                "forward; name the reversed columns with --negate (such as gyro, or ay,gy), or pass --negate none"
            )
        return None
    # Without a sign of it the gyroscope is believed, since it is the accelerometer that platforms differ on.
    is_gyro_wrong = forward_agrees is False
    return {name for name, wrong in (("gyro", is_gyro_wrong), ("accel", turns_agree == is_gyro_wrong)) if wrong}


def _turns_agree(driving: DrivingSeconds, positions: np.ndarray) -> bool | None:
    """Whether the gyroscope turns the way that the track does. Fixes are late and rough, so whole turns count."""
    headings, votes = track.headings(positions, driving.time), []
    steps = np.diff(driving.time)
    turned = np.where(steps < 2.5, steps * (driving.yaw[1:] + driving.yaw[:-1]) / 2, np.nan)
    for seconds in (5, 10, 15):  # the longer ones span a stop or a crawl, which has no heading
        if len(turned) >= seconds:
            felt = np.convolve(turned, np.ones(seconds), "valid")
            seen = np.angle(np.exp(1j * (headings[seconds:] - headings[:-seconds])))
            is_turn = (np.minimum(abs(felt), abs(seen)) > _LEAST_TURN) & (abs(felt) < _MOST_TURN)
            votes += (felt / seen)[is_turn].tolist()
    ratios = np.array(votes)
    for agree, sign in ((True, 1), (False, -1)):
        is_alike = (sign * ratios > 0.4) & (sign * ratios < 2.5)
        if is_alike.sum() >= 6 and is_alike.mean() > 0.7 and (sign * ratios < 0).mean() < 0.12:
            return agree
    return None


def _forward_agrees(driving: DrivingSeconds, speed: np.ndarray) -> bool | None:
    """Whether the turns and the changes of (W,) speed point to the same forward."""
    if np.count_nonzero((np.abs(driving.yaw) > TURNING) & (speed > FASTEST_REVERSE)) < 4:
        return None
    left = fit(np.where(speed > FASTEST_REVERSE, speed * driving.yaw, np.nan), driving.horizontal)
    forward = driving.speeding_up(speed)
    if left.correlation <= CLEAR or forward.correlation <= 0.6:
        return None
    cosine = np.cross(left.slope, driving.up) @ forward.slope / (left.size * forward.size)
    return bool(cosine > 0) if abs(cosine) > 0.8 else None
