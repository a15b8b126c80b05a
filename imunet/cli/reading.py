"""The options that say how to read a log, shared by the commands that read one."""

import argparse

from imunet.io import ReadOptions


def add_read_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `read_options` reads."""
    parser.add_argument("--rate", type=float, metavar="HZ", help="samples a second, for a log with no time column")


def read_options(args: argparse.Namespace) -> ReadOptions:
    """The options given on the command line."""
    return ReadOptions(rate=args.rate)
