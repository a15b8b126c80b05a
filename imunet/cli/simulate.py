"""`imunet simulate`: labelled drives on disk."""

import argparse
import math
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.progress import track

from imunet.errors import InputError
from imunet.io import write_labels, write_log
from imunet.simulate import SCENARIOS, Scenario, simulate_drive

FORMATS = ("csv", "parquet")
MAX_HOURS = 100_000
DEFAULT_RATE = 50.0
MIN_RATE, MAX_RATE = 4, 400


def run(command: str, argv: list[str]) -> int:
    parser = argparse.ArgumentParser(f"imunet {command}", description="Make labelled 9-axis drives with speed.")
    parser.add_argument("--hours", type=float, default=1.0, help="driving in all (default: 1)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--minutes", type=float, default=60.0, help="the longest drive; each has its own car (60)")
    parser.add_argument("--rate", type=float, help="samples a second (default: 50, or the rates of low_rate)")
    parser.add_argument("--scenario", choices=SCENARIOS, default="mixed")
    parser.add_argument("--format", choices=FORMATS, default="csv")
    parser.add_argument("--overwrite", action="store_true", help="replace drives that are already in DIR")
    args = parser.parse_args(argv)
    if not (0 < args.hours <= MAX_HOURS and args.minutes >= 0.1 and args.seed >= 0):
        raise InputError(f"--hours must be above 0 and up to {MAX_HOURS}, --minutes 0.1 or more, --seed 0 or more")
    if args.rate is not None and not MIN_RATE <= args.rate <= MAX_RATE:
        raise InputError(f"--rate must be from {MIN_RATE} to {MAX_RATE} Hz")

    count = max(math.ceil(args.hours * 60 / args.minutes - 1e-9), 1)
    files = [
        (args.out / f"drive_{index:03}.{args.format}", args.out / f"drive_{index:03}.labels.csv")
        for index in range(count)
    ]
    for log, labels in files:
        # A log in the other format would be left beside labels that are not its own.
        for path in (labels, *(log.with_suffix(f".{kind}") for kind in FORMATS)):
            if path.exists() and not (args.overwrite and path in (log, labels)):
                raise InputError(f"{path} exists; choose another --out{', or pass --overwrite' * (not args.overwrite)}")
    scenario = SCENARIOS[args.scenario]
    if args.rate or scenario.rates == Scenario.rates:
        scenario = replace(scenario, rates=(args.rate or DEFAULT_RATE,))
    console = Console(stderr=True)
    for index in track(range(count), "Simulating", console=console, transient=True, disable=not console.is_terminal):
        drive = simulate_drive(args.hours * 3600 / count, (args.seed, index), scenario)
        write_log(files[index][0], drive.recording)
        write_labels(files[index][1], drive.labels)
    print(f"Wrote {count} labelled drive{'s' * (count > 1)}, {args.hours:g} h in all, to {args.out}")
    return 0
