"""Scores against a setting, from records alone (Figures 25 to 28 of Cha and Thiyagalingam, 2023)."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dbench.figures._drawing import line_style, panels, use_log_scale_if_wide, user_text
from dbench.metrics.contract import NotApplicable
from dbench.reporting.tables import ScoreTable
from dbench.results.row import Row
from dbench.results.wording import differing_keys, file_name_part, labelled


def compare(table: ScoreTable) -> dict[str, tuple[str, Figure]]:
    """One figure for each model and setting."""
    models = defaultdict(list)
    for row in sorted(table.rows, key=lambda row: row.label):  # so that a line's colour is not its rank
        if row.values:
            models[row.model["name"]].append(row)
    figures = {}
    for model, rows in models.items():
        for setting in differing_keys([row.facts for row in rows]):
            if lines := _lines(rows, setting):
                title = f"{user_text(model)}: each seed, and the mean ± SE"
                tag = f"{file_name_part(model)}-{file_name_part(setting)}"
                figures[tag] = (title, _draw(table, setting, lines))
    if not figures:
        raise NotApplicable("no two scored rows of a model differ in just one setting")
    return figures


def _lines(rows: Sequence[Row], setting: str) -> list[list[Row]]:
    """Rows are joined only if they differ in nothing else."""
    groups = defaultdict(list)
    for row in rows:
        if setting in row.facts:
            groups[repr(sorted(item for item in row.facts.items() if item[0] != setting))].append(row)
    return [group for group in groups.values() if len(group) > 1]


def _draw(table: ScoreTable, setting: str, lines: list[list[Row]]) -> Figure:
    rows = [row for line in lines for row in line]
    columns = [one for one in table.columns if any(one.score in row.values for row in rows)]
    columns = [one for one in columns if one.headline] or columns
    values = [row.facts[setting] for row in rows]
    numeric = all(map(_is_number, values))
    in_order = sorted(values, key=lambda value: (1, value) if _is_number(value) else (0, str(value)))
    categories = list(dict.fromkeys(map(str, in_order)))

    def place(row: Row) -> float:
        return row.facts[setting] if numeric else categories.index(str(row.facts[setting]))

    figure, grid = panels(len(columns), extra_height=0.2 * len(lines) if len(lines) > 1 else 0)
    for axes, column in zip(grid, columns, strict=True):
        for index, line in enumerate(lines):
            scored = sorted((row for row in line if column.score in row.values), key=place)
            _draw_line(axes, [(place(row), row) for row in scored], column.score, index, numeric)
        axes.set(xlabel=user_text(setting), ylabel=user_text(column.heading))
        if numeric:
            use_log_scale_if_wide(axes.xaxis, values)
        else:
            axes.set_xticks(range(len(categories)), map(user_text, categories), rotation=30, ha="right")
            axes.set_xlim(-0.5, len(categories) - 0.5)
    if len(lines) > 1:
        others = [key for key in differing_keys([line[0].facts for line in lines]) if key != setting]
        labels = [
            labelled(line[0].model["name"], [f"{key}={line[0].facts.get(key)}" for key in others])
            for line in lines
        ]
        handles = [Line2D([], [], **line_style(index)) for index in range(len(lines))]
        figure.legend(handles, labels, loc="outside lower center")
    if failed := sum(len(row.failed) for row in table.rows if row.model["name"] == rows[0].model["name"]):
        figure.suptitle(f"Failed seeds of this model, not shown: {failed}", size="medium")
    return figure


def _draw_line(axes: Axes, points: Sequence[tuple[float, Row]], score: str, index: int, joined: bool) -> None:
    style = line_style(index)
    if not joined:
        style["linestyle"] = "none"
    summaries = [row.summaries[score] for _, row in points]
    for x, row in points:
        axes.scatter(
            [x] * len(row.values[score]), row.values[score], 8, style["color"], alpha=0.35, linewidths=0
        )
    means, errors = [one.mean for one in summaries], [one.se or 0 for one in summaries]
    axes.errorbar([x for x, _ in points], means, errors, **style)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
