"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any

FORMULA_STARTS = ("=", "+", "-", "@")


def csv_text(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    """A table as CSV. `None` and NaN are blank; text that would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_cell(value) for value in row] for row in (header, *rows))
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        value = " ".join(value.splitlines())  # a spreadsheet may start a new row at a line break
        return f"'{value}" if value.lstrip().startswith(FORMULA_STARTS) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
