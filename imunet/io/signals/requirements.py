"""What recognition needs from a log."""

from dataclasses import replace

import numpy as np

from imunet.errors import InputError
from imunet.io.recording import Recording
from imunet.io.signals.clock import sampled, usual_step
from imunet.io.signals.driving import FASTEST_REVERSE, TURNING, DrivingSeconds
from imunet.vocabulary import GRAVITY, MAX_STEP_SECONDS, check_mount, mount_matrix

MIN_RATE_HZ = 3.0  # a logger that is asked for 4 Hz may deliver somewhat less
MIN_SECONDS = 2.0
_UNVERIFIED = (
    "Left and right are unverified: a negated accelerometer, as on an iPhone, would swap them. "
    "Positions, --mount, or --negate (accel or none) settle it."
)


def require_motion(recording: Recording, mount: str = "auto") -> Recording:
    """The recording, ready for recognition, or an `InputError` that says why manoeuvres cannot be found in it.

    `mount` is `auto`, `earth`, or three of `fblrud` for where x, y and z point. Where it says which way is up,
    gravity that was left out is restored, and the accelerometer's sign is checked. The argument is not changed.
    """
    name, mount = recording.name, check_mount(mount)
    mount = (recording.mount or mount) if mount == "auto" else mount
    if faults := _shortfalls(recording, mount):
        raise InputError(f"{name}: {'. Also, '.join(faults)}")
    assert recording.gyro is not None
    if not recording.gyro.any() and recording.has_gravity and _is_shaken(recording, recording.gyro):
        raise InputError(f"{name}: the gyroscope reads only zeros, though the car moves; record with one that works")
    is_open = recording.source.get("left_right") == "unverified"
    if mount != "auto":
        axes = mount_matrix("rfu" if mount == "earth" else mount)
        if recording.has_gravity:
            recording = _upright(recording, recording.gyro, mount, axes)
        else:
            note = f"Gravity was added along the up axis of the mount {mount}."
            recording = _with_accel(recording, recording.accel + np.float32(GRAVITY) * axes[2], note)
        if is_open and np.median(sampled(recording.accel) @ axes[2]) > 0:
            notes = [note for note in recording.notes if note != _UNVERIFIED]
            return replace(recording, source=recording.source | {"left_right": "mount"}, notes=notes)
    is_noted = _UNVERIFIED in recording.notes
    return replace(recording, notes=[*recording.notes, _UNVERIFIED]) if is_open and not is_noted else recording


def _shortfalls(recording: Recording, mount: str) -> list[str]:
    """All that the log lacks, so that one new recording can mend it."""
    faults = []
    rates = [recording.source.get("sensors", {}).get(sensor, {}).get("rate_hz") for sensor in ("accel", "gyro")]
    rate = min([1 / usual_step(recording.time), *filter(None, rates)])
    if rate < MIN_RATE_HZ:
        hint = ", or pass --time-unit if time was misread" if rate < 0.5 else ""
        faults.append(f"the rate, {rate:.2g} Hz, is too low for manoeuvres; record at 10 Hz or more{hint}")
    elif too_short := _too_short(recording):
        faults.append(too_short)
    if recording.gyro is None:
        faults.append("no gyroscope columns (gx, gy, gz); record the gyroscope too, or name them with --columns")
    if mount == "auto" and not recording.has_gravity:
        faults.append(
            "the accelerometer leaves gravity out, so up is unknown; record acceleration with gravity, "
            "or say how the sensor sits with --mount (such as flu)"
        )
    return faults


def _too_short(recording: Recording) -> str | None:
    time = recording.time
    gaps = np.flatnonzero(np.diff(time) > MAX_STEP_SECONDS)
    longest = (time[np.r_[gaps, -1]] - time[np.r_[0, gaps + 1]]).max()
    if longest >= MIN_SECONDS:
        return None
    if recording.source.get("cut_short"):
        return f"the compressed file is cut short, and only {longest:.2g} s of it can be read; copy it again"
    if len(gaps) > 1:
        return (
            f"nothing to recognise: the samples come in {len(gaps) + 1:,} bursts of at most {longest:.2g} s with gaps "
            f"between them, and {MIN_SECONDS:g} s on end is the least; keep the logger awake"
        )
    return f"too short, with {longest:.2g} s of samples; {MIN_SECONDS:g} s is the least"


def _with_accel(recording: Recording, accel: np.ndarray, note: str) -> Recording:
    return replace(recording, accel=accel, has_gravity=True, notes=[*recording.notes, note])


def _is_shaken(recording: Recording, gyro: np.ndarray) -> bool:
    """Whether there is lasting acceleration in both horizontal directions, which takes a turn."""
    driving = DrivingSeconds(recording.time, recording.accel, gyro)
    horizontal = driving.horizontal[driving.level]
    return len(horizontal) > 20 and bool(np.linalg.eigvalsh(np.cov(horizontal.T))[1] > 0.3**2)


def _upright(recording: Recording, gyro: np.ndarray, mount: str, axes: np.ndarray) -> Recording:
    """Hold the log against the declared (3, 3) axes: up reads +g, and a left turn pulls to the left."""
    driving = DrivingSeconds(recording.time, recording.accel, gyro)
    cornering = driving.cornering()
    is_clear = mount != "earth" and cornering.correlation > 0.8 and cornering.size > FASTEST_REVERSE
    has_turns = is_clear and np.count_nonzero(np.abs(driving.yaw) > TURNING) >= 4
    leftness = cornering.slope @ axes[1] / cornering.size if has_turns else 0.0
    if driving.up @ axes[2] < -0.7:
        # Negation leaves yaw × acceleration, and so left, where it was. A sensor that is upside down has it reversed.
        if leftness > 0.7 and recording.source.get("left_right") != "option":
            note = f"Acceleration was negated: up in the mount {mount} read -g, as on an iPhone."
            return _with_accel(recording, -recording.accel, note)
        raise InputError(
            f"{recording.name}: up in the mount {mount} reads -g; "
            "correct --mount, or pass --negate accel if the logger reverses the sign, as iOS does"
        )
    if driving.level.any() and abs(driving.up @ axes[2]) < 0.25:
        raise InputError(f"{recording.name}: up in the mount {mount} lies level; correct --mount, or leave it out")
    if leftness < -0.7 and driving.up @ axes[2] > 0.7:
        raise InputError(
            f"{recording.name}: in the mount {mount}, left turns would pull to the right; "
            "correct --mount, or name the mirrored columns with --negate (such as gyro, or ay)"
        )
    return recording
