"""Views that span datasets."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from dbench.hashing import digest
from dbench.reporting.grid import Cell, Grid
from dbench.reporting.labels import code_facts, distinct_labels, labelled
from dbench.reporting.rows import Row
from dbench.reporting.selection import PAPER_SCORES
from dbench.reporting.statistics import ranks
from dbench.reporting.tables import Table, compatible
from dbench.reporting.text import format_mean
from dbench.reporting.views import SMOKE_WARNING

# A model across datasets: its label and its code.
Entrant = tuple[str, int, str]


def overview_grids(tables: Sequence[Table]) -> list[Grid]:
    families: dict[tuple[str, str, str], dict[str, Table]] = defaultdict(dict)
    for table in tables:
        if not table.sample["dataset"]["overrides"]:
            key = (
                labelled(table.protocol, table.remarks),
                table.supervision,
                digest(table.sample["protocol"]),
            )
            # Tables come largest first, so a stray incomparable record displaces nothing.
            families[key].setdefault(table.dataset, table)
    grids = []
    for (title, *_), family in sorted(families.items()):
        warning = [SMOKE_WARNING] if any(table.smoke for table in family.values()) else []
        warning += [
            f"Of the tables that claim {table.dataset}, this uses the one with most runs: {table.title}."
            for table in family.values()
            if table.differences
        ]
        grids += [_mean_ranks(title, group, warning) for group in _linked(family.values()) if len(group) > 1]
        if {"xy", "xycs"} <= family.keys() and (
            grid := _change(title, family["xy"], family["xycs"], warning)
        ):
            grids.append(grid)
    return grids


def _entrants(table: Table) -> dict[Entrant, Row]:
    """A row's label may say more than its overrides, to suit its own table. That is dropped where it can be."""
    keys = [
        (labelled(row.model["name"], row.remarks), row.model["version"], row.model["source_digest"] or "")
        for row in table.rows
    ]
    uses = Counter(keys)
    return {
        key if uses[key] == 1 else (row.label, *key[1:]): row
        for key, row in zip(keys, table.rows, strict=True)
    }


def _linked(tables: Iterable[Table]) -> list[list[Table]]:
    """Groups of tables joined by shared models. No overall rank spans datasets with none in common."""
    groups: list[list[Table]] = []
    for table in tables:
        own = _entrants(table).keys()
        joined = [group for group in groups if any(own & _entrants(one).keys() for one in group)]
        groups = [group for group in groups if group not in joined]
        groups.append(
            sorted([table, *(one for group in joined for one in group)], key=lambda one: one.dataset)
        )
    return sorted(groups, key=lambda group: group[0].dataset)


def _mean_ranks(title: str, tables: Sequence[Table], warning: Sequence[str]) -> Grid:
    by_table = [_ranks_within(table) for table in tables]
    rows = dict(sorted({key: row for table in tables for key, row in _entrants(table).items()}.items()))
    labels = distinct_labels(
        [key[0] for key in rows],
        [[] for _ in rows],
        [code_facts(row.model) for row in rows.values()],
        [row.configuration_id for row in rows.values()],
    )
    lines = []
    for label, entrant in zip(labels, rows, strict=True):
        own = [places[entrant] for places in by_table if entrant in places]
        overall = statistics.mean(own) if len(own) == len(tables) else None
        lines.append([Cell(label), *map(_rank_cell, [overall, *(one.get(entrant) for one in by_table)])])
    lines.sort(key=lambda line: line[1].value or math.inf)
    note = (
        "Within each dataset, rows are ranked by their mean on every headline score that they all have, and "
        "those ranks are averaged; 1 is the best. Overall is the mean over datasets, for models ranked on all of "
        "them. Ranks ignore the size of a gap and failed seeds: see each dataset's table."
    )
    headings = ["model", "overall ↓", *(f"{table.dataset} ↓" for table in tables)]
    return Grid(f"Mean rank across datasets: {title}", headings, lines, notes=[*warning, note])


def _rank_cell(rank: float | None) -> Cell:
    return Cell() if rank is None else Cell(f"{rank:.1f}", rank)


def _ranks_within(table: Table) -> dict[Entrant, float]:
    directed = {
        one.score: one.higher_is_better for one in table.headline_columns if one.higher_is_better is not None
    }
    rows = {key: row for key, row in _entrants(table).items() if directed.keys() & row.summaries.keys()}
    places = [
        ranks([row.summaries[score].mean for row in rows.values()], higher_is_better)
        for score, higher_is_better in directed.items()
        if all(score in row.summaries for row in rows.values())
    ]
    return {key: statistics.mean(one[index] for one in places) for index, key in enumerate(rows) if places}


def _change(title: str, before: Table, after: Table, warning: Sequence[str]) -> Grid | None:
    """Table 1 of Cha and Thiyagalingam, from means instead of best seeds."""

    def scored_alike(score: str, metric: str) -> bool:
        own = {key: before.scoring[key] for key in [("score", score), ("metric", metric)]}
        return ("score", score) in after.scoring and compatible(own, after.scoring)

    columns = [
        one for one in before.columns if one.score in PAPER_SCORES and scored_alike(one.score, one.metric)
    ]
    later = _entrants(after)
    pairs = [(row, later[key]) for key, row in _entrants(before).items() if key in later]
    if not columns or not pairs:
        return None
    lines = [
        [
            Cell(a.label),
            Cell(f"{a.count} / {b.count}"),
            *(_change_cell(a, b, column.score) for column in columns),
        ]
        for a, b in pairs
    ]
    note = (
        "The mean on xycs minus the mean on xy, ± the standard error of that difference, and the change as a "
        "share of the xy mean. Near zero, adding colour and shape cost nothing."
    )
    headings = ["model", "n", *(column.heading for column in columns)]
    return Grid(f"From xy to xycs: {title}", headings, lines, notes=[*warning, note])


def _change_cell(before: Row, after: Row, score: str) -> Cell:
    a, b = before.summaries.get(score), after.summaries.get(score)
    if not a or not b:
        return Cell()
    change = b.mean - a.mean
    se = None if a.se is None or b.se is None else math.hypot(a.se, b.se)
    share = f" ({change / abs(a.mean):+.0%})" if a.mean else ""
    counts = "" if (a.n, b.n) == (len(before.ok), len(after.ok)) else f" (n={a.n} / {b.n})"
    return Cell(format_mean(change, se, "+") + share + counts, change)
