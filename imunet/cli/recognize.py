"""`imunet recognize`: logs in; states, events and reports out."""

import argparse
import gc
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from imunet.batch import Batch, Outcome, Settings, gather_logs, model_id, tally
from imunet.cli.progress import Progress
from imunet.cli.reading import add_read_options, read_options
from imunet.cli.severity import add_aggressive_option
from imunet.cli.summary import long_summary, short_summary
from imunet.errors import InputError
from imunet.io.trips.partitions import part_files
from imunet.vocabulary import check_mount

if TYPE_CHECKING:
    from imunet.models.base import Finder


def run(command: str, argv: list[str]) -> int:
    """Recognise every log. Returns 1 if any failed, and 0 otherwise."""
    args = _parser(command).parse_args(argv)
    reading = check_mount(args.mount), read_options(args)
    logs, empty = _gather(args.logs, args.out, args.by)
    if reading[1].gps and len(logs) > 1:
        raise InputError("--gps is for one log; name each GPS file after its log, as in NAME_gps.csv")
    settings = Settings(args.by, args.causal, args.aggressive, args.report, args.signals, args.jobs or pa.cpu_count())
    is_alone = len(logs) + len(empty) == 1

    def show(outcome: Outcome) -> None:
        if outcome.result is None or outcome.stored is None:
            return progress.say(f"imunet {command}: {outcome.title}: {outcome.error}", error=True)
        describe = long_summary if is_alone and outcome.title == str(logs[0]) else short_summary
        for line in describe(outcome.title, outcome.result, outcome.stored):
            progress.say(line)

    def load() -> tuple["Finder", str]:
        with _collector_paused():
            from imunet.recognition import load_model

            model = load_model(args.model, args.device)
        return model, model_id(model, args.model)

    with Progress(len(logs)) as progress:
        batch = Batch(args.out, settings, lambda log: reading, progress.stage)
        batch.is_fleet |= not is_alone
        for folder in empty:
            show(batch.fail(folder, "no logs were found in this folder"))
        with closing(batch.run(logs, load)) as outcomes:
            for outcome in outcomes:
                show(outcome)
                progress.advance(batch.more_trips)

    for line in [*[tally(batch.total, batch.failed)] * (batch.total > 1), *batch.write_fleet()]:
        progress.say(line)
    return 1 if batch.failed else 0


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"imunet {command}",
        description="Find motion states and driving events in logs. Each log's results go to DIR/NAME/.",
        epilog="Exit code: 0 if every log was recognised, 1 if any was not, 2 for a wrong command line.",
    )
    add = parser.add_argument
    add("logs", nargs="+", type=Path, metavar="LOG", help="a file, an archive, a table of many trips, or a folder")
    add("--out", required=True, type=Path, metavar="DIR", help="where results go")
    add(
        "--mount",
        default="auto",
        help="auto (the default); three of the letters fblrud for where x, y and z point, such as flu; or earth",
    )
    add(
        "--by",
        type=_column_names,
        metavar="COLUMN,...",
        help="split a table into logs by these columns, or none (default: those that name devices, vehicles or trips)",
    )
    add("--model", type=Path, metavar="FILE", help="a .safetensors or .onnx model, in place of the shipped one")
    add("--causal", action="store_true", help="decide as a live stream would, with a fixed delay")
    add("--report", action="store_true", help="also write HTML pages that work offline")
    add("--signals", action="store_true", help="also write signals.csv: speed, acceleration and yaw rate at each step")
    add("--device", default="cpu", help="a torch device, such as cuda (default: cpu)")
    add("--jobs", type=_job_count, metavar="N", help="logs to work on at once (default: one for each core)")
    add_aggressive_option(parser)
    add_read_options(parser)
    return parser


def _job_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _column_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    return [] if names == ["none"] else names


def _gather(paths: list[Path], out: Path, by: list[str] | None) -> tuple[list[Path], list[Path]]:
    """The logs, and the folders that were named and hold none, such as a card that is not mounted."""
    logs = gather_logs(paths, by)
    if not logs:
        raise InputError(f"no logs were found in {paths[0]}")
    places = {path for log in logs for path in (log, log.resolve())}
    used = {place for path in places for place in (path, *path.parents)} | {out.resolve()}
    unused = [path for path in paths if path.is_dir() and used.isdisjoint((path, path.resolve()))]
    return logs, [path for path in unused if places.isdisjoint(path.resolve().parents) or not part_files(path)]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """What torch's import makes lives until exit. Searching it for garbage, then and at exit, wastes 0.4 s."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
