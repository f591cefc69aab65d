"""Comparing two rows seed by seed."""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dbench.errors import InputError, suggest
from dbench.hashing import plain
from dbench.reporting import significance
from dbench.reporting.tables import ScoreColumn, ScoreTable, table_key
from dbench.reporting.views import Cell, TableView
from dbench.results.row import ELSEWHERE, NO_STEPS, OWN_NETWORKS, Row, prefixed
from dbench.results.wording import format_number, format_summary

# A row -> the defaults of its settings, by gin name. A record leaves out those that were added later.
Defaults = Callable[[Row], Mapping[str, Any]]


@dataclass(frozen=True)
class Difference:
    """Of one score, A minus B."""

    difference: float
    # The next three are None if either side has one seed.
    interval: tuple[float, float] | None
    p_value: float | None
    corrected_p_value: float | None
    probability_a_beats_b: float | None  # None if the score has no direction


def difference_of(a: Row, b: Row, others: Sequence[Row], column: ScoreColumn) -> Difference:
    """The test is corrected as in a table of `a`, `b` and the `others`.

    The probability is the share of all pairs of seeds that A wins, a tie counting half (Mann and Whitney, 1947).
    """
    ours, theirs = a.values[column.score], b.values[column.score]
    summaries = [row.summaries.get(column.score) for row in (a, b, *others)]
    interval = significance.interval(ours, theirs)
    above = float((1 + np.sign(np.subtract.outer(ours, theirs)).mean()) / 2)
    return Difference(
        a.summaries[column.score].mean - b.summaries[column.score].mean,
        interval,
        float(significance.p_values(summaries)[0, 1]) if interval else None,
        float(significance.corrected_p_values(summaries)[0, 1]) if interval else None,
        {None: None, True: above, False: 1 - above}[column.higher_is_better],
    )


@dataclass(frozen=True)
class Comparison:
    table: ScoreTable
    a: Row
    b: Row
    unlike: Sequence[str] = ()  # metrics that the two have in different versions or settings

    @property
    def others(self) -> list[Row]:
        return [row for row in self.table.rows if row is not self.a and row is not self.b]

    def differences(self, every_score: bool = False) -> dict[ScoreColumn, Difference]:
        columns = self.table.columns if every_score else self.table.headline_columns
        return {
            one: difference_of(self.a, self.b, self.others, one)
            for one in columns
            if one.score in self.a.values and one.score in self.b.values and one.metric not in self.unlike
        }

    def view(self, every_score: bool = False) -> TableView:
        lines = []
        for column, found in self.differences(every_score).items():
            sides = [
                Cell(format_summary(replace(row.summaries[column.score], se=None), len(row.ok)))
                for row in (self.a, self.b)
            ]
            ends = [format_number(end, sign="+") for end in found.interval or ()]
            chance = found.probability_a_beats_b
            lines.append(
                [
                    Cell(column.heading),
                    *sides,
                    Cell(format_number(found.difference, sign="+")),
                    Cell(" to ".join(ends)) if ends else Cell(),
                    *map(_p_cell, (found.p_value, found.corrected_p_value)),
                    Cell() if chance is None else Cell(f"{chance:.2f}"),
                ]
            )
        notes = [
            "The interval and p are Welch's, and need two seeds a side. The corrected p is Holm's, over all pairs of "
            f"the {len(self.others) + 2} rows that were read: a table tells two rows apart when it is below "
            f"{significance.LEVEL}. In P(A beats B), a tie counts as half a win."
        ]
        if self.unlike:
            notes.append(
                f"Left out, as they were computed differently for the two: {', '.join(self.unlike)}."
            )
        if self.a.failed or self.b.failed:
            notes.append("Failed seeds are in none of these numbers.")
        title = f"A is {self.a.label} (n = {self.a.count}), B is {self.b.label} (n = {self.b.count})"
        headings = ["score", "mean A", "mean B", "A - B", "95% interval", "p", "corrected p", "P(A beats B)"]
        return TableView(title, headings, lines, notes=notes)


def _p_cell(value: float | None) -> Cell:
    return Cell() if value is None else Cell("< 0.001" if value < 0.001 else f"{value:.3f}")


def find_comparisons(
    tables: Sequence[ScoreTable], a: str, b: str, folder_rows: dict[str, set[str]], defaults: Defaults
) -> list[Comparison]:
    """One for each table that holds both. `folder_rows` gives the configuration ids in a side that is a folder."""
    sides = [[_matching(table, side, folder_rows, defaults) for table in tables] for side in (a, b)]
    for side, found in zip((a, b), sides, strict=True):
        if not any(found):
            labels = {row.label for table in tables for row in table.rows}
            raise InputError(f"No row is called {side!r}. {suggest(side, labels)}")
    homes = [[(table, rows) for table, rows in zip(tables, found, strict=True) if rows] for found in sides]
    pairs = [(x, y) for x in homes[0] for y in homes[1] if table_key(x[0].sample) == table_key(y[0].sample)]
    # Rows that only a metric's version keeps apart can still be compared on the other metrics.
    together = {table_key(x[0].sample) for x, y in pairs if x[0] is y[0]}
    comparisons = []
    for (table, ours), (other, theirs) in pairs:
        if table is not other and table_key(table.sample) in together:
            continue
        for side, rows in ((a, ours), (b, theirs)):
            if len(rows) > 1:
                raise InputError(
                    f"{side!r} fits several rows of {table.title}: {'; '.join(row.label for row in rows)}. "
                    "Give one of these labels, or one row's folder."
                )
        if ours[0] is theirs[0]:
            raise InputError(f"{a!r} and {b!r} are the same row. Name two different rows.")
        differing = {key for key, value in table.scoring.items() if other.scoring.get(key, value) != value}
        unlike = {
            one.metric for one in table.columns if differing & {("metric", one.metric), ("score", one.score)}
        }
        comparisons.append(Comparison(table, ours[0], theirs[0], sorted(unlike)))
    if not comparisons:
        titles = ["; ".join(table.title for table, _ in home) for home in homes]
        raise InputError(
            f"{a!r} is in {titles[0]} and {b!r} is in {titles[1]}, so they are not comparable. "
            "Run both on the same dataset with the same protocol, and with as many labels."
        )
    if not (scored := [one for one in comparisons if one.differences(every_score=True)]):
        raise InputError(f"{a!r} and {b!r} have no score in common. Add some with `dbench evaluate`.")
    return scored


def _matching(
    table: ScoreTable, side: str, folder_rows: dict[str, set[str]], defaults: Defaults
) -> list[Row]:
    if side in folder_rows:
        return [row for row in table.rows if row.configuration_id in folder_rows[side]]
    name, _, inside = side.strip().removesuffix(")").partition("(")
    remarks = re.split(r",(?=[\w. ]+=)", re.sub(rf",? *({OWN_NETWORKS}|{NO_STEPS}|{ELSEWHERE})$", "", inside))
    spelt = {_folded(key): text for key, _, text in (one.partition("=") for one in remarks if one.strip())}
    return (
        [row for row in table.rows if _folded(row.label) == _folded(side)]
        or [
            row
            for row in table.rows
            if _folded(f"{row.model['name']}-{row.configuration_id[:8]}") == _folded(side)
        ]
        or [
            row
            for row in table.rows
            if _folded(row.model["name"]) == _folded(name) and _fits(row, spelt, defaults)
        ]
    )


def _fits(row: Row, spelt: Mapping[str, str], defaults: Defaults) -> bool:
    """All that is spelt out is true of the row, and covers its overrides: a bare name is never an ablation."""

    def by_any_name(settings: Mapping[str, Any]) -> dict[str, Any]:
        short = {key.rpartition(".")[2]: value for key, value in settings.items()}
        return {_folded(name): value for name, value in {**short, **settings}.items()}

    held = by_any_name(row.facts | prefixed(row.model["name"], row.model["settings"]))
    if spelt.keys() - held.keys():
        held = by_any_name(defaults(row)) | held
    return all(by_any_name({key: None}).keys() & spelt.keys() for key in row.overrides) and all(
        key in held and _means(text, plain(held[key])) for key, text in spelt.items()
    )


def _means(text: str, value: Any) -> bool:
    try:
        return plain(ast.literal_eval(text.strip())) == value
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return _folded(text) == _folded(str(value))


def _folded(text: str) -> str:
    return text.lower().replace("-", "_").replace(" ", "")
