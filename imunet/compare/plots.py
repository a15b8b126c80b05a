"""Plotly figures. Plotly reads tags in its labels, so every name from a user passes through `plain`."""

from collections.abc import Mapping, Sequence
from html import escape

import numpy as np
import plotly.graph_objects as go
from plotly.colors import DEFAULT_PLOTLY_COLORS as COLOURS
from plotly.subplots import make_subplots

from imunet.compare.standings import LOWER_IS_BETTER, Standings
from imunet.scoring.figures import WITH_UNITS
from imunet.scoring.metrics import Estimate, ratio

Scores = Mapping[str, Mapping[str, Estimate]]  # by model, then by figure
Line = tuple[np.ndarray, np.ndarray]  # x, y
ROW_PIXELS, GAP_PIXELS = 32, 80


def plain(name: str) -> str:
    return escape(name, quote=False)


def ranking_plot(standings: Standings, figures: Sequence[str]) -> go.Figure:
    """For each figure, the models from best to worst: the mean with its interval, and a mark for each seed."""
    rankings, summaries = {figure: standings.ranking(figure) for figure in figures}, standings.summaries()
    heights = [ROW_PIXELS * len(models) for models in rankings.values()]
    height = sum(heights) + GAP_PIXELS * (len(figures) - 1)
    titles = [f"{figure}: {'lower' if figure in LOWER_IS_BETTER else 'higher'} is better" for figure in figures]
    spacing = GAP_PIXELS / height if len(figures) > 1 else 0
    plot = make_subplots(len(figures), row_heights=heights, vertical_spacing=spacing, subplot_titles=titles)
    for row, (figure, models) in enumerate(rankings.items(), 1):
        value, low, high = np.array([summaries[model][figure] for model in models]).T
        plot.add_scatter(
            x=value,
            y=[plain(model) for model in models],
            error_x={"array": high - value, "arrayminus": value - low, "color": "#999", "thickness": 1},
            marker={"size": 12, "color": [COLOURS[1]] + [COLOURS[0]] * (len(models) - 1)},
            mode="markers",
            name="mean, with its 95% interval over recordings",
            showlegend=row == 1,
            row=row,
            col=1,
        )
        seeded = [model for model in models if standings.runs(model) > 1]
        plot.add_scatter(
            x=[one for model in seeded for one in standings.by_seed(model, figure)],
            y=[plain(model) for model in seeded for _ in range(standings.runs(model))],
            marker={"symbol": "line-ns-open", "size": 16, "color": "black"},
            mode="markers",
            name="one seed",
            showlegend=row == 1,
            row=row,
            col=1,
        )
        plot.update_xaxes(tickformat="" if figure in WITH_UNITS else ".1%", row=row)
        plot.update_yaxes(type="category", range=[len(models) - 0.5, -0.5], row=row)
    legend = {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"}
    return plot.update_layout(height=height + 120, legend=legend)


def score_plot(scores: Scores, figures: Sequence[str]) -> go.Figure:
    """Each model's `figures` as dots with their intervals."""
    plot = go.Figure(layout={"scattermode": "group", "yaxis_tickformat": ".0%", "xaxis_type": "category"})
    for figure in figures:
        value, low, high = np.array([row.get(figure, Estimate(np.nan)) for row in scores.values()]).T
        bars = {"array": high - value, "arrayminus": value - low}
        plot.add_scatter(x=[plain(name) for name in scores], y=value, error_y=bars, mode="markers", name=plain(figure))
    return plot.update_layout(showlegend=True)


def confusion_plot(matrix: np.ndarray, names: Sequence[str]) -> go.Figure:
    """Each true class's row as shares. The matrix may lack the last rows."""
    labels = [plain(name) for name in names]
    shares = np.nan_to_num(ratio(matrix, matrix.sum(1, keepdims=True)))
    cells = go.Heatmap(z=shares, x=labels, y=labels[: len(matrix)], colorscale="Blues", texttemplate="%{z:.0%}")
    axes = {
        "xaxis": {"title": "predicted", "type": "category"},
        "yaxis": {"title": "true", "type": "category", "autorange": "reversed"},
    }
    return go.Figure(cells, axes)


def line_plot(panels: Mapping[str, Mapping[str, Line]], x_title: str = "seconds") -> go.Figure:
    """Titled panels of named lines, above each other."""
    plot = make_subplots(len(panels), shared_xaxes=True, subplot_titles=[plain(title) for title in panels])
    colours: dict[str, str] = {}
    for row, lines in enumerate(panels.values(), 1):
        for name, (x, y) in lines.items():
            legend = {"name": plain(name), "legendgroup": plain(name), "showlegend": name not in colours}
            line = {"width": 1, "color": colours.setdefault(name, COLOURS[len(colours) % len(COLOURS)])}
            plot.add_scatter(x=x, y=y, mode="lines", line=line, row=row, col=1, **legend)
    return plot.update_xaxes(title=x_title, row=len(panels)).update_layout(height=150 + 220 * len(panels))
