"""Finds the mount and the device's own errors, and turns its readings into vehicle axes."""

from typing import NamedTuple

import torch
from torch import Tensor

from imunet.nn.frontend.aligned import Aligned
from imunet.nn.frontend.compass import Compass, Votes
from imunet.nn.frontend.evidence import PLAUSIBLE_SCALES, Evidence, road_vibration
from imunet.nn.frontend.faults import speed_glitches
from imunet.nn.frontend.framing import STEP_SECONDS
from imunet.nn.frontend.sums import fading_sums
from imunet.nn.frontend.trust import Trust
from imunet.nn.memory import Memory
from imunet.nn.vectors import TIME, across, cross, dot, length, unit
from imunet.vocabulary import DEGREE, GRAVITY

# The share of each kind of sum that crosses a step.
KEEP_DEVICE, KEEP_MOUNT, KEEP_RECENT = (1 - STEP_SECONDS / seconds for seconds in (900, 200, 6))

LIKELY, SURE = 0.6, 0.95  # lengths of forward's posterior mean
DECLARED_NATS = 20.0  # a declared mount is roughly right
DOUBT_NATS = 8.0  # of recent votes against the mount, which put it aside

SCALE_TOLERANCE = 0.05  # a hard push lengthens gravity by this much too
CUE_SPEED = 20.0  # m/s that a speed cue of 1 stands for


class Device(NamedTuple):
    """The sensor's own habits, which outlast a change of mount. All are (batch, channels, time)."""

    quiet_gyro: Tensor  # (3) rad/s, summed
    quiet_steps: Tensor
    quiet_energies: Tensor  # means
    moving_energies: Tensor


class Gravity(NamedTuple):
    up: Tensor  # (batch, 3, time)
    scale: Tensor  # (batch, 1, time): what the accelerometer reads for 1 g
    gyro: Tensor  # (batch, 3, time) rad/s, summed since the device was put in place
    steps: Tensor


def align(
    evidence: Evidence, trust: Trust, votes: Votes, compass: Compass, declared: Tensor, causal: bool, memory: Memory
) -> Aligned:
    """Everything comes from running sums: over the past if `causal`, and otherwise over the future too."""
    step = _bridged(evidence, causal, memory / "bridge")
    device, gravity = (
        _device(step, trust, causal, memory / "device"),
        _gravity(step, trust, causal, memory / "gravity"),
    )
    up = gravity.up

    declared_forward, earth_axes = declared[..., None].split([3, 1], 1)
    votes = Votes(*(part * trust.settled for part in votes))
    total = compass.tally(votes, KEEP_DEVICE * trust.keeps_forward, causal, memory / "votes")
    from_user = DECLARED_NATS * declared_forward * _never_moved(step, trust, memory)
    ahead = compass(total._replace(direction=total.direction + from_user), up) * (1 - earth_axes) * dot(up, up)
    known = (length(ahead) > LIKELY).to(up.dtype)
    forward = unit(ahead) * known
    left = cross(up, forward)
    support, speed_cues = _recently(step, trust, device, dot(votes.direction, forward), left, causal, memory / "recent")
    # It takes more to become sure than to stay so, since the end of a hard push can vote the wrong way for a moment.
    standing = known * (support > -DOUBT_NATS)
    sure = fading_sums({"sure": standing * (length(ahead) > SURE)}, standing, causal, memory / "sure")["sure"] > 0.5

    error = gravity.scale - 1
    accel = step.accel / (1 + error * (error.abs() / SCALE_TOLERANCE - 1).clamp(0, 1)).clamp(*PLAUSIBLE_SCALES)
    yaw_bias = dot(device.quiet_gyro, up) / device.quiet_steps
    # A car cannot tilt for long, so the plain mean shows that bias well before any quiet spell does.
    tilting = step.gyro - (device.quiet_gyro + gravity.gyro) / (device.quiet_steps + gravity.steps)
    horizontal = length(across(accel, up))
    has_speed = trust.has_speed * (1 - speed_glitches(step.speed, step.has_speed, horizontal, memory / "glitches"))
    rows = Aligned(
        forward=dot(accel, forward),
        left=dot(accel, left),
        pitch=dot(tilting, left),
        roll=dot(tilting, forward),
        yaw=dot(step.gyro, up) - yaw_bias,
        horizontal=horizontal,
        jolt=step.jolt,
        known=known,
        sure=sure.to(up.dtype),
        valid=trust.valid,
        reason=trust.reason,
        settling=trust.settling,
        speed=step.speed * has_speed,
        has_speed=has_speed,
        sparseness=step.sparseness,
        energies=step.energies,
        levels=torch.cat([device.quiet_energies, device.moving_energies], 1),
        speed_cues=speed_cues,
        mount=torch.stack([forward, left, up], 1),
        yaw_bias=yaw_bias,
    )
    return Aligned._make(row.movedim(TIME, 1) for row in rows)


def _bridged(step: Evidence, causal: bool, memory: Memory) -> Evidence:
    """A gap reads as the step before it or, offline, as the mean of the steps on each side."""
    terms = {name: step.sampled * getattr(step, name) for name in ("accel", "gyro", "energies")}
    held = fading_sums(terms | {"sides": step.sampled}, 1 - step.sampled, causal, memory)
    sides = held["sides"].clamp(min=1)
    return step._replace(**{name: held[name] / sides for name in terms})


def _device(step: Evidence, trust: Trust, causal: bool, memory: Memory) -> Device:
    quiet, moving = trust.settled * step.quiet, trust.settled * step.moving
    terms = {"quiet": quiet, "gyro": quiet * step.gyro, "quiet_energies": quiet * step.energies}
    terms |= {"moving": moving, "moving_energies": moving * step.energies}
    total = fading_sums(terms, KEEP_DEVICE * trust.same_ride, causal, memory)
    # Each mean starts from one step of no bias and ordinary noise.
    quiet, moving = total["quiet"] + 1, total["moving"] + 1
    return Device(total["gyro"], quiet, total["quiet_energies"] / quiet, total["moving_energies"] / moving)


def _gravity(step: Evidence, trust: Trust, causal: bool, memory: Memory) -> Gravity:
    """Up is the mean acceleration outside turns, which would lean it to their side."""
    straight = trust.teaches * step.straight
    terms = {
        "straight": straight,
        "accel": straight * step.accel,
        "steps": trust.teaches,
        "gyro": trust.teaches * step.gyro,
    }
    total = fading_sums(terms, KEEP_MOUNT * trust.keeps_up, causal, memory)
    scale = (length(total["accel"]) / GRAVITY + 3) / (total["straight"] + 3)  # from three steps of a true scale
    return Gravity(unit(total["accel"]), scale, total["gyro"], total["steps"])


def _never_moved(step: Evidence, trust: Trust, memory: Memory) -> Tensor:
    """1 until the device is first turned by hand, and 0 from then on."""
    before = memory.recall("turned", (len(trust.keeps_forward), 1, 1), trust.keeps_forward)
    turned = (step.sampled * (1 - trust.keeps_forward)).cumsum(TIME) + before
    memory.store("turned", turned[..., -1:].clamp(max=2))
    return (turned < 0.8).to(turned.dtype)


def _recently(
    step: Evidence, trust: Trust, device: Device, support: Tensor, left: Tensor, causal: bool, memory: Memory
) -> tuple[Tensor, Tensor]:
    """How the last seconds' votes bear out the mount, in nats, and `SPEED_CUES`."""
    forces = torch.cat([dot(step.wobble_push, left), -step.wobble_lift], 1)
    rates = torch.cat([step.wobble_turn, dot(step.wobble_lean, left)], 1)
    weight = trust.settled
    terms = {
        "support": support,
        "steps": weight,
        "together": weight * forces * rates,
        "force": weight * forces * forces,
        "rate": weight * rates * rates,
        "vibration": weight * road_vibration(step.energies - device.moving_energies),
    }
    total = fading_sums(terms, KEEP_RECENT * trust.keeps_forward, causal, memory)
    steps = total["steps"] + 1
    rate, force = total["rate"] + steps * (0.03 * DEGREE) ** 2, total["force"] + steps * 0.01**2
    speeds = (total["together"] / rate / CUE_SPEED).clamp(-2, 3)
    fits, powers = total["together"] / (rate * force).sqrt(), (rate / steps / DEGREE**2).log() / 4
    return total["support"], torch.cat([speeds, fits, powers, total["vibration"] / steps], 1)
