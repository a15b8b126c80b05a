"""`imunet compare`: the experiments of one config, as tables and plots."""

import argparse
from pathlib import Path


def run(command: str, argv: list[str]) -> int:
    parser = argparse.ArgumentParser(f"imunet {command}", description="Cross-validate models side by side.")
    parser.add_argument("--config", type=Path, required=True, metavar="FILE")
    parser.add_argument("--out", type=Path, metavar="DIR", help="for the results, in place of the config's")
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="run these experiments alone")
    args = parser.parse_args(argv)

    from imunet.compare.config import run_config

    print(f"\nTables and plots are in {run_config(args.config, args.out, args.only)}")
    return 0
