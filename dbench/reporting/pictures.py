"""A leaderboard's own pictures: a table's boxplots, with every seed as a dot, and score against cost."""

import io
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator
from PIL import Image

from dbench.reporting.tables import REFERENCE_LABELS, ScoreColumn, ScoreTable, reference_scores
from dbench.results.wording import labelled, printable, shortened

_MOST_ACROSS = 4
_MOST_PANELS = 24
_DOT, _BOX, _INK = "#1f5fa8", "#e3ebf5", "#333333"
_REFERENCE_LINES: dict[str, tuple[str, Literal["--", ":"]]] = {
    "exact": ("#2a8a4a", "--"),
    "random": ("#c2570c", ":"),
}
_STYLE = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}


def png(draw: Callable[[], Figure]) -> bytes:
    """A palette PNG, a third of the size, as these files are committed."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = FigureCanvasAgg(draw())
        canvas.draw()
    picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    stream = io.BytesIO()
    picture.quantize(48, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        stream, "PNG", optimize=True
    )
    return stream.getvalue()


def boxplot_figure(table: ScoreTable) -> Figure:
    columns = table.headline_columns[:_MOST_PANELS]
    down = math.ceil(len(columns) / _MOST_ACROSS)
    across = math.ceil(len(columns) / down)
    labels = [f"{_within(row.label, 48)}, n = {row.count}" for row in table.rows]
    width = max(7, 2.5 * across + 0.07 * max(map(len, labels)))
    height = 0.7 + down * (0.75 + 0.26 * len(labels))
    figure = Figure(figsize=(width, height), dpi=min(100, 8000 / height), layout="constrained")
    warning = ": smoke runs, the scores are meaningless" if table.smoke else ""
    figure.suptitle(_within(table.title, 70) + warning, fontweight="bold")
    references = reference_scores(table)
    for index, column in enumerate(columns):
        axes = figure.add_subplot(down, across, index + 1)
        _draw_panel(
            axes,
            table,
            column,
            {kind: one[column.score] for kind, one in references.items() if column.score in one},
        )
        axes.set_yticks(range(len(labels)), labels if index % across == 0 else [""] * len(labels))
        axes.set_ylim(len(labels) - 0.4, -0.6)
    keys = [Line2D([], [], color=_DOT, marker="o", markersize=4, linestyle="", label="one seed")]
    keys.append(
        Line2D(
            [], [], color=_INK, marker="|", markersize=9, linestyle="", label="median, within the quartiles"
        )
    )
    for kind in references:
        colour, dashes = _REFERENCE_LINES[kind]
        keys.append(Line2D([], [], color=colour, linestyle=dashes, label=REFERENCE_LABELS[kind]))
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    return figure


def _draw_panel(axes: Axes, table: ScoreTable, column: ScoreColumn, references: dict[str, float]) -> None:
    for position, row in enumerate(table.rows):
        values = row.values.get(column.score, [])
        if len(values) > 1:
            axes.boxplot(
                values,
                positions=[position],
                widths=0.66,
                orientation="horizontal",
                showfliers=False,
                showcaps=False,
                manage_ticks=False,
                patch_artist=True,
                boxprops={"facecolor": _BOX, "edgecolor": "#8a99ab"},
                whiskerprops={"color": "#8a99ab"},
                medianprops={"color": _INK, "linewidth": 1.4},
            )
        # Spread in the order of the seeds, so that equal values stay visible and the picture never changes.
        offsets = np.linspace(-0.26, 0.26, len(values) + 2)[1:-1]
        axes.scatter(values, position + offsets, s=11, color=_DOT, linewidths=0, zorder=3)
    for kind, value in references.items():
        colour, dashes = _REFERENCE_LINES[kind]
        axes.axvline(value, color=colour, linestyle=dashes, linewidth=1.1)
    shown = [
        *references.values(),
        *(value for row in table.rows for value in row.values.get(column.score, [])),
    ]
    # Errors often span decades, and a linear axis would flatten the good rows into one line.
    if column.higher_is_better is False and min(shown) > 0 and max(shown) > 100 * min(shown):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    else:
        axes.locator_params(axis="x", nbins=4)
        axes.ticklabel_format(axis="x", useOffset=False)
    axes.set_title(_within(column.heading, 36), fontsize=9)
    axes.tick_params(axis="y", length=0)
    axes.grid(color="#ececec")
    axes.set_axisbelow(True)


def cost_figure(tables: Sequence[ScoreTable]) -> Figure:
    """A panel for each dataset and main score. A colour stands for one kind of table in all of them."""
    panels: dict[str, list[ScoreTable]] = defaultdict(list)
    for table in tables:
        panels[f"{_within(table.dataset, 24)}: {_within(table.headline_columns[0].heading, 24)}"].append(
            table
        )
    titles = list(panels)[:_MOST_PANELS]
    kinds = sorted({_kind(table) for title in titles for table in panels[title]})
    colours = {kind: f"C{index}" for index, kind in enumerate(kinds)}
    down = math.ceil(len(titles) / _MOST_ACROSS)
    across = math.ceil(len(titles) / down)
    figure = Figure(figsize=(max(7, 3 * across), 0.8 + 2.4 * down), layout="constrained")
    for index, title in enumerate(titles):
        axes = figure.add_subplot(down, across, index + 1, xscale="log")
        for table in panels[title]:
            _draw_costs(axes, table, colours[_kind(table)])
        low, high = axes.dataLim.intervalx
        axes.set_xlim(low / 3, high * 3)
        axes.margins(y=0.2)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 30 * low else (1,)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.set_title(title, fontsize=9)
        axes.grid(color="#ececec")
    figure.supxlabel("seconds of training for one seed", fontsize=9)
    keys = [Line2D([], [], color=one, marker="o", linestyle="", label=kind) for kind, one in colours.items()]
    figure.legend(handles=keys, loc="outside upper center", ncols=min(len(keys), across + 1), frameon=False)
    return figure


def _kind(table: ScoreTable) -> str:
    return _within(labelled(table.protocol, table.remarks), 40)


def _draw_costs(axes: Axes, table: ScoreTable, colour: str) -> None:
    """Mean ± SE of each row. Only the first is named, as more names would collide."""
    score = table.headline_columns[0].score
    timed = [(row, row.training_seconds) for row in table.rows if score in row.summaries]
    for place, (row, seconds) in enumerate((row, seconds) for row, seconds in timed if seconds):
        summary = row.summaries[score]
        axes.errorbar(seconds, summary.mean, summary.se, fmt="o", color=colour, markersize=4, linewidth=1)
        if place == 0:
            top = (seconds, summary.mean + (summary.se or 0))
            name = _within(row.model["name"], 20)
            axes.annotate(name, top, (0, 4), textcoords="offset points", ha="center", color=colour)


def _within(text: str, length: int) -> str:
    return shortened(printable(text), length)
