"""`imunet config`: the configs that come with imunet."""

import argparse
from pathlib import Path

from imunet.errors import InputError
from imunet.train.config_files import shipped_configs


def run(command: str, argv: list[str]) -> int:
    configs = shipped_configs()
    parser = argparse.ArgumentParser(
        f"imunet {command}", description="List the shipped configs, or show one. Any --config takes their names."
    )
    parser.add_argument("name", nargs="?", choices=list(configs), metavar="NAME", help="the config to show")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write it to a new file, to edit")
    args = parser.parse_args(argv)
    if args.name is None:
        if args.out:
            raise InputError(f"name the config to write: {', '.join(configs)}")
        for name, file in configs.items():
            summary = file.read_text("utf-8").partition("\n")[0].removeprefix("# ").partition(". ")[0]
            print(f"{name:{max(map(len, configs))}}  {summary.removesuffix('.')}")
    elif args.out is None:
        print(configs[args.name].read_text("utf-8"), end="")
    elif args.out.exists():
        raise InputError(f"{args.out} is there already; choose another --out")
    else:
        args.out.parent.mkdir(parents=True, exist_ok=True)
        args.out.write_bytes(configs[args.name].read_bytes())
    return 0
