"""Prints the tables of docs/labels.md. Data, shards and models stay in the work folder, and a rerun uses them."""

import argparse
from pathlib import Path

from . import fleet, labels, potholes, recordings

TABLES = {
    "labels": labels.simulated,
    "clear": labels.clear_events,
    "fleet": fleet.gains,
    "recordings": recordings.left_out,
    "potholes": potholes.left_out,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m evaluation.tuning", description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--shared", type=Path, default=Path(__file__).resolve().parents[4] / "shared")
    parser.add_argument("--work", type=Path, default=Path("runs/tuning"))
    parser.add_argument("--fleet", default="lorries", help="the simulated fleet's scenario")
    parser.add_argument("--hours", type=float, default=100, help="of the simulated fleet")
    parser.add_argument("--folds", type=int, help="of the real recordings; by default, one for each")
    args = parser.parse_args()
    for name in args.tables:
        rows = TABLES[name](args)
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        print(f"\n| {name} | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
        for title, row in rows.items():
            cells = (f"{row[column]:.4g}" if column in row else "" for column in columns)
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


main()
