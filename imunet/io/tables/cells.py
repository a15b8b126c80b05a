"""Arrow columns to numbers."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

BLANKS = ["", " ", "-", "--", "NA", "N/A", "n/a", "na", "null", "NULL", "None", "NaN", "nan", "NAN", "#N/A", "NaT"]
NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+−]?\d+)?")
_PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}([{0}]\d{{3}})+([{1}]\d*)?$"
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def decimal_mark(cells: Iterable[str], default: str = ",") -> str:
    """The decimal mark of these cells. A mark that may group thousands, as in 1,234, counts only for want of others."""
    votes = {".": 0.0, ",": 0.0}
    for cell in cells:
        cell = cell.strip()
        last = max(cell.rfind("."), cell.rfind(","))
        if last >= 0 and NUMBER.fullmatch(cell) and cell.count(cell[last]) == 1:
            votes[cell[last]] += 1e-6 if re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell) else 1
    if max(votes.values()) < 1 and default != ",":
        return default
    return "," if votes[","] > votes["."] else "."


def is_text(column: pa.Array) -> bool:
    """Whether a column holds strings."""
    return column.type in (pa.string(), pa.large_string(), pa.string_view()) or pa.types.is_dictionary(column.type)


def numbers(column: pa.Array) -> np.ndarray:
    """A column that is not text as floats, with NaN for blanks. Times and durations come in seconds.

    The array may share the column's memory, and is then read-only.
    """
    kind = column.type
    if pa.types.is_temporal(kind) and hasattr(kind, "unit"):
        return numbers(column.view(pa.int64() if kind.bit_width == 64 else pa.int32())) / _TICKS_PER_SECOND[kind.unit]
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        return numbers(column.cast(pa.float64()))
    if len(column) == 0:
        return np.empty(0)
    if kind in (pa.float32(), pa.float64(), pa.int64()) and not column.null_count:
        values = np.from_dlpack(column)
        return values.astype(np.float64) if kind == pa.int64() else values
    # Unlike the column's own to_numpy, these do not import pandas, which takes longer than reading a log.
    return pa.RecordBatch.from_arrays([column], ["values"]).to_tensor(null_to_nan=True).to_numpy()[:, 0]


def parse_numbers(column: pa.Array, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """Text as floats, NaN where it is no number, and the rows that are neither numbers nor blank."""
    import pyarrow.compute as pc

    text = pc.replace_substring(pc.utf8_trim_whitespace(pc.utf8_normalize(column.cast(pa.string()), "NFKC")), "−", "-")
    separators = ("," if decimal == "." else ".") + " '"
    grouped = pc.match_substring_regex(text, _GROUPED.format(separators, decimal))
    text = pc.if_else(grouped, pc.replace_substring_regex(text, f"[{separators}]", ""), text)
    text = pc.replace_substring(text, ",", ".")
    readable = pc.match_substring_regex(text, _PLAIN_NUMBER)
    values = numbers(pc.if_else(readable, text, None).cast(pa.float64()))
    unreadable = pc.invert(pc.or_(readable, pc.is_in(text, pa.array(BLANKS))))
    return values, numbers(pc.indices_nonzero(unreadable)).astype(np.intp)
