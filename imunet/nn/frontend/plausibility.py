"""Inputs that cannot be in the units asked for. A right stream must pass, so only what keeps happening counts.

Each sample or step votes for or against an input's being wrong, and the votes are counted at the end of each call.
"""

import torch
from torch import Tensor, nn

from imunet.nn.frontend.framing import Channels
from imunet.nn.memory import Memory
from imunet.vocabulary import GRAVITY, MAX_STEP_SECONDS, STEP_SECONDS

COMPLAINTS = {
    "time": f"samples keep coming over {MAX_STEP_SECONDS} s apart; time must be in seconds, not ms or ns",
    "accel": "accel does not read 9.8 at rest; acceleration must be in m/s², not g, and include gravity",
    "gyro": "gyro reads turns that gravity does not follow; it must be in rad/s, not deg/s",
    "speed": "speed is too high for the forces that are felt; it must be in m/s, not km/h or mph",
}
MAX_GAPS_IN_A_ROW, ODD_SECONDS, GYRO_VOTES, SPEED_VOTES = 50, 2.0, 20.0, 30.0  # that it takes
MOST_CREDIT, MOST_DOUBT = 2.0, 3.0  # times what it takes, so that an input that has changed is soon judged afresh

SWITCHED_OFF, LIGHTEST, HEAVIEST = 1e-3, 0.3 * GRAVITY, 3 * GRAVITY  # m/s²
TUMBLING, SPINNING, STEADY_CHANGE = 0.7, 5.0, 1.0  # rad/s, rad/s, and m/s² from step to step
FASTEST_SPEED, FASTEST_STEERING = 100.0, 0.8  # m/s and rad/s
SWING_STEPS, SPEED_LAG_STEPS = 30, 12
CLEAR_SWING = 0.5  # m/s²
# What the speed implies, over what is felt. Far more than any unit explains is a receiver's glitch.
RIGHT_RATIOS, WRONG_RATIOS = (0.6, 1.3), (1.7, 5.0)


def check_samples(samples: Tensor, dt: Tensor, memory: Memory) -> Tensor:
    """(2,): 1 if `time`, and if `accel`, is implausible. Takes what `Framer` does."""
    is_gap = dt > MAX_STEP_SECONDS
    seconds = dt.where(dt <= MAX_STEP_SECONDS, 0).clamp(min=0)
    size = torch.linalg.vector_norm(samples[:, :3], dim=1)
    is_odd = ((size > SWITCHED_OFF) & (size < LIGHTEST)) | (size > HEAVIEST)
    votes = [
        (is_gap.to(dt.dtype) - 2 * seconds.sign()) / (MAX_GAPS_IN_A_ROW + 0.5),
        seconds * (2 * is_odd.to(dt.dtype) - 1) / ODD_SECONDS,
    ]
    return _verdicts(torch.stack(votes), memory)


class StepChecks(nn.Module):
    """Whether the gyroscope and the speed fit the accelerometer."""

    kernels: Tensor

    def __init__(self) -> None:
        super().__init__()
        phase = 2 * torch.pi * torch.arange(SWING_STEPS + 1) / SWING_STEPS
        swing = phase.sin() * (phase / 2).sin()
        swing = 2 * swing / swing.abs().sum()  # a signal that steps by 1 swings by 1
        (slope,) = torch.gradient(-swing, spacing=STEP_SECONDS)
        area = -swing.cumsum(0) * STEP_SECONDS
        lean = GRAVITY * (area - area.mean())  # or a gyroscope's bias would pass for leaning
        # For acceleration, speed × rate, tilt rate, speed, and the sound steps.
        kernels = [swing] * 6 + [lean] * 3 + [slope - slope.mean(), torch.ones_like(swing)]
        self.register_buffer("kernels", torch.stack(kernels)[:, None], persistent=False)

    def forward(self, frames: Tensor, memory: Memory) -> Tensor:
        """(2,): 1 if `gyro`, and if `speed`, is implausible, by one stream's `frames` (steps >= 1, 10, channels)."""
        step = Channels.of(frames.mean(1).T[None], 1)
        weight = _length(step.accel)
        up = step.accel / weight.clamp(min=1)
        tilting = step.gyro - up * (step.gyro * up).sum(1, keepdim=True)
        rate, change = _length(step.gyro), _length(step.accel - memory.delay("accel", step.accel, 1, -1))
        # A tilt of 1 rad/s moves gravity by 2 m/s² a step.
        tumbles = _length(tilting) > TUMBLING + change
        spins = (rate > SPINNING) & (change < STEADY_CHANGE)
        gyro_votes = (tumbles | spins).to(rate.dtype) - 0.1 * change.clamp(max=1)

        # Speed and rate imply a level acceleration. How it swings is compared, since that takes no axes and no bias.
        is_sound = (step.valid * step.has_speed > 0.99) & (rate < FASTEST_STEERING)
        signals = torch.cat([step.accel, step.speed * step.gyro, tilting, step.speed, is_sound.to(rate.dtype)], 1)
        history = memory.extend("signals", signals, SWING_STEPS, -1)
        swings = nn.functional.conv1d(history, self.kernels, groups=len(self.kernels))
        pushed, cornered, leant, sped, sound_steps = swings.split([3, 3, 3, 1, 1], 1)
        felt = memory.highest("felt", _length(torch.cat([pushed, leant], 1)), SPEED_LAG_STEPS, -1)
        implied = _length(torch.cat([cornered, sped], 1)).where(sound_steps > SWING_STEPS + 0.5, 0)
        ratio = (implied / felt).where(felt > CLEAR_SWING, 0)
        low, high = ratio.new_tensor([RIGHT_RATIOS, WRONG_RATIOS])[..., None].unbind(1)
        fits, too_fast = ((ratio > low) & (ratio < high)).to(rate.dtype).split(1, 1)
        speed_votes = torch.where(step.speed > FASTEST_SPEED, 1, too_fast - 0.75 * fits)
        # Neither can be judged by an accelerometer that is itself wrong.
        votes = torch.cat([gyro_votes / GYRO_VOTES, speed_votes / SPEED_VOTES], 1).where(weight > LIGHTEST, 0)
        return _verdicts(votes[0], memory)


def _length(vectors: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=1, keepdim=True)


def _verdicts(votes: Tensor, memory: Memory) -> Tensor:
    """`votes` (inputs, N) are shares of what it takes."""
    doubt = (memory.recall("doubt", votes.shape[:1], votes) + votes.sum(1)).clamp(-MOST_CREDIT, MOST_DOUBT)
    memory.store("doubt", doubt)
    return (doubt >= 1).to(doubt.dtype)
