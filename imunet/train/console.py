"""What a run prints: imunet's own messages and anyone's warnings, without Lightning's remarks."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning.pytorch.utilities.warnings import PossibleUserWarning

import imunet

# Advice that does not apply here, and Lightning's own use of torch.
NOISE = "args parameter|predict returned None|LeafSpec|tensorboardX|and is not empty|dirpath has changed|Grad strides"
NOISE += "|skip_none parameter"


class _Printer(logging.Handler):
    """Prints, so that the lines pass through any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            print(record.getMessage(), file=sys.stderr, flush=True)
        elif Path(record.pathname).is_relative_to(imunet.__path__[0]):
            print(record.getMessage(), flush=True)


@contextmanager
def lightning_output(quiet: bool = False) -> Iterator[None]:
    """`quiet` leaves only the warnings."""
    loggers = [logging.getLogger(name) for name in ("lightning", "lightning.pytorch", "lightning.fabric")]
    before = [(logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers, logger.propagate = [_Printer(logging.WARNING if quiet else logging.NOTSET)], False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", category=DeprecationWarning, module="lightning")
            warnings.filterwarnings("ignore", f"(?s).*({NOISE})")
            yield
    finally:
        for logger, (handlers, propagate) in zip(loggers, before, strict=True):
            logger.handlers, logger.propagate = handlers, propagate
