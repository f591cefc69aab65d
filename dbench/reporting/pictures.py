"""A leaderboard's own pictures: boxplots, with every seed as a dot, and score against cost.

Boxplots are laid out here, for the site to draw as SVG at any width and for Pillow to draw as PNG. Matplotlib takes
seconds for each table, which would be most of a build. It is imported only for the one picture of costs.
"""

import functools
import io
import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dbench.reporting.spans import Span
from dbench.reporting.tables import REFERENCE_LABELS, ScoreColumn, ScoreTable, reference_scores
from dbench.results.wording import labelled, printable, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_ACROSS = 3
_MOST_PANELS = 24
_DOT, _BOX, _EDGE, _INK, _GRID = "#1f5fa8", "#e3ebf5", "#8a99ab", "#333333", "#e4e4e4"
_REFERENCE_COLOURS = {"exact": "#2a8a4a", "random": "#c2570c"}
_LINE, _PANEL_WIDTH, _GAP, _FONT_SIZE, _DIGIT_WIDTH = 26, 250, 28, 14, 10  # in pixels
_STYLE = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}


@dataclass(frozen=True)
class Strip:
    """One row's seeds. Here and in a Panel, a place is a share of the axis, from 0 to 1."""

    dots: list[tuple[float, float]]  # the place, and a share of the strip's height
    quartiles: list[float]  # empty for fewer than two seeds


@dataclass(frozen=True)
class Panel:
    heading: str
    ticks: list[tuple[float, str]]
    strips: list[Strip]
    references: dict[str, float]


@dataclass(frozen=True)
class Boxplots:
    title: str
    labels: list[str]  # one for each strip
    panels: list[Panel]

    @property
    def references(self) -> dict[str, str]:
        return {kind: REFERENCE_LABELS[kind] for panel in self.panels for kind in panel.references}


def table_boxplots(table: ScoreTable) -> Boxplots:
    references, panels = reference_scores(table), []
    for column in list(dict.fromkeys([*table.first_columns, *table.headline_columns]))[:_MOST_PANELS]:
        values = [row.values.get(column.score, []) for row in table.rows]
        own = {kind: one[column.score] for kind, one in references.items() if column.score in one}
        panels.append(_panel(column.heading, column, values, own, list(own.values())))
    return Boxplots(_title(table.title, table), [_within(row.label, 48) for row in table.rows], panels)


def span_boxplots(span: Span) -> Boxplots:
    """Columns of one metric share an axis."""
    columns = span.columns()[:_MOST_PANELS]
    values = [
        [
            line.rows[one.place][1].values.get(one.column.score, []) if one.place in line.rows else []
            for line in span.lines
        ]
        for one in columns
    ]
    shown: dict[str, list[float]] = defaultdict(list)
    for one, own in zip(columns, values, strict=True):
        shown[one.column.metric] += [value for seeds in own for value in seeds]
    panels = [
        _panel(
            f"{span.conditions[one.place].heading}: {one.heading}",
            one.column,
            own,
            {},
            shown[one.column.metric] or [0],
        )
        for one, own in zip(columns, values, strict=True)
    ]
    return Boxplots(
        _title(span.title, span.tables[0]), [_within(line.label, 48) for line in span.lines], panels
    )


def _title(title: str, table: ScoreTable) -> str:
    return _within(title, 70) + (": smoke runs, the scores are meaningless" if table.smoke else "")


def _panel(
    heading: str,
    column: ScoreColumn,
    values: Sequence[Sequence[float]],
    references: Mapping[str, float],
    in_view: Sequence[float],
) -> Panel:
    shown = [*in_view, *(value for seeds in values for value in seeds)]
    # Errors often span decades, and a linear axis would flatten the good rows into one line.
    is_log = column.higher_is_better is False and min(shown) > 0 and max(shown) > 100 * min(shown)
    scale = math.log10 if is_log else float
    low, high = scale(min(shown)), scale(max(shown))
    margin = max(0.05 * (high - low), 0.001 * abs(high), 1e-12) if low or high else 0.5
    low, high = low - margin, high + margin

    def place(value: float) -> float:
        return (scale(value) - low) / (high - low)

    unit = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = max(next(unit * one for one in (1, 2, 5, 10) if unit * one * 6 >= high - low), is_log)
    ticks = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    texts = [f"{10.0**one if is_log else one:g}" for one in ticks]
    # Long numbers would run into each other.
    every = math.ceil(_DIGIT_WIDTH * max(map(len, texts), default=1) * (high - low) / step / _PANEL_WIDTH)
    strips = [
        Strip(
            # Spread in the order of the seeds, so that equal values stay visible and the picture never changes.
            [(place(value), 0.2 + 0.6 * index / (len(seeds) + 1)) for index, value in enumerate(seeds, 1)],
            [place(one) for one in np.percentile(seeds, (25, 50, 75))] if len(seeds) > 1 else [],
        )
        for seeds in values
    ]
    return Panel(
        _within(heading, 52),
        [((one - low) / (high - low), text) for one, text in zip(ticks, texts, strict=True)][::every],
        strips,
        {kind: place(value) for kind, value in references.items()},
    )


def boxplots_png(plots: Boxplots) -> bytes:
    down = math.ceil(len(plots.panels) / _MOST_ACROSS)
    across = math.ceil(len(plots.panels) / down)
    left = max(_lettering(label).width for label in plots.labels) + _GAP
    height = _LINE * (len(plots.labels) + 3)
    width = max(left + across * (_PANEL_WIDTH + _GAP), 760)
    picture = Image.new("RGB", (width, down * height + 2 * _LINE + _GAP // 2), "white")
    _write(picture, plots.title, width / 2, _LINE * 0.7)
    for index, panel in enumerate(plots.panels):
        top = index // across * height + 2.5 * _LINE
        _draw_panel(picture, panel, left + index % across * (_PANEL_WIDTH + _GAP), top)
        for line, label in enumerate(plots.labels if index % across == 0 else ()):
            _write(picture, label, left - _GAP / 3, top + (line + 0.5) * _LINE, share=1)
    keys = {"● one seed": _DOT, "| median, within the quartiles": _INK}
    keys |= {f"| {label}": _REFERENCE_COLOURS[kind] for kind, label in plots.references.items()}
    x = (width - sum(_lettering(key).width + _GAP for key in keys) + _GAP) / 2
    for key, colour in keys.items():
        _write(picture, key, x, picture.height - _LINE * 0.8, colour, share=0)
        x += _lettering(key).width + _GAP
    # A palette takes a third of the room, and these files are committed.
    picture.quantize(method=Image.Quantize.FASTOCTREE).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def _draw_panel(picture: Image.Image, panel: Panel, left: float, top: float) -> None:
    pen, bottom = ImageDraw.Draw(picture), top + _LINE * len(panel.strips)

    def upright(place: float, upper: float, lower: float, colour: str, width: int = 1) -> None:
        pen.line([(x := left + place * _PANEL_WIDTH, upper), (x, lower)], colour, width)

    heading = _lettering(panel.heading).copy()
    heading.thumbnail((_PANEL_WIDTH + _GAP // 2, _LINE))
    picture.paste(
        _INK, (round(left + (_PANEL_WIDTH - heading.width) / 2), round(top - heading.height)), heading
    )
    for place, text in panel.ticks:
        upright(place, top, bottom, _GRID)
        _write(picture, text, left + place * _PANEL_WIDTH, bottom + _LINE / 2)
    for kind, place in panel.references.items():
        upright(place, top, bottom, _REFERENCE_COLOURS[kind], 2)
    pen.line([(left, bottom), (left + _PANEL_WIDTH, bottom)], _INK)
    for line, strip in enumerate(panel.strips):
        y = top + line * _LINE
        pen.line([(left, y + _LINE / 2), (left + _PANEL_WIDTH, y + _LINE / 2)], _GRID)
        if strip.quartiles:
            low, _, high = (left + one * _PANEL_WIDTH for one in strip.quartiles)
            pen.rectangle((low, y + 4, high, y + _LINE - 4), _BOX, _EDGE)
            upright(strip.quartiles[1], y + 4, y + _LINE - 4, _INK, 2)
        for place, share in strip.dots:
            picture.paste(
                _DOT, (round(left + place * _PANEL_WIDTH) - 3, round(y + share * _LINE) - 3), _dot()
            )


def _write(
    picture: Image.Image, text: str, x: float, y: float, colour: str = _INK, share: float = 0.5
) -> None:
    """That `share` of the text lies to the left of x, and its middle at y."""
    mask = _lettering(text)
    picture.paste(colour, (round(x - share * mask.width), round(y - mask.height / 2)), mask)


@functools.lru_cache(maxsize=1024)
def _lettering(text: str) -> Image.Image:
    mask = Image.new("L", (math.ceil(_font().getlength(text)) + 2, _LINE))
    ImageDraw.Draw(mask).text((1, _LINE / 2), text, 255, _font(), "lm")
    return mask


@functools.cache
def _font() -> ImageFont.FreeTypeFont:
    """Matplotlib's, as Pillow's own has no arrows or Greek."""
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), _FONT_SIZE)


@functools.cache
def _dot() -> Image.Image:
    large = Image.new("L", (48, 48))
    ImageDraw.Draw(large).ellipse((2, 2, 45, 45), 255)
    return large.reduce(8)


def cost_png(tables: Sequence[ScoreTable]) -> bytes:
    import matplotlib.style

    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        cost_figure(tables).savefig(stream := io.BytesIO(), format="png", metadata={"Software": None})
    return stream.getvalue()


def cost_figure(tables: Sequence[ScoreTable]) -> "Figure":
    """A panel for each dataset and main score. A colour stands for one kind of table in all of them."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.ticker import LogLocator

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


def _draw_costs(axes: "Axes", table: ScoreTable, colour: str) -> None:
    """Mean ± SE of each row. Only the first is named, and no ceiling, as more names would collide."""
    score = table.headline_columns[0].score
    timed = [(row, row.training_seconds) for row in table.rows if score in row.summaries]
    for place, (row, seconds) in enumerate((row, seconds) for row, seconds in timed if seconds):
        summary = row.summaries[score]
        axes.errorbar(seconds, summary.mean, summary.se, fmt="o", color=colour, markersize=4, linewidth=1)
        if place == 0 and not table.is_ceiling(row):
            top = (seconds, summary.mean + (summary.se or 0))
            name = _within(row.model["name"], 20)
            axes.annotate(name, top, (0, 4), textcoords="offset points", ha="center", color=colour)


def _within(text: str, length: int) -> str:
    return shortened(printable(text), length)
