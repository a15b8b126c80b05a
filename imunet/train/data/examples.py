"""Where labelled drives come from: the simulator, or a folder of the user's logs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from imunet.errors import InputError
from imunet.io import Label, ReadOptions, Recording, read_log, require_motion
from imunet.io.find import log_name
from imunet.train.data.fingerprints import file_stamps, files_of
from imunet.train.data.label_files import PackedLabels
from imunet.train.data.survey import Surveyed
from imunet.vocabulary import NONE, STATES, TRACKS

MIN_EXAMPLES = 3  # of a class
OVERHANG_SECONDS = 1.0  # a label may end this long after its log
BYTES_PER_SECOND = 2000  # of a log on disk, roughly


@dataclass
class Example:
    """A log that is ready for a model, with its labels. Each label has a track."""

    recording: Recording
    labels: list[Label]
    mount: str = "auto"
    true_speed: np.ndarray | None = None  # (N,) m/s, of a simulated drive, even where the model is not shown it
    unknown: Sequence[Label] = ()  # time that must not be taken for background
    from_speed: bool = False  # the labels were derived from the log's speed

    @property
    def to_score(self) -> Recording:
        """What a model may see when it is scored: not the speed that the answers came from."""
        return replace(self.recording, speed=None) if self.from_speed else self.recording


class DriveSource(Protocol):
    """A labelled drive that has not been read or made yet."""

    @property
    def key(self) -> str:
        """Changes whenever the content does."""

    @property
    def seconds(self) -> float:
        """A rough length, for packing shards."""

    def load(self) -> Example: ...


@dataclass(frozen=True)
class LabelledLog:
    """A log or one trip of a table, with its labels."""

    log: Path
    label_file: Path | None  # `None` for labels that were derived from speed
    labels: Collection[Label] | PackedLabels
    mount: str = "auto"
    options: ReadOptions | None = field(default=None, hash=False)
    state_file: Path | None = None  # where the states have a file of their own
    complete: tuple[str, ...] = ()  # the tracks on which every event is labelled
    unknown: tuple[Label, ...] = ()
    part: Surveyed | None = field(default=None, hash=False)  # the trip, where `log` is a table

    @property
    def name(self) -> str:
        return self.part.origin.name if self.part else log_name(self.log)

    @property
    def title(self) -> str:
        """Its path as it was given, and a trip's keys."""
        return self.part.title if self.part else str(self.log)

    @property
    def key(self) -> str:
        samples = self.part.samples if self.part else file_stamps(self.log, self.options)
        from_speed = self.label_file is None
        return repr((samples, self.labels, self.mount, self.options, self.complete, self.unknown, from_speed))

    @property
    def seconds(self) -> float:
        """Sparse labels can end long before their log does."""
        if self.part:
            return self.part.seconds
        by_size = sum(file.stat().st_size for file in files_of(self.log)) / BYTES_PER_SECOND
        return max([by_size, *(label.end for label in self.labels)])

    def where(self, label: Label) -> str:
        if self.label_file is None:
            return f"{self.title}, at {label.start:g} s"
        return f"{(label.track == 'state' and self.state_file) or self.label_file}, row {label.row}"

    def load(self) -> Example:
        recording = self.part.read() if self.part else read_log(self.log, self.options)
        mount = (recording.mount or self.mount) if self.mount == "auto" else self.mount
        recording, end = require_motion(recording, mount), float(recording.time[-1])
        for label in self.labels:
            if label.start < -OVERHANG_SECONDS or label.end > end + OVERHANG_SECONDS:
                raise InputError(
                    f"{self.where(label)}: {label.label} from {label.start:g} to {label.end:g} s is outside its log, "
                    f"which lasts {end:.1f} s; times count from the log's first sample"
                )
        quiet = [Label(0, end, NONE, track=track) for track in self.complete]
        return Example(recording, [*quiet, *self.labels], mount, None, self.unknown, self.label_file is None)


def own_logs(drives: Iterable[DriveSource]) -> list[LabelledLog]:
    return [drive for drive in drives if isinstance(drive, LabelledLog)]


@dataclass
class Classes:
    """The classes that some drives hold."""

    states: list[str] = field(default_factory=list)
    events: dict[str, list[str]] = field(default_factory=dict)  # by track, without `none`
    with_none: list[str] = field(default_factory=list)  # the tracks where some time is labelled `none`


def classes_of(drives: Sequence[DriveSource], known: Iterable[str] = (), fewest: int = MIN_EXAMPLES) -> Classes:
    """Collect class names. A class needs `fewest` labels, unless the model has it already (`known`)."""
    names: dict[str, set[str]] = defaultdict(set)
    if len(own_logs(drives)) < len(drives):  # some are simulated
        names.update({"state": set(STATES)} | {track: {NONE, *kinds} for track, kinds in TRACKS.items()})
    known, logs = {NONE, *known}.union(*names.values()), own_logs(drives)
    counts = Counter((label.track, label.label) for log in logs for label in log.labels)
    for (track, name), count in counts.items():
        if count < fewest and name not in known:
            places = (log.where(one) for log in logs for one in log.labels if (one.track, one.label) == (track, name))
            raise InputError(
                f"{next(places)}: the class {name!r} has {count} example{'s' * (count > 1)} to train on, and needs "
                f"{fewest}; label more, correct its spelling, or list it in data.ignore"
            )
        names[track].add(name)
    for track in {track for log in logs for track in log.complete}:
        names[track].add(NONE)
    order = [*STATES, *(kind for kinds in TRACKS.values() for kind in kinds)]

    def ordered(labels: set[str]) -> list[str]:
        return [name for name in order if name in labels] + sorted(labels - {NONE, *order})

    states = ordered(names.pop("state", set()))
    events = {track: ordered(labels) for track, labels in sorted(names.items()) if labels - {NONE}}
    if not states and not events:
        raise InputError("the label files hold no state and no event")
    return Classes(states, events, [track for track in events if NONE in names[track]])
