"""Views that look beyond one table: mean ranks, the change between two datasets, and what papers report."""

import csv
import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.resources import files

from scipy.stats import rankdata

from dbench.hashing import digest
from dbench.registry import original
from dbench.reporting import views
from dbench.reporting.tables import PAPER_SCORES, ScoreTable, compatible
from dbench.reporting.views import SMOKE_WARNING, Cell, TableView
from dbench.results.row import Row, code_facts
from dbench.results.wording import ABSENT, distinct_labels, format_mean, labelled

# A model across datasets: its label and its code.
Entrant = tuple[str, int, str]
# A dataset, a harder one that extends it, and what that adds. The overview shows each model's change.
_DATASET_PAIRS = [("xy", "xycs", "colour and shape")]
_ABOUT = ("source", "place", "dataset", "model", "note")  # the other columns of published.csv are scores
# The `source` of published.csv -> citation, and how to read its figures.
_SOURCES = {
    "cha": (
        "Cha and Thiyagalingam, Learning Disentanglement in Autoencoders through Euler Encoding (review version)",
        "The best of 20 seeds, chosen with the labels: read these against our best of n, not our means. "
        "The paper's GF scores are on an unknown scale and are left out.",
    ),
    "lachapelle": (
        "Lachapelle et al., Additive Decoders (2023)",
        "Mean ± standard error of 10 seeds. The paper's caption describes its RMSE as a mean squared error.",
    ),
    "yang": (
        "Yang et al., EncDiff (2024, arXiv 2402.09712)",
        "Means over runs, with standard deviations. Networks, training and scoring follow that paper's set-up, "
        "which is none of our protocols.",
    ),
}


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
    found = []
    for (title, *_), family in sorted(families.items()):
        warning = [SMOKE_WARNING] if any(table.smoke for table in family.values()) else []
        warning += [
            f"Of the tables that claim {table.dataset}, this uses the one with most runs: {table.title}."
            for table in family.values()
            if table.differences
        ]
        found += [_mean_ranks(title, *block, warning) for block in _full_blocks(family.values())]
        for a, b, added in _DATASET_PAIRS:
            if {a, b} <= family.keys() and (view := _change(title, family[a], family[b], added, warning)):
                found.append(view)
    return found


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


def _full_blocks(tables: Iterable[ScoreTable]) -> Iterator[tuple[list[ScoreTable], list[Entrant]]]:
    """Datasets, and the models that are on all of them. The largest block goes first, and takes its datasets."""
    left = {table.dataset: table for table in tables if table.main_column}
    while True:
        entered: dict[Entrant, set[str]] = defaultdict(set)
        for dataset, table in left.items():
            for entrant in _merits(table):
                entered[entrant].add(dataset)
        shared = {frozenset(a & b) for a, b in itertools.combinations(entered.values(), 2)}
        blocks = [
            (sorted(datasets), sorted(one for one, own in entered.items() if datasets <= own))
            for datasets in shared
            if len(datasets) > 1
        ]
        if not blocks:
            return
        datasets, entrants = max(sorted(blocks), key=lambda block: len(block[0]) * len(block[1]))
        yield [left.pop(dataset) for dataset in datasets], entrants


def _merits(table: ScoreTable) -> dict[Entrant, float]:
    """The mean of the main score, signed so that higher is better."""
    main = table.headline_columns[0]
    return {
        entrant: summary.mean * (1 if main.higher_is_better else -1)
        for entrant, row in _entrants(table).items()
        if (summary := row.summaries.get(main.score))
    }


def _mean_ranks(
    title: str, tables: Sequence[ScoreTable], entrants: Sequence[Entrant], warning: Sequence[str]
) -> TableView:
    by_table = [rankdata([-merits[one] for one in entrants]).tolist() for merits in map(_merits, tables)]
    rows = [_entrants(tables[0])[one] for one in entrants]
    labels = distinct_labels(
        [entrant[0] for entrant in entrants],
        [[] for _ in rows],
        [code_facts(row.model) for row in rows],
        [row.configuration_id for row in rows],
    )
    lines = [
        [
            Cell(label, meaning=views.model_meaning(row)),
            *(Cell(f"{rank:.1f}", rank) for rank in (statistics.mean(own), *own)),
        ]
        for label, row, *own in zip(labels, rows, *by_table, strict=True)
    ]
    lines.sort(key=lambda line: line[1].value or 0)
    scores = ", ".join(dict.fromkeys(table.headline_columns[0].score for table in tables))
    note = (
        f"The models that share these datasets, ranked among themselves on each table's main score ({scores}). "
        "Ranks ignore the size of a gap and failed seeds: see each dataset's table."
    )
    headings = ["model", "overall ↓", *(f"{table.dataset} ↓" for table in tables)]
    meanings = views.terms([(table, table.headline_columns[0]) for table in tables], rows)
    datasets = ", ".join(table.dataset for table in tables)
    return TableView(
        f"Mean rank on {datasets}: {title}", headings, lines, notes=[*warning, note], terms=meanings
    )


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
            *(_change_cell(a, b, column.score, before.number_format(column)) for column in columns),
        ]
        for a, b in pairs
    ]
    note = (
        f"The mean on {after.dataset} minus the mean on {before.dataset}, ± the standard error of that difference, "
        f"and the change as a share of the {before.dataset} mean. Near zero, adding {added} cost nothing."
    )
    headings = ["model", "n", *(column.heading for column in columns)]
    return TableView(
        f"From {before.dataset} to {after.dataset}: {title}",
        headings,
        lines,
        notes=[*warning, note],
        terms=views.terms([(before, column) for column in columns], [row for row, _ in pairs]),
    )


def _change_cell(before: Row, after: Row, score: str, form: str) -> Cell:
    a, b = before.summaries.get(score), after.summaries.get(score)
    if not a or not b:
        return Cell()
    change = b.mean - a.mean
    se = None if a.se is None or b.se is None else math.hypot(a.se, b.se)
    share = f" ({change / abs(a.mean):+.0%})" if a.mean else ""
    counts = "" if (a.n, b.n) == (len(before.ok), len(after.ok)) else f" (n={a.n} / {b.n})"
    return Cell(format_mean(change, se, form, "+") + share + counts, change)


def published_views(table: ScoreTable) -> list[TableView]:
    """One view for each paper that reports any of the table's scores on its dataset. None is ranked."""
    if table.smoke or table.sample["dataset"]["overrides"]:
        return []
    dataset = original(table.dataset)
    found = []
    for source, (citation, reading) in _SOURCES.items():
        entries = [one for one in _published() if (one["source"], one["dataset"]) == (source, dataset)]
        columns = [
            column
            for column in table.columns
            if column.score not in _ABOUT and any(one.get(column.score) for one in entries)
        ]
        if not columns:
            continue
        lines = [
            [
                Cell(one["model"]),
                Cell(one["place"]),
                *(Cell(one[column.score] or ABSENT) for column in columns),
            ]
            for one in entries
        ]
        notes = [f"From {citation}. {reading}"]
        if dataset != table.dataset:
            notes.append(
                f"These are for the real {dataset}. Our rows are for a look-alike, and are not comparable."
            )
        else:
            notes += views.provenance(dataset)
        if table.protocol != "paper" or table.custom:
            notes.append("Our rows were not trained with the paper's networks and budget.")
        notes += [f"{one['model']}: {one['note']}." for one in entries if one["note"]]
        subject = f"the real {dataset}" if dataset != table.dataset else dataset
        title = f"Published for {subject} by {citation.partition(',')[0]} (not ranked)"
        found.append(
            TableView(title, ["model", "source", *(one.heading for one in columns)], [], lines, notes)
        )
    return found


@cache
def _published() -> list[dict[str, str]]:
    text = files("dbench.reporting").joinpath("published.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))
