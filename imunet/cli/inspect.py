"""`imunet inspect`: what is read from a log, and what was assumed or repaired on the way; or what a model learnt."""

import argparse
import json
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from imunet.cli.inspect_model import model_report, names_a_model
from imunet.cli.reading import add_by_option, add_read_options, read_options
from imunet.errors import InputError
from imunet.io import Recording, require_motion
from imunet.io.find import log_name
from imunet.io.recording import MAX_STEP_SECONDS
from imunet.io.trips import split_trips
from imunet.report.wording import counted, mount_in_words, source_in_words
from imunet.vocabulary import check_mount

_GAPS_SHOWN = 5


def run(command: str, argv: list[str]) -> int:
    """Describe one log or model. Returns 0 if it can be read, even if it cannot be recognised."""
    parser = argparse.ArgumentParser(
        prog=f"imunet {command}",
        description="Show a log's columns, units, rate, gaps and mount, as they are read, or what a model learnt.",
    )
    parser.add_argument(
        "log",
        type=Path,
        metavar="LOG|MODEL",
        help="a log's file, archive or folder; a .safetensors or .ckpt file; or `default` for the shipped model",
    )
    parser.add_argument("--mount", default="auto", help="as for recognize (default: auto)")
    parser.add_argument("--json", action="store_true", help="print the same facts as JSON")
    add_by_option(parser)
    add_read_options(parser)
    args = parser.parse_args(argv)
    if names_a_model(args.log):
        plain = vars(parser.parse_args(["--", str(args.log)])) | {"json": args.json}
        if given := [name for name, value in vars(args).items() if value != plain[name]]:
            raise InputError(f"--{given[0].replace('_', '-')} is for a log, and {args.log} is a model")
        print(model_report(args.log, args.json))
        return 0
    mount = check_mount(args.mount)
    with closing(split_trips(args.log, read_options(args), args.by)) as trips:
        trip = next(trips)  # the others have the same columns
    facts = _facts(trip.read(trip.name(log_name(args.log))), mount) | {"keys": trip.keys, "trips": trip.in_table}
    print(json.dumps(facts, indent=2) if args.json else "\n".join(_lines(facts)))
    return 0


def _facts(recording: Recording, mount: str) -> dict[str, Any]:
    time = recording.time
    gaps = np.flatnonzero(np.diff(time) > MAX_STEP_SECONDS)
    found = problem = None
    try:
        recording = require_motion(recording, mount)
    except InputError as error:
        problem = str(error).removeprefix(f"{recording.name}: ")
    else:
        from imunet.recognition import recognize

        found = recognize(recording, mount=mount).summary["mount"]
    return {
        "name": recording.name,
        **recording.source,
        "samples": len(time),
        "seconds": round(float(time[-1]), 3),
        "gaps": np.column_stack([time[gaps], time[gaps + 1]]).round(3).tolist(),
        "mount": found,
        "notes": recording.notes,
        "problem": problem,
    }


def _lines(facts: dict[str, Any]) -> list[str]:
    gaps, rows = facts["gaps"], [("log", facts["name"])]
    if facts["trips"] > 1:
        split = f"{counted(facts['trips'], 'trip')}, told apart by {', '.join(facts['keys'])}"
        rows.append(("table", f"{split}; the rest is about the first to end"))
    rows += [*source_in_words(facts), ("length", f"{facts['seconds']:,} s, {facts['samples']:,} samples")]
    longest = sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[:_GAPS_SHOWN])
    spans = ", ".join(f"{start:.1f} to {end:.1f} s" for start, end in longest)
    lost = sum(end - start for start, end in gaps)
    rows.append(("gaps", f"{len(gaps):,}, {lost:,.1f} s in all; the longest: {spans}" if gaps else "none"))
    if facts["mount"]:
        rows.append(("mount", mount_in_words(facts["mount"])))
    rows += [("note", note) for note in facts["notes"]]
    rows.append(("usable", f"no: {facts['problem']}" if facts["problem"] else "yes"))
    return [f"{label:<9}{''.join(filter(str.isprintable, text))}" for label, text in rows]
