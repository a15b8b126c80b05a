"""`imunet recognize`: logs in; states, events and reports out."""

import argparse
import gc
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from imunet.cli.batch import Budget, expanded_bytes, submit_ahead
from imunet.cli.progress import Progress
from imunet.cli.reading import add_read_options, read_options
from imunet.cli.severity import add_aggressive_option
from imunet.cli.summary import long_summary, short_summary
from imunet.errors import InputError
from imunet.io import Recording, find_logs, read_log
from imunet.io.results.folders import claim_folder
from imunet.io.results.result import Result, write_result
from imunet.report.fleet import has_fleet, is_fleet_file, write_fleet
from imunet.report.wording import counted
from imunet.vocabulary import check_mount

# Reading takes memory by the size of a log, and recognition by its length. Logs in flight stay within both.
BYTES_IN_FLIGHT = 300e6
SECONDS_IN_FLIGHT = 12 * 3600
AHEAD_PER_JOB = 4  # finished results that may wait for a slower log before them
MAX_NAMED_FAILURES = 10

Outcome = tuple[Result, str | None]  # and the report page


def run(command: str, argv: list[str]) -> int:
    """Recognise every log. Returns 1 if any failed, and 0 otherwise."""
    args = _parser(command).parse_args(argv)
    args.mount = check_mount(args.mount)
    logs, failures = _gather(args.logs, args.out)
    total = len(logs) + len(failures)
    describe = long_summary if total == 1 else short_summary
    _check_out(args.out)

    with Progress(len(logs)) as progress:
        for path, reason in failures.items():
            progress.say(f"imunet {command}: {path}: {reason}", error=True)
        with _recognizing(logs, args, progress) as outcomes:
            # Folders are claimed here, in order, so that their names do not depend on which thread is first.
            for log, outcome in zip(logs, outcomes, strict=True):
                try:
                    result, page = outcome.result()
                    folder = claim_folder(args.out, log)
                    write_result(result, folder, page, args.signals)
                except (InputError, OSError) as error:
                    failures[log] = str(error)
                    progress.say(f"imunet {command}: {log}: {failures[log]}", error=True)
                else:
                    for line in describe(log, result, folder):
                        progress.say(line)
                progress.advance()

    fleet = write_fleet(args.out, failures, args.report) if total > 1 or has_fleet(args.out) else []
    if total > 1:
        progress.say(_tally(total, list(failures)))
        progress.say(f"Fleet table: {', '.join(map(str, fleet))}")
    return 1 if failures else 0


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"imunet {command}",
        description="Find motion states and driving events in logs. Each log's results go to DIR/NAME/.",
        epilog="Exit code: 0 if every log was recognised, 1 if any was not, 2 for a wrong command line.",
    )
    add = parser.add_argument
    add("logs", nargs="+", type=Path, metavar="LOG", help="a file, an archive, or a folder of logs")
    add("--out", required=True, type=Path, metavar="DIR", help="where results go")
    add(
        "--mount",
        default="auto",
        help="auto (the default); three of the letters fblrud for where x, y and z point, such as flu; or earth",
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


def _gather(paths: list[Path], out: Path) -> tuple[list[Path], dict[Path, str]]:
    """The logs, and as failures the folders that were named and hold none, such as a card that is not mounted."""
    logs = [log for log in find_logs(paths) if not is_fleet_file(log)]
    if not logs:
        raise InputError(f"no logs were found in {paths[0]}")
    used = {place for log in logs for path in (log, log.resolve()) for place in (path, *path.parents)} | {out.resolve()}
    empty = [path for path in paths if path.is_dir() and used.isdisjoint((path, path.resolve()))]
    return logs, dict.fromkeys(empty, "no logs were found in this folder")


def _check_out(out: Path) -> None:
    """Fail before the work, not after it."""
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"--out must be a folder, and {nearest} is a file")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"--out: no permission to write in {nearest}")


@contextmanager
def _recognizing(logs: list[Path], args: argparse.Namespace, progress: Progress) -> Iterator[Iterator[Future[Outcome]]]:
    """Recognise logs on a pool of threads. The first are read while this thread loads torch and the model."""
    options = read_options(args)
    recognizer: Future[Callable[..., Result]] = Future()
    size_budget, length_budget = Budget(BYTES_IN_FLIGHT), Budget(SECONDS_IN_FLIGHT)

    def process(log: Path) -> Outcome:
        with size_budget.hold(expanded_bytes(log)):
            progress.stage(f"reading {log}")
            recording = read_log(log, options)
            with length_budget.hold(float(recording.time[-1])):
                progress.stage(f"recognising {log}")
                result = recognizer.result()(recording)
                page = _page(recording, result) if args.report else None
        return result if args.signals else replace(result, motion=None), page

    def work(log: Path) -> Outcome:
        try:
            return process(log)
        except Exception as error:  # whatever is wrong with one log, the others go on
            reason = _reason(error, log)
        raise InputError(reason)  # a new error, since the first one's traceback holds the log's arrays

    jobs = min(len(logs), args.jobs or pa.cpu_count())
    with ExitStack() as cleanup:
        pool = ThreadPoolExecutor(jobs)
        cleanup.callback(pool.shutdown, cancel_futures=True)
        cleanup.callback(recognizer.cancel)  # frees the workers if the model never comes
        outcomes = submit_ahead(pool, work, logs, AHEAD_PER_JOB * jobs)
        with _collector_paused():
            import torch

            from imunet.recognition import load_model, recognize

            model = load_model(args.model, args.device)
        threads = torch.get_num_threads()
        cleanup.callback(torch.set_num_threads, threads)
        torch.set_num_threads(max(1, threads // jobs))
        recognizer.set_result(
            partial(recognize, model=model, mount=args.mount, causal=args.causal, aggressive=args.aggressive)
        )
        yield outcomes


@contextmanager
def _collector_paused() -> Iterator[None]:
    """What torch's import makes lives until exit. Searching it for garbage, then and at exit, wastes 0.4 s."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _page(recording: Recording, result: Result) -> str:
    from imunet.report.pages import trip_page

    return trip_page(recording, result)


def _reason(error: Exception, log: Path) -> str:
    """Why `log` failed, on one line that does not repeat its name."""
    text = " ".join(str(error).splitlines())
    if isinstance(error, InputError):
        subject, _, rest = text.partition(": ")
        return rest if rest and (subject == str(log) or log.name.startswith(subject)) else text
    if isinstance(error, OSError):
        return error.strerror if error.strerror and error.filename in (log, str(log)) else text
    return f"unexpected {type(error).__name__}: {text}"


def _tally(total: int, failed: list[Path]) -> str:
    text = f"Recognised {total - len(failed):,} of {counted(total, 'log')}."
    if failed:
        more = len(failed) - MAX_NAMED_FAILURES
        text += f" Failed: {', '.join(map(str, failed[:MAX_NAMED_FAILURES]))}{f' and {more} more' if more > 0 else ''}"
    return text
