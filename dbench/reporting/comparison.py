"""Comparing two rows seed by seed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from dbench.errors import InputError, suggest
from dbench.reporting.tables import ScoreColumn, ScoreTable
from dbench.reporting.text import format_number, format_summary
from dbench.reporting.views import Cell, TableView
from dbench.results.row import Row, summarise

RESAMPLES = 10_000
_FEW_SEEDS = 10


@dataclass(frozen=True)
class Difference:
    """Of one score, A minus B."""

    difference: float
    interval: tuple[float, float] | None  # None if either side has one seed
    probability_a_beats_b: float | None  # None if the score has no direction


def difference_of(a: Sequence[float], b: Sequence[float], higher_is_better: bool | None) -> Difference:
    """The difference of means with a 95% percentile bootstrap interval (Efron, 1979), and P(a beats b).

    Each side is resampled on its own, as seed 3 of one model has nothing to do with seed 3 of another. The
    probability is the share of all pairs of seeds that A wins, a tie counting half (Mann and Whitney, 1947).
    """
    interval = None
    if min(len(a), len(b)) > 1:
        # Drawn in an order of their own, so that swapping the sides only mirrors the interval.
        sides, sign = sorted([sorted(a), sorted(b)]), 1 if sorted(a) <= sorted(b) else -1
        low, high = stats.bootstrap(
            sides,
            lambda first, second, axis: sign * (first.mean(axis) - second.mean(axis)),
            n_resamples=RESAMPLES,
            method="percentile",
            random_state=np.random.default_rng(0),
        ).confidence_interval
        interval = (float(low), float(high))
    above = float((1 + np.sign(np.subtract.outer(a, b)).mean()) / 2)
    probability = None if higher_is_better is None else above if higher_is_better else 1 - above
    return Difference(summarise(a).mean - summarise(b).mean, interval, probability)


@dataclass(frozen=True)
class Comparison:
    table: ScoreTable
    a: Row
    b: Row

    def differences(self, every_score: bool = False) -> dict[ScoreColumn, Difference]:
        columns = self.table.columns if every_score else self.table.headline_columns
        return {
            one: difference_of(self.a.values[one.score], self.b.values[one.score], one.higher_is_better)
            for one in columns
            if one.score in self.a.values and one.score in self.b.values
        }

    def view(self, every_score: bool = False) -> TableView:
        lines = []
        for column, found in self.differences(every_score).items():
            sides = [
                Cell(format_summary(replace(row.summaries[column.score], se=None), len(row.ok)))
                for row in (self.a, self.b)
            ]
            ends = [format_number(end, "+") for end in found.interval or ()]
            chance = found.probability_a_beats_b
            lines.append(
                [
                    Cell(column.heading),
                    *sides,
                    Cell(format_number(found.difference, "+")),
                    Cell(" to ".join(ends)) if ends else Cell(),
                    Cell() if chance is None else Cell(f"{chance:.2f}"),
                ]
            )
        notes = [
            f"The interval is from {RESAMPLES:,} bootstrap resamples of the seeds. A tie counts as half a win."
        ]
        if min(len(self.a.ok), len(self.b.ok)) < _FEW_SEEDS:
            notes.append(
                f"With fewer than {_FEW_SEEDS} seeds a side it is too narrow, and one seed gives none."
            )
        if self.a.failed or self.b.failed:
            notes.append("Failed seeds are in none of these numbers.")
        title = f"A is {self.a.label} (n = {self.a.count}), B is {self.b.label} (n = {self.b.count})"
        return TableView(
            title, ["score", "mean A", "mean B", "A - B", "95% interval", "P(A beats B)"], lines, notes=notes
        )


def find_comparisons(
    tables: Sequence[ScoreTable], a: str, b: str, folder_rows: dict[str, set[str]]
) -> list[Comparison]:
    """One for each table that holds both. `folder_rows` gives the configuration ids in a side that is a folder."""
    sides = [[_matching(table, side, folder_rows) for table in tables] for side in (a, b)]
    for side, found in zip((a, b), sides, strict=True):
        if not any(found):
            labels = {row.label for table in tables for row in table.rows}
            raise InputError(f"No row is called {side!r}. {suggest(side, labels)}")
    comparisons = []
    for table, *found in zip(tables, *sides, strict=True):
        if not all(found):
            continue
        for side, rows in zip((a, b), found, strict=True):
            if len(rows) > 1:
                raise InputError(
                    f"{side!r} fits several rows of {table.title}: {'; '.join(row.label for row in rows)}. "
                    "Give one of these labels, or one row's folder."
                )
        if found[0][0] is found[1][0]:
            raise InputError(f"{a!r} and {b!r} are the same row. Name two different rows.")
        comparisons.append(Comparison(table, found[0][0], found[1][0]))
    if not comparisons:
        homes = [
            "; ".join(one.title for one, rows in zip(tables, found, strict=True) if rows) for found in sides
        ]
        raise InputError(
            f"{a!r} is in {homes[0]} and {b!r} is in {homes[1]}, so they are not comparable. "
            "Run both on the same dataset with the same protocol."
        )
    if not (scored := [one for one in comparisons if one.a.values.keys() & one.b.values.keys()]):
        raise InputError(f"{a!r} and {b!r} have no score in common. Add some with `dbench evaluate`.")
    return scored


def _matching(table: ScoreTable, side: str, folder_rows: dict[str, set[str]]) -> list[Row]:
    if side in folder_rows:
        return [row for row in table.rows if row.configuration_id in folder_rows[side]]

    def called(name: str) -> bool:
        return name.lower().replace("-", "_").replace(" ", "") == side.lower().replace("-", "_").replace(
            " ", ""
        )

    # A bare name never stands in for an ablation, but it does for versions of the model as it comes.
    return (
        [row for row in table.rows if called(row.label)]
        or [row for row in table.rows if called(f"{row.model['name']}-{row.configuration_id[:8]}")]
        or [row for row in table.rows if called(row.model["name"]) and not row.overrides]
    )
