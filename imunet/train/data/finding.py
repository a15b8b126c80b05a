"""From the files and folders that a user names to labelled logs: by their label files, corrections or speed."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lightning.pytorch.utilities import rank_zero_info

from imunet.batch import gather_logs
from imunet.errors import InputError
from imunet.io.results.origin import Identities, data_of, full_path
from imunet.io.trips import has_keys
from imunet.report.wording import counted
from imunet.train.data.cache import DEFAULT_CACHE
from imunet.train.data.examples import LabelledLog
from imunet.train.data.label_files import LabelFiles, LabelFinder, PackedLabels
from imunet.train.data.survey import Survey, Surveyed
from imunet.train.data.tracks import Placer
from imunet.trip_loop import Reading
from imunet.vocabulary import UNKNOWN


@dataclass
class LogSource:
    """How to read logs and where their labels come from. The fields are as the settings of `DriveData`."""

    reading: Reading = lambda log: ("auto", None)
    finder: LabelFinder = field(default_factory=LabelFinder)
    by: Sequence[str] | None = None
    from_speed: bool = False
    cache: Path = Path(DEFAULT_CACHE)


def labelled_logs(
    paths: Iterable[str | Path],
    source: LogSource | None = None,
    homes: Mapping[str, str] | None = None,
    ignore: Collection[str] = (),
) -> list[LabelledLog]:
    """The logs in files and folders, and the trips of tables, that have labels.

    `homes` is the track of each class that a model has. The classes in `ignore` become `unknown`.
    """
    paths, source = [Path(path) for path in paths], source or LogSource()
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
    logs, named = gather_logs(paths, source.by), ", ".join(map(str, paths))
    found = _from_speed(logs, source, named) if source.from_speed else _from_files(logs, source, named)
    placer, placed_logs = Placer([log.labels for log, _ in found], homes or {}), []
    ignore = placer.classes_named(ignore)
    for log, lists_every_event in found:
        placed = [one._replace(label=UNKNOWN) if one.label in ignore else one for one in placer.spread(log.labels)]
        known = PackedLabels(label for label in placed if label.label != UNKNOWN)
        unknown = tuple(label for label in placed if label.label == UNKNOWN and label.track != "state")
        complete = tuple(placer.event_tracks) if lists_every_event else ()
        placed_logs.append(replace(log, labels=known, complete=complete, unknown=unknown))
    return placed_logs


def check_apart(test: Sequence[LabelledLog], others: Sequence[LabelledLog], source: LogSource) -> None:
    """Refuse a test log whose samples are also trained or validated on, in whatever file they are saved."""
    if not (test and others):
        return
    drives = [*others, *test]
    # Labels from speed have been surveyed already, so asking in the same way reads nothing again.
    survey = Survey(source.reading, source.by if source.from_speed else [], source.from_speed, source.cache)
    surveyed = survey.of([drive.log for drive in drives if not drive.part])
    whole = {full_path(log): trips[0].origin for log, trips in surveyed}
    origins = [drive.part.origin if drive.part else whole[full_path(drive.log)] for drive in drives]
    identities = list(map(data_of, map(Identities(origins).of, origins)))
    taken = dict(zip(identities, others, strict=False))
    for drive, identity in zip(test, identities[len(others) :], strict=True):
        if twin := taken.get(identity):
            copy = "" if drive.title == twin.title else f", as {twin.title}"
            raise InputError(
                f"{drive.title} is a test log, but is also in data.logs or data.val_logs{copy}; keep it apart"
            )


def _from_speed(logs: Sequence[Path], source: LogSource, named: str) -> list[tuple[LabelledLog, bool]]:
    """In a fleet, some logs always fail, and must not stop the rest."""
    found, failed = [], list[Surveyed]()
    for log, trips in Survey(source.reading, source.by, True, source.cache).of(logs):
        for trip in trips:
            if trip.error or not len(trip.labels):
                failed.append(trip)
            else:
                part = trip._replace(labels=PackedLabels(())) if trip.samples else None
                found.append((LabelledLog(log, None, trip.labels, *source.reading(log), part=part), False))
    example = f"{failed[0].title}: {failed[0].error or 'its speed settles nothing'}" if failed else "there is none"
    if not found:
        raise InputError(f"{named}: no log can be labelled from its speed; {example}")
    if failed:
        rank_zero_info(
            f"Left out {counted(len(failed), 'log')} that speed cannot label, such as {example}. "
            "`imunet label` gives each reason."
        )
    return found


def _from_files(logs: Sequence[Path], source: LogSource, named: str) -> list[tuple[LabelledLog, bool]]:
    finder = source.finder
    keyed = [
        log
        for log in logs
        if finder.may_label_trips(log) and source.by != [] and (source.by or has_keys(log, source.reading(log)[1]))
    ]
    tables = dict(Survey(source.reading, source.by, False, source.cache).of(keyed)) if keyed else {}
    pairs: list[tuple[Path, Surveyed | None, LabelFiles | None]] = []
    for log in logs:
        if parts := [trip for trip in tables.get(log, ()) if trip.origin.is_part]:
            pairs += [(log, trip, finder.of_part(trip.origin, trip.title)) for trip in parts]
        else:
            pairs.append((log, None, finder(log)))
    found, titles = [], dict[LabelFiles, str]()
    for log, part, files in pairs:
        if files is None:
            continue
        if part and part.error:
            raise InputError(f"{part.title}: {part.error}")
        if part and (other := titles.setdefault(files, part.title)) != part.title and not finder.corrected:
            raise InputError(f"{next(filter(None, files))} may be for {other} or for {part.title}; rename one trip")
        made = LabelledLog(log, next(filter(None, files)), files.read(), *source.reading(log), files.states, part=part)
        found.append((made, files.lists_every_event()))
    if not found:
        problem = f"{named}: no log has a label file NAME.{finder.name or 'labels'}.csv beside it"
        raise InputError(". ".join(filter(None, (problem, finder.unused_corrections()))))
    if bare := [part.title if part else log for log, part, files in pairs if files is None]:
        rank_zero_info(f"Left out {counted(len(bare), 'log')} without a label file, such as {bare[0]}.")
    return found
