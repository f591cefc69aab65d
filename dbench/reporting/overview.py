"""Views that span datasets."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from scipy.stats import rankdata

from dbench.hashing import digest
from dbench.reporting.published import DATASET_PAIRS, PAPER_SCORES
from dbench.reporting.tables import ScoreTable, compatible
from dbench.reporting.text import distinct_labels, format_mean, labelled
from dbench.reporting.views import SMOKE_WARNING, Cell, TableView
from dbench.results.row import Row, code_facts

# A model across datasets: its label and its code.
Entrant = tuple[str, int, str]


def overview_views(tables: Sequence[ScoreTable]) -> list[TableView]:
    families: dict[tuple[str, str, str], dict[str, ScoreTable]] = defaultdict(dict)
    for table in tables:
        if not table.sample["dataset"]["overrides"]:
            key = (
                labelled(table.protocol, table.remarks),
                table.supervision,
                digest(table.sample["protocol"]),
            )
            # Tables come largest first, so a stray incomparable record displaces nothing.
            families[key].setdefault(table.dataset, table)
    views = []
    for (title, *_), family in sorted(families.items()):
        warning = [SMOKE_WARNING] if any(table.smoke for table in family.values()) else []
        warning += [
            f"Of the tables that claim {table.dataset}, this uses the one with most runs: {table.title}."
            for table in family.values()
            if table.differences
        ]
        views += [_mean_ranks(title, group, warning) for group in _linked(family.values()) if len(group) > 1]
        for a, b, added in DATASET_PAIRS:
            if {a, b} <= family.keys() and (view := _change(title, family[a], family[b], added, warning)):
                views.append(view)
    return views


def _entrants(table: ScoreTable) -> dict[Entrant, Row]:
    """A row's label may say more than its overrides, to suit its own table. That is dropped where it can be."""
    keys = [
        (
            labelled(row.model["name"], row.remarks),
            row.model["version"],
            (row.model["source_digest"] or "") + row.model.get("weights_digest", ""),
        )
        for row in table.rows
    ]
    uses = Counter(keys)
    return {
        key if uses[key] == 1 else (row.label, *key[1:]): row
        for key, row in zip(keys, table.rows, strict=True)
    }


def _linked(tables: Iterable[ScoreTable]) -> list[list[ScoreTable]]:
    """Groups of tables joined by shared models. No overall rank spans datasets with none in common."""
    groups: list[list[ScoreTable]] = []
    for table in tables:
        own = _entrants(table).keys()
        joined = [group for group in groups if any(own & _entrants(one).keys() for one in group)]
        groups = [group for group in groups if group not in joined]
        groups.append(
            sorted([table, *(one for group in joined for one in group)], key=lambda one: one.dataset)
        )
    return sorted(groups, key=lambda group: group[0].dataset)


def _mean_ranks(title: str, tables: Sequence[ScoreTable], warning: Sequence[str]) -> TableView:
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
    return TableView(f"Mean rank across datasets: {title}", headings, lines, notes=[*warning, note])


def _rank_cell(rank: float | None) -> Cell:
    return Cell() if rank is None else Cell(f"{rank:.1f}", rank)


def _ranks_within(table: ScoreTable) -> dict[Entrant, float]:
    directed = {
        one.score: one.higher_is_better for one in table.headline_columns if one.higher_is_better is not None
    }
    rows = {key: row for key, row in _entrants(table).items() if directed.keys() & row.summaries.keys()}
    places = [
        rankdata([row.summaries[score].mean * (-1 if up else 1) for row in rows.values()]).tolist()
        for score, up in directed.items()
        if all(score in row.summaries for row in rows.values())
    ]
    return {key: statistics.mean(one[index] for one in places) for index, key in enumerate(rows) if places}


def _change(
    title: str, before: ScoreTable, after: ScoreTable, added: str, warning: Sequence[str]
) -> TableView | None:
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
        f"The mean on {after.dataset} minus the mean on {before.dataset}, ± the standard error of that difference, "
        f"and the change as a share of the {before.dataset} mean. Near zero, adding {added} cost nothing."
    )
    headings = ["model", "n", *(column.heading for column in columns)]
    return TableView(
        f"From {before.dataset} to {after.dataset}: {title}", headings, lines, notes=[*warning, note]
    )


def _change_cell(before: Row, after: Row, score: str) -> Cell:
    a, b = before.summaries.get(score), after.summaries.get(score)
    if not a or not b:
        return Cell()
    change = b.mean - a.mean
    se = None if a.se is None or b.se is None else math.hypot(a.se, b.se)
    share = f" ({change / abs(a.mean):+.0%})" if a.mean else ""
    counts = "" if (a.n, b.n) == (len(before.ok), len(after.ok)) else f" (n={a.n} / {b.n})"
    return Cell(format_mean(change, se, "+") + share + counts, change)
