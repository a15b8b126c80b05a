"""Progress of work on logs: a live bar on a terminal, and now and then a line anywhere else."""

import sys
import time
from typing import TYPE_CHECKING, Self, TextIO

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

QUIET_SECONDS = 5.0  # without a terminal, a stage is named only after this long with no output


class Progress:
    """Counts finished logs, and prints lines without disturbing the bar."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._bar = _make_bar(total) if sys.stdout.isatty() else None
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar:
            self._bar.stop()

    def stage(self, text: str) -> None:
        """Say what is being worked on. Any thread may call this."""
        if self._bar:
            self._bar.update(self._bar.task_ids[0], description=_printable(text, sys.stdout))
        elif time.monotonic() - self._last_line > QUIET_SECONDS:
            self.say(f"{text} ...")

    def advance(self, more: int = 0) -> None:
        """Count one log as finished. There have turned out to be `more` than at first."""
        if self._bar:
            self._bar.update(self._bar.task_ids[0], advance=1, total=self._total + more)

    def say(self, line: str, error: bool = False) -> None:
        """Print one line. Control characters in a user's names are shown, not obeyed."""
        stream = sys.stderr if error else sys.stdout
        stream.write(_printable(line, stream) + "\n")
        stream.flush()
        self._last_line = time.monotonic()


def _printable(text: str, stream: TextIO) -> str:
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _make_bar(total: int) -> "Bar":
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.BarColumn(20),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn() if total > 1 else progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(soft_wrap=True, highlight=False),
        transient=True,
        redirect_stderr=sys.stderr.isatty(),  # errors sent to a file must still reach it
    )
    bar.add_task("starting", total=total)
    return bar
