"""Prints the tables of docs/accuracy.md."""

import argparse
from pathlib import Path

import torch

import imunet

from . import real, simulated

TABLES = {
    "simulated": simulated.overall,
    "hard": simulated.hard_cases,
    "motorway": simulated.gentle_motorway,
    "reversing": simulated.reversing,
    "delays": simulated.delays,
    "invariance": real.invariance,
    "real": real.details,
}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/evaluate", description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(TABLES)}; all by default")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--drives", type=Path, default=Path(__file__).resolve().parents[3] / "shared" / "drives")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    model = imunet.load_model(args.model)
    for name in args.tables or TABLES:
        is_real = TABLES[name].__module__ == real.__name__
        if is_real and not args.drives.is_dir():
            print(f"\n{name}: skipped, as there are no real drives in {args.drives}")
            continue
        rows = TABLES[name](model, args.drives) if is_real else TABLES[name](model)
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        print(f"\n| {name} | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
        for title, row in rows.items():
            cells = (f"{row[column]:.3g}" if column in row else "" for column in columns)
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


main()
