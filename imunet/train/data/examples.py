"""Where labelled drives come from: the simulator, or a folder of the user's logs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from imunet.errors import InputError
from imunet.io import Label, ReadOptions, Recording, find_logs, read_log, require_motion
from imunet.train.data.label_files import LabelFinder, PackedLabels
from imunet.train.data.tracks import Placer
from imunet.vocabulary import NONE, STATES, TRACKS, UNKNOWN, check_mount

MIN_EXAMPLES = 3  # of a class
OVERHANG_SECONDS = 1.0  # a label may end this long after its log
BYTES_PER_SECOND = 2000  # of a log on disk, roughly


@dataclass
class Example:
    """A log that is ready for a model, with its labels. Each label has a track."""

    recording: Recording
    labels: list[Label]
    mount: str = "auto"
    true_speed: np.ndarray | None = None  # (N,) m/s, even where the model is not shown it
    unknown: Sequence[Label] = ()  # time that must not be taken for background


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
    """A log beside its label file."""

    log: Path
    label_file: Path
    labels: Collection[Label] | PackedLabels
    mount: str = "auto"
    options: ReadOptions | None = field(default=None, hash=False)
    state_file: Path | None = None  # where the states have a file of their own
    complete: tuple[str, ...] = ()  # the tracks on which every event is labelled
    unknown: tuple[Label, ...] = ()

    @property
    def files(self) -> list[Path]:
        return sorted(file for file in self.log.rglob("*") if file.is_file()) if self.log.is_dir() else [self.log]

    @property
    def key(self) -> str:
        stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in self.files]
        return repr((stamps, self.labels, self.mount, self.options, self.complete, self.unknown))

    @property
    def seconds(self) -> float:
        """Sparse labels can end long before their log does."""
        by_size = sum(file.stat().st_size for file in self.files) / BYTES_PER_SECOND
        return max([by_size, *(label.end for label in self.labels)])

    def where(self, label: Label) -> str:
        return f"{(label.track == 'state' and self.state_file) or self.label_file}, row {label.row}"

    def load(self) -> Example:
        recording = read_log(self.log, self.options)
        mount = (recording.mount or self.mount) if self.mount == "auto" else self.mount
        recording, end = require_motion(recording, mount), float(recording.time[-1])
        for label in self.labels:
            if label.start < -OVERHANG_SECONDS or label.start >= end or label.end > end + OVERHANG_SECONDS:
                raise InputError(
                    f"{self.where(label)}: {label.label} from {label.start:g} to {label.end:g} s is outside its log, "
                    f"which lasts {end:.1f} s; times count from the log's first sample"
                )
        quiet = [Label(0, end, NONE, track=track) for track in self.complete]
        return Example(recording, [*quiet, *self.labels], mount, recording.speed, self.unknown)


def labelled_logs(
    paths: Iterable[str | Path],
    mount: str = "auto",
    finder: LabelFinder | None = None,
    homes: Mapping[str, str] | None = None,
    ignore: Collection[str] = (),
) -> list[LabelledLog]:
    """The logs in files and folders that have a label file.

    `homes` is the track of each class that a model has. The classes in `ignore` become `unknown`.
    """
    paths, mount, finder = [Path(path) for path in paths], check_mount(mount), finder or LabelFinder()
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
    found = {log: files for log in find_logs(paths) if (files := finder(log))}
    if not found:
        name = finder.name or "labels"
        problem = f"{', '.join(map(str, paths))}: no log has a label file NAME.{name}.csv beside it"
        raise InputError(". ".join(filter(None, (problem, finder.unused_corrections()))))
    read = [files.read() for files in found.values()]
    placer, logs = Placer(read, homes or {}), []
    ignore = placer.classes_named(ignore)
    for (log, files), labels in zip(found.items(), read, strict=True):
        placed = [one._replace(label=UNKNOWN) if one.label in ignore else one for one in placer.spread(labels)]
        known = PackedLabels(label for label in placed if label.label != UNKNOWN)
        unknown = tuple(label for label in placed if label.label == UNKNOWN and label.track != "state")
        complete = tuple(placer.event_tracks) if files.lists_every_event() else ()
        logs.append(LabelledLog(log, next(filter(None, files)), known, mount, None, files.states, complete, unknown))
    return logs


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
