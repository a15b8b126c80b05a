"""What an experiment shows: printed at once, and saved as CSV files, one Markdown page and one HTML page."""

import math
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from imunet.compare.plots import Scores, confusion_plot, score_plot
from imunet.compare.standings import Spread
from imunet.io.atomic import atomic_path
from imunet.io.spreadsheet import csv_text
from imunet.scoring.metrics import Estimate

Cell = str | int | float | Estimate | Spread | None

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>imunet compare</title><style>
body{font:15px system-ui;max-width:70em;margin:2em auto;padding:0 1em}
table{border-collapse:collapse;display:block;overflow-x:auto;font-size:14px}td{white-space:nowrap}
td,th{padding:.3em .5em;border-bottom:1px solid #ddd;text-align:right}td:first-child,th:first-child{text-align:left}
.verdict{font-size:1.2em}
</style>"""


class Report:
    """One experiment's results, in `folder`. Each `name` becomes a file's name, so it comes from code, not users."""

    def __init__(self, folder: Path, title: str) -> None:
        self.folder = folder
        self._console = Console(highlight=False)
        if not self._console.is_terminal:
            self._console.width = 200
        self._markdown: list[str] = []
        self._html: list[str] = []
        self._heading(title, 1)

    def progress(self, text: str) -> None:
        """Say what is running, without saving it."""
        print(text, file=sys.stderr, flush=True)

    def open_with(self, sentences: Sequence[str], figure: go.Figure) -> None:
        """Put the outcome straight under the title of the saved pages."""
        self._console.print(Text("\n".join(["", *sentences, ""]), "bold"), soft_wrap=True)
        self._markdown[1:1] = map(_markdown, sentences)
        self._html[1:1] = [*(f'<p class="verdict">{escape(text)}</p>' for text in sentences), _drawn(figure)]

    def note(self, text: str) -> None:
        self._console.print(Text(text), soft_wrap=True)
        self._add(_markdown(text), f"<p>{escape(text)}</p>")

    def table(
        self, name: str, title: str, header: Sequence[str], rows: Iterable[Sequence[Cell]], shares: Collection[str] = ()
    ) -> None:
        """Show a table, with the columns in `shares` as percentages, and write it unrounded to `name`.csv."""
        rows = list(rows)
        self._write(f"{name}.csv", _csv(header, rows))
        texts = [[cell_text(cell, column in shares) for column, cell in zip(header, row, strict=True)] for row in rows]
        self._heading(title, 2)
        columns = [
            Column(Text(text), justify="right" if i else "left", overflow="fold") for i, text in enumerate(header)
        ]
        printed = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
        for row in texts:
            printed.add_row(*map(Text, row))
        self._console.print(printed)
        lines = [f"| {' | '.join(map(_markdown, row))} |" for row in (header, ["---"] * len(header), *texts)]
        cells = [_html_row(header, "th"), *(_html_row(row, "td") for row in texts)]
        self._add("\n".join(lines), f"<table>{''.join(cells)}</table>")

    def scores(self, name: str, title: str, scores: Scores, units: Collection[str] = ()) -> None:
        """A table and a plot of each model's figures. All are shares, except the figures named in `units`."""
        figures = list(dict.fromkeys(figure for row in scores.values() for figure in row))
        shares = [figure for figure in figures if figure not in units]
        rows = [[model, *(row.get(figure) for figure in figures)] for model, row in scores.items()]
        self.table(name, title, ["model", *figures], rows, shares)
        self.plot(score_plot(scores, shares))

    def confusion(self, name: str, title: str, matrix: np.ndarray, names: Sequence[str]) -> None:
        """A table and a plot of counts (true, predicted). The matrix may lack the last rows."""
        rows = [[true, *counts] for true, counts in zip(names, matrix.astype(np.int64).tolist(), strict=False)]
        self.table(name, title, ["true, by predicted", *names], rows)
        self.plot(confusion_plot(matrix, names))

    def plot(self, figure: go.Figure, title: str = "") -> None:
        """Add a figure from `imunet.compare.plots` to the HTML page, which loads nothing."""
        self._html.append((f"<h2>{escape(title)}</h2>" if title else "") + _drawn(figure))

    def save(self) -> None:
        self._write("report.md", "\n\n".join(self._markdown) + "\n")
        self._write("report.html", "\n".join([_HEAD, f"<script>{get_plotlyjs()}</script>", *self._html]))

    def _heading(self, title: str, level: int) -> None:
        self._console.print(Text(f"\n{title}", "bold"), soft_wrap=True)
        self._add(f"{'#' * level} {_markdown(title)}", f"<h{level}>{escape(title)}</h{level}>")

    def _add(self, markdown: str, html: str) -> None:
        self._markdown.append(markdown)
        self._html.append(html)

    def _write(self, name: str, text: str) -> None:
        with atomic_path(self.folder / name) as temporary:
            temporary.write_bytes(text.encode(errors="replace"))


def _drawn(figure: go.Figure) -> str:
    figure.update_layout(template="plotly_white", margin_t=40)
    settings = {"displaylogo": False, "showSendToCloud": False}
    return figure.to_html(settings, full_html=False, include_plotlyjs=False, default_height=figure.layout.height or 450)


def cell_text(cell: Cell, share: bool) -> str:
    """A figure as the tables show it. A `share` is a percentage."""
    if isinstance(cell, Spread):
        mean, deviation = (cell_text(number, share) for number in cell)
        return f"{mean} ± {deviation.rstrip('%')}" if mean and deviation else mean
    if isinstance(cell, Estimate):
        value, low, high = (cell_text(number, share) for number in cell)
        return f"{value} ({low.rstrip('%')} to {high.rstrip('%')})" if value and low else value
    if isinstance(cell, float):
        return (
            ""
            if math.isnan(cell)
            else f"{cell:.2%}"
            if share
            else f"{cell:.2f}"
            if abs(cell) >= 0.1 or not cell
            else f"{cell:.2g}"
        )
    return "" if cell is None else str(cell)


def _csv(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """A column of estimates becomes three, and one of spreads two."""
    columns: list[Sequence[Any]] = []
    for name, *cells in zip(header, *rows, strict=True):
        if any(isinstance(cell, Estimate) for cell in cells):
            triples = [cell if isinstance(cell, Estimate) else (cell, None, None) for cell in cells]
            columns += zip((name, f"{name} low", f"{name} high"), *triples, strict=True)
        elif spreads := [cell for cell in cells if isinstance(cell, Spread)]:
            columns += zip((name, f"{name} sd"), *spreads, strict=True)
        else:
            columns.append((name, *cells))
    names, *lines = zip(*columns, strict=True)
    return csv_text(names, lines)


def _markdown(text: str) -> str:
    """An underscore inside a word is no markup, and stays readable."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _html_row(cells: Sequence[str], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
