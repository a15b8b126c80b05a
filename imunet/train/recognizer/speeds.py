"""A drive's speed in training: as the target, and as an input that is mostly hidden."""

from dataclasses import replace
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from imunet.errors import InputError
from imunet.io import Recording
from imunet.labelling.logs import sense
from imunet.labelling.reference import reference_speed
from imunet.models.feed import Clock
from imunet.nn.frontend import Aligned
from imunet.nn.frontend.aligned import SIGNALS
from imunet.train.data.examples import Example
from imunet.vocabulary import STEP_SECONDS

# Speed also tells the front end which way is forward, which it remembers. So it is hidden there, for many crops on end.
STRETCH_SECONDS = 600


def with_speed_hidden(recording: Recording, share: float) -> Recording:
    """Without speed in about that `share` of its stretches. Which ones follows from the samples alone."""
    if recording.speed is None:
        return recording
    stretch = (recording.time / STRETCH_SECONDS).astype(int)
    hidden = np.random.default_rng(crc32(recording.accel[:1000].tobytes())).random(stretch[-1] + 1) < share
    return replace(recording, speed=np.where(hidden[stretch], np.float32("nan"), recording.speed))


def with_reference_shown(signals: Tensor, speed: np.ndarray) -> Tensor:
    """Aligned `signals` (1, steps, len(SIGNALS)) as a teacher sees them, wherever `speed` (steps,) is not NaN.

    It is given that speed, and the sideways pull that follows from it, whatever the vehicle's body makes of that.
    """
    named = dict(zip(SIGNALS, signals.unbind(-1), strict=True))
    is_shown = signals.new_tensor(np.isfinite(speed)) * named["valid"] > 0.5
    reading = signals.new_tensor(np.nan_to_num(speed))
    pull, ones = reading * named["yaw"] * named["known"], torch.ones_like(reading)
    shown = {"speed": reading, "has_speed": ones, "left": pull, "roll": 0 * ones}
    return torch.stack([own.where(~is_shown, shown.get(name, own)) for name, own in named.items()], -1)


def target_speed(example: Example, clock: Clock, offline: Aligned) -> np.ndarray:
    """(steps,) m/s, NaN where it is not known. A log's own is put on time and cleared of glitches."""
    recording, steps = example.recording, offline.valid.numel()
    if example.true_speed is not None:
        times = clock.log_time(np.arange(steps) * STEP_SECONDS)
        return np.abs(np.interp(times, recording.time, example.true_speed, np.nan, np.nan)).astype(np.float32)
    try:
        sensed = sense(recording, example.mount, clock, offline)
        reference = reference_speed(sensed, clock.model_time(recording.time), recording.speed)
    except InputError:  # the labels still teach
        return np.full(steps, np.nan, np.float32)
    return reference.settled_speed().astype(np.float32)
