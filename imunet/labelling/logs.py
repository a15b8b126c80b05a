"""A whole log to its labels. The front end says which way is up and when the device rides; no model has a say."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from imunet.io import Label, Recording, require_motion
from imunet.labelling.reference import reference_speed
from imunet.labelling.settling import settle
from imunet.labelling.steps import HERTZ, Sensed, step_means
from imunet.models.feed import Clock, log_chunks, log_frames, mount_tensor
from imunet.nn.frontend import Aligned, FrontEnd

TAIL_SECONDS = 3.0  # a gap after the log, which finishes its last step


class SpeedLabels(NamedTuple):
    labels: list[Label]
    lag: float | None  # s by which the speed was late; `None` if the log had too few pushes to show it
    seconds: float  # for which the device was riding


def labeller() -> Callable[[Recording, str], SpeedLabels]:
    """`label_recording` for many logs, on any threads, with the front end loaded once."""
    return partial(label_recording, front_end=FrontEnd())


@torch.inference_mode()
def label_recording(recording: Recording, mount: str = "auto", front_end: FrontEnd | None = None) -> SpeedLabels:
    """The states and events that a log's own speed and gyro settle. Other time is left unlabelled.

    Raises:
        InputError: if the log has no speed that can serve, or no motion that can be judged.
    """
    mount = (recording.mount or mount) if mount == "auto" else mount
    recording, front_end = require_motion(recording, mount), front_end or FrontEnd()
    clock, cpu = Clock(), torch.device("cpu")
    gathered = front_end.gather(log_frames(front_end.framer, log_chunks(recording, clock, TAIL_SECONDS), cpu))
    sensed = sense(recording, mount, clock, front_end.align(gathered, mount_tensor(mount, cpu), False))
    reference = reference_speed(sensed, clock.model_time(recording.time), recording.speed)
    labels = settle(sensed, reference)
    times = clock.log_time(np.array([label[:2] for label in labels]).reshape(-1, 2)).clip(max=recording.time[-1])
    timed = [
        one._replace(start=start, end=end) for one, (start, end) in zip(labels, times.round(3).tolist(), strict=True)
    ]
    return SpeedLabels([one for one in timed if one.end > one.start], reference.lag, sensed.riding.sum() / HERTZ)


def sense(recording: Recording, mount: str, clock: Clock, offline: Aligned) -> Sensed:
    """A log's steps, from what the front end has made of it `offline`, on that `clock`."""
    yaw_rate, valid = (signal.flatten().cpu().double().numpy() for signal in (offline.yaw, offline.valid))
    time = clock.model_time(recording.time)
    x, y, z = (step_means(time, axis, len(valid)) for axis in recording.accel.T)
    if mount == "earth":
        level = (x + 1j * y) * np.exp(-1j * np.cumsum(yaw_rate * valid) / HERTZ)
        x, y = level.real, level.imag
    return Sensed(np.column_stack([x, y, z]), yaw_rate, (valid > 0.5) & (np.arange(len(valid)) <= time[-1] * HERTZ))
