"""What every model offers, whether it is a torch module or an exported file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import nn

from imunet.io.recording import Recording
from imunet.io.results.result import Motion

Outputs = dict[str, np.ndarray]
# (samples (N, 7), dt (N,)) to the outputs of the steps that they finish; it keeps its own state between calls.
Push = Callable[[np.ndarray, np.ndarray], Outputs]


class State(NamedTuple):
    start: float  # s
    end: float
    label: str
    confidence: float
    reason: str = ""  # for `unknown`: one of `vocabulary.REASONS`


class Event(NamedTuple):
    start: float  # s
    end: float
    label: str
    severity: str
    confidence: float
    peak_g: float
    heading_change_deg: float


class Alert(NamedTuple):
    """An `accelerate` or `brake` that has just become aggressive. Its event follows when it ends."""

    time: float  # s
    label: str
    peak_g: float  # so far


@dataclass
class Findings:
    """What a model found in one log. `None` where it has no such table."""

    states: list[State] | None
    events: list[Event] | None
    mount: np.ndarray | None = None  # (3, 3): forward, left, up in sensor axes, where it was last known
    known_share: float = 0.0  # of the valid time
    motion: Motion | None = None


@dataclass(frozen=True)
class Layout:
    """The meaning of a step model's outputs. Row i of an output describes step i - delay, at 0.2 s a step.

    | Output | Shape | Delay |
    |---|---|---|
    | `state_probs` | (steps, states) | `state_delay` |
    | `state_valid` | (steps,), 1 or 0 | `state_delay` |
    | `state_reason` | (steps,): 0 where valid, and otherwise 1 + an index into `REASONS` | `state_delay` |
    | `speed`, `speed_sd` | (steps,) m/s | `state_delay` |
    | `TRACK_probs` | (steps, classes), `none` first | `event_delay` |
    | `finishing` | (steps, tracks): chance that the event is past its first phase | `event_delay` |
    | `intensity` | (steps, tracks): acceleration along the track in g | `event_delay` |
    | `motion` | (steps, 3): forward and left in m/s², yaw rate in rad/s | `event_delay` |
    | `event_speed` | (steps,) m/s | `event_delay` |
    | `event_valid` | (steps,) | `event_delay` |
    | `mount_matrix`, `mount_known` | (steps, 3, 3), (steps,) | none |
    | `push`, in a stream | (steps,): forward acceleration in g, for alerts | `push_delay` |

    Offline passes add `state_path` and `TRACK_path` (steps,), the decoded classes. A model gives only what it has.
    """

    states: list[str] = field(default_factory=list)
    tracks: dict[str, list[str]] = field(default_factory=dict)
    state_delay: int = 0
    event_delay: int = 0
    push_delay: int = 0
    least_steps: dict[str, int] = field(default_factory=dict)  # by event class, where not `MIN_EVENT_STEPS`

    @classmethod
    def described(cls, metadata: Mapping[str, Any]) -> "Layout":
        """That of an exported file. An older one lacks the newer fields."""
        return cls(**{field.name: metadata[field.name] for field in fields(cls) if field.name in metadata})


class Finder(ABC):
    """Anything that `imunet.recognize` can run."""

    name: str
    aggressive: Mapping[str, float] = {}  # limits in g that replace the defaults
    always_causal = False

    @abstractmethod
    def find(self, recording: Recording, mount: str, causal: bool, limits: Mapping[str, float]) -> Findings:
        """Recognise a whole log, which has passed `require_motion`."""


class Model(nn.Module, Finder):
    """A model that can be saved. `config` holds its constructor's arguments, as plain data."""

    kind: ClassVar[str]
    config: dict[str, Any]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
