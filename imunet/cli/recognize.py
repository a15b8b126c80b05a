"""`imunet recognize`: logs in; states, events and reports out."""

import argparse
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from imunet.batch import Batch, Outcome, Settings, model_id, tally
from imunet.cli.logs import add_jobs_option, add_log_options, collector_paused, given_logs, keep_freed_memory
from imunet.cli.progress import Progress
from imunet.cli.reading import add_read_options
from imunet.cli.severity import add_aggressive_option
from imunet.cli.summary import long_summary, short_summary

if TYPE_CHECKING:
    from imunet.models.base import Finder


def run(command: str, argv: list[str]) -> int:
    """Recognise every log. Returns 1 if any failed, and 0 otherwise."""
    args = _parser(command).parse_args(argv)
    logs, empty, reading = given_logs(args)
    settings = Settings(args.by, args.causal, args.aggressive, args.report, args.signals, args.jobs or pa.cpu_count())
    keep_freed_memory()
    is_alone = len(logs) + len(empty) == 1

    def show(outcome: Outcome) -> None:
        if outcome.result is None or outcome.stored is None:
            return progress.say(f"imunet {command}: {outcome.title}: {outcome.error}", error=True)
        describe = long_summary if is_alone and outcome.title == str(logs[0]) else short_summary
        for line in describe(outcome.title, outcome.result, outcome.stored):
            progress.say(line)

    def load() -> tuple["Finder", str]:
        with collector_paused():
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
    add_log_options(parser, "where results go")
    add = parser.add_argument
    add("--model", type=Path, metavar="FILE", help="a .safetensors or .onnx model, in place of the shipped one")
    add("--causal", action="store_true", help="decide as a live stream would, with a fixed delay")
    add("--report", action="store_true", help="also write HTML pages that work offline")
    add("--signals", action="store_true", help="also write signals.csv: speed, acceleration and yaw rate at each step")
    add("--device", default="cpu", help="a torch device, such as cuda (default: cpu)")
    add_jobs_option(parser)
    add_aggressive_option(parser)
    add_read_options(parser)
    return parser
