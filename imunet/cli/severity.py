"""The option that sets where "aggressive" begins, shared by the commands that grade events."""

import argparse
import math

from imunet.vocabulary import AGGRESSIVE_G


def add_aggressive_option(parser: argparse.ArgumentParser) -> None:
    """Add `--aggressive KIND=G ...`. `args.aggressive` is then a dict of limits in g, or `None`."""
    defaults = " ".join(f"{kind}={limit}" for kind, limit in AGGRESSIVE_G.items())
    parser.add_argument(
        "--aggressive",
        nargs="+",
        type=_limit,
        action=_CollectLimits,
        metavar="KIND=G",
        help=f"peaks, in g, above which events are aggressive (default: {defaults})",
    )


class _CollectLimits(argparse.Action):
    def __call__(self, parser, namespace, values, option_string=None):  # type: ignore[no-untyped-def]
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | dict(values))


def _limit(text: str) -> tuple[str, float]:
    kind, _, number = text.partition("=")
    if kind not in AGGRESSIVE_G:
        raise argparse.ArgumentTypeError(f"{text!r} is not KIND=G with one of the kinds {', '.join(AGGRESSIVE_G)}")
    try:
        limit = float(number)
    except ValueError:
        limit = math.nan
    if not 0 < limit <= 2:  # no tyre grips at more, so a larger number is in m/s²
        raise argparse.ArgumentTypeError(f"{text!r} needs a limit in g, above 0 and at most 2, such as {kind}=0.3")
    return kind, limit
