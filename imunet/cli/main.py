"""The `imunet` command. Each subcommand's module loads only when it is asked for."""

import argparse
import sys
from importlib import import_module
from importlib.metadata import version

from imunet.errors import InputError
from imunet.registry import import_parts

COMMANDS = {
    "recognize": ("recognize", "find motion states and driving events in logs"),
    "inspect": ("inspect", "show what is read from a log, or what a model learnt"),
    "label": ("label", "derive label files from logs' own speed and gyro"),
    "simulate": ("simulate", "make labelled drives"),
    "config": ("config", "list the shipped configs, or copy one to edit"),
    "fit": ("train", "train a model"),
    "validate": ("train", "score a model on the validation data"),
    "test": ("train", "score a model on the test data"),
    "predict": ("train", "recognise many logs, across devices"),
    "compare": ("compare", "cross-validate models side by side"),
    "export": ("export", "write a model as one ONNX file"),
}
PARTS_HELP = "a file or module that registers parts of your own, for any command; may be repeated"


def main(argv: list[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="imunet", description="Motion states and driving events from IMU logs.")
    # Looked up only when asked for, since a checkout that is not installed has none.
    parser.add_argument(
        "--version",
        action="version",
        version=version("imunet") if any(word.startswith("--v") for word in argv[:1]) else "",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    common = argparse.ArgumentParser("imunet", add_help=False, allow_abbrev=False)
    for accepting in (parser, common):
        accepting.add_argument("--parts", action="append", default=[], metavar="FILE.py", help=PARTS_HELP)
    given, argv = common.parse_known_args(argv)
    command = parser.parse_args(argv[:1]).command
    try:
        for source in given.parts:
            import_parts(source)
        return import_module(f"imunet.cli.{COMMANDS[command][0]}").run(command, argv[1:])
    except (InputError, OSError) as error:
        print(f"imunet {command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
