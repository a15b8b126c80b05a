"""The `imunet` command. Each subcommand's module loads only when it is asked for."""

import argparse
import sys
from importlib import import_module
from importlib.metadata import version

from imunet.errors import InputError

COMMANDS = {
    "recognize": ("recognize", "find motion states and driving events in logs"),
    "inspect": ("inspect", "show what is read from a log"),
    "simulate": ("simulate", "make labelled drives"),
    "fit": ("train", "train a model"),
    "validate": ("train", "score a model on the validation data"),
    "test": ("train", "score a model on the test data"),
    "predict": ("train", "recognise many logs, across devices"),
    "compare": ("compare", "cross-validate models side by side"),
    "export": ("export", "write a model as one ONNX file"),
}


def main(argv: list[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="imunet", description="Motion states and driving events from IMU logs.")
    parser.add_argument("--version", action="version", version=version("imunet"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    command = parser.parse_args(argv[:1]).command
    try:
        return import_module(f"imunet.cli.{COMMANDS[command][0]}").run(command, argv[1:])
    except (InputError, OSError) as error:
        print(f"imunet {command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
