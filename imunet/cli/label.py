"""`imunet label`: logs with speed in, label files out."""

import argparse
from collections import defaultdict
from contextlib import closing

import pyarrow as pa

from imunet.batch import tally
from imunet.cli.logs import add_jobs_option, add_log_options, collector_paused, given_logs
from imunet.cli.progress import Progress
from imunet.cli.reading import add_read_options
from imunet.labelling.files import Labeller, LabelWriter, Outcome
from imunet.report.wording import counted, duration
from imunet.vocabulary import NONE, TRACKS


def run(command: str, argv: list[str]) -> int:
    """Label every log. Returns 1 if any failed, and 0 otherwise."""
    args = _parser(command).parse_args(argv)
    logs, empty, reading = given_logs(args)
    total, failed = 0, list[str]()

    def show(outcome: Outcome) -> None:
        nonlocal total
        total += 1
        failed.extend([outcome.title] * bool(outcome.error))
        line = f"imunet {command}: {outcome.title}: {outcome.error}" if outcome.error else _summary(outcome)
        progress.say(line, error=bool(outcome.error))

    with Progress(len(logs)) as progress:
        jobs = args.jobs or pa.cpu_count()
        writer = LabelWriter(args.out, logs, lambda log: reading, args.by, jobs, args.overwrite, progress.stage)
        for folder in empty:
            show(Outcome(str(folder), error="no logs were found in this folder"))
        with closing(writer.run(logs, _labeller)) as outcomes:
            for outcome in outcomes:
                show(outcome)
                progress.advance(writer.more_trips)
    if total > 1:
        progress.say(tally(total, failed, "Labelled"))
    return 1 if failed else 0


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"imunet {command}",
        description="Derive states and events from each log's own speed and gyro, into DIR/NAME.labels.csv. "
        "Time that they cannot settle is left unlabelled.",
        epilog="Exit code: 0 if every log was labelled, 1 if any was not, 2 for a wrong command line.",
    )
    add_log_options(parser, "where label files go")
    parser.add_argument("--overwrite", action="store_true", help="replace label files that hold other labels")
    add_jobs_option(parser)
    add_read_options(parser)
    return parser


def _labeller() -> Labeller:
    with collector_paused():
        from imunet.labelling.logs import labeller

        return labeller()


def _summary(outcome: Outcome) -> str:
    made = outcome.made
    assert made is not None
    seconds = defaultdict[str, float](float)
    for label in made.labels:
        seconds[label.track] += label.end - label.start
    events = sum(label.track in TRACKS and label.label != NONE for label in made.labels)
    shares = ", ".join(f"{track} {seconds[track] / made.seconds:.0%}" for track in ("state", *TRACKS))
    lag = "too few pushes to measure the speed's lag" if made.lag is None else f"speed {_lateness(made.lag)}"
    return (
        f"{outcome.title} -> {outcome.file}: {counted(events, 'event')} in {duration(made.seconds)} of riding; "
        f"{lag}; labelled: {shares}"
    )


def _lateness(lag: float) -> str:
    return "on time" if abs(lag) < 0.05 else f"{abs(lag):.1f} s {'late' if lag > 0 else 'early'}"
