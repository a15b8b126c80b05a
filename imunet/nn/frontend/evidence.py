"""What each step tells about the mount, the gyro's bias, the device's noise, and the sensor's faults."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.nn.frontend.faults import stale_speed, stuck_sensor
from imunet.nn.frontend.motions import Motions
from imunet.nn.frontend.steps import Steps
from imunet.nn.frontend.windows import Windows
from imunet.nn.vectors import dot, length
from imunet.vocabulary import DEGREE, GRAVITY

_QUIETEST_ACCEL, _QUIETEST_RATE = 0.004, 0.015 * DEGREE  # RMS; any less counts as this much
_FLOORS = {
    "heave_change": _QUIETEST_ACCEL,
    "tilt_change": _QUIETEST_RATE,
    "surge_change": _QUIETEST_ACCEL,
    "yaw_change": _QUIETEST_RATE,
    "surge_drift": _QUIETEST_ACCEL,
    "yaw_drift": _QUIETEST_RATE,
    "fast_accel": _QUIETEST_ACCEL,
    "fast_gyro": _QUIETEST_RATE,
}
ENERGIES = tuple(_FLOORS)
USUAL_OVER_QUIETEST = (25, 80 / 3)  # for acceleration and for rate: 0.1 m/s² and 0.4 °/s
PLAUSIBLE_SCALES = (0.5, 2.0)  # of an accelerometer
CORNERING_RATE = 5 * DEGREE


class Evidence(NamedTuple):
    """All are (batch, channels, time), in sensor axes, and the same live and offline."""

    accel: Tensor  # (3) m/s²
    gyro: Tensor  # (3) rad/s
    energies: Tensor  # one for each of `ENERGIES`, logarithms on a scale of about 1
    jolt: Tensor  # m/s², the farthest that acceleration strays from gravity's size, up or down
    speed: Tensor  # m/s
    has_speed: Tensor
    sampled: Tensor  # 1 unless in a gap
    dropout: Tensor  # 1 in a gap that is short
    feels_gravity: Tensor  # 1 where the acceleration is of about its size
    sparseness: Tensor  # steps from one sample to the next
    straight: Tensor  # how well the acceleration shows gravity
    quiet: Tensor  # how well the rate shows the gyro's bias
    moving: Tensor  # how far the step counts as driving
    # `Motions.wobble`
    wobble_lift: Tensor
    wobble_push: Tensor
    wobble_turn: Tensor
    wobble_lean: Tensor
    # The two `Suspicion`s
    sensor_frozen: Tensor
    against_sensor: Tensor
    speed_frozen: Tensor
    against_speed: Tensor


class LogEnergies(nn.Module):
    """How hard the device shakes, in several bands and directions."""

    floors: Tensor
    usual: Tensor

    def __init__(self) -> None:
        super().__init__()
        floors = torch.tensor(list(_FLOORS.values()))[:, None]
        usual = floors * torch.where(floors == _QUIETEST_ACCEL, *USUAL_OVER_QUIETEST)
        self.register_buffer("floors", floors**2, persistent=False)
        self.register_buffer("usual", 2 * usual.log(), persistent=False)

    def forward(self, windows: Windows, motions: Motions) -> Tensor:
        """(batch, len(ENERGIES), time). An ordinary sensor in a moving car gives about 0."""
        change, last_change, drift, last_drift = motions.change, motions.last_change, motions.drift, motions.last_drift
        energies = {
            "heave_change": (change.heave + last_change.heave) / 2,
            "tilt_change": (change.tilt + last_change.tilt) / 2,
            "surge_change": (change.surge + last_change.surge) / 2,
            "yaw_change": (change.yaw + last_change.yaw) / 2,
            "surge_drift": (drift.surge + last_drift.surge) / 2,
            "yaw_drift": (drift.yaw + last_drift.yaw) / 2,
            "fast_accel": windows.fast_accel,
            "fast_gyro": windows.fast_gyro,
        }
        return ((torch.cat([energies[name] for name in ENERGIES], 1) + self.floors).log() - self.usual) / 4


def road_vibration(energies: Tensor) -> Tensor:
    """(batch, 1, time): the mean of the two `energies` that follow the road, and not the driver."""
    named = dict(zip(ENERGIES, energies.split(1, 1), strict=True))
    return (named["heave_change"] + named["tilt_change"]) / 2


def weigh(steps: Steps, windows: Windows, motions: Motions, energies: Tensor) -> Evidence:
    now, long = windows.now, windows.long
    sampled, force = now.valid > 0.6, length(now.accel) / GRAVITY
    # Rest and straight, steady driving show the gyro's bias. Both are rare in the first seconds of a window.
    slow = (motions.drift, motions.last_drift, motions.swing, motions.earlier_swing)
    unrest = sum(motion.yaw + motion.tilt + 2e-4 * motion.surge for motion in slow)
    steady = torch.exp(dot(long.gyro, long.gyro) / -(CORNERING_RATE**2))
    sensor, speed = stuck_sensor(windows, motions), stale_speed(windows, motions)
    return Evidence(
        accel=now.accel,
        gyro=now.gyro,
        energies=energies,
        jolt=(steps.lifts - length(long.accel)).abs().amax(1, keepdim=True) * (steps.valid > 0.99),
        speed=now.speed,
        has_speed=now.has_speed,
        sampled=sampled.to(energies.dtype),
        dropout=(~sampled & (now.valid + now.dropout > 0.6)).to(energies.dtype),
        feels_gravity=((force > PLAUSIBLE_SCALES[0]) & (force < PLAUSIBLE_SCALES[1])).to(energies.dtype),
        sparseness=long.sparseness / long.valid.clamp(min=0.01),
        straight=1 / (1 + (dot(now.gyro, motions.up) ** 2 + motions.shortly.yaw) ** 2 / (2 * CORNERING_RATE**2) ** 2)
        + 0.003,
        quiet=long.valid**3 * steady / (300 * (unrest + (0.04 * DEGREE) ** 2)),
        moving=(motions.swing.yaw / DEGREE**2 + 4 * motions.swing.surge).tanh(),
        wobble_lift=motions.wobble.lift,
        wobble_push=motions.wobble.push,
        wobble_turn=motions.wobble.turn,
        wobble_lean=motions.wobble.lean,
        sensor_frozen=sensor.frozen,
        against_sensor=sensor.against,
        speed_frozen=speed.frozen,
        against_speed=speed.against,
    )
