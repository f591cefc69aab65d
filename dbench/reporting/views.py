"""The ways to show one table, as plain text in cells: all seeds, one chosen seed, and what papers report."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any

from dbench.errors import InputError, suggest
from dbench.registry import original
from dbench.reporting import published
from dbench.reporting.tables import REFERENCE_LABELS, Mark, ScoreColumn, ScoreTable, reference_scores
from dbench.results.record import Record
from dbench.results.row import NO_STEPS, OWN_NETWORKS, UDR, Row
from dbench.results.wording import (
    ABSENT,
    format_duration,
    format_number,
    format_search,
    format_summary,
    shortened,
)

SMOKE_WARNING = "Smoke runs only check that things work: these scores are meaningless."
_MEANS_NOTE = "Mean ± standard error over all n seeds, with no selection."
_FAILURES_SHOWN = 3
_LEADING_ROWS = 3


@dataclass(frozen=True)
class Cell:
    text: str = ABSENT
    value: float | None = None  # what sorting goes by
    mark: Mark | None = None


@dataclass(frozen=True)
class TableView:
    """The first column names the line. `references` stand below the lines and are never ranked."""

    title: str
    headings: Sequence[str]
    lines: Sequence[Sequence[Cell]]
    references: Sequence[Sequence[Cell]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ends_in_words: bool = False  # the last column is prose, which may wrap

    def legend(self, best: str = "Bold") -> list[str]:
        """`best` is how the format marks the best mean."""
        if not any(cell.mark for line in self.lines for cell in line):
            return []
        return [
            f"{best}: the best mean. †: not shown to be worse (Welch, Holm, 5%). Single seeds take no part."
        ]


def cautions(table: ScoreTable) -> list[str]:
    """What a reader must know before looking at any number of the table."""
    found = [SMOKE_WARNING] if table.smoke else []
    if table.custom:
        found.append(f"Custom settings: not comparable with runs of the {table.protocol} protocol.")
    if any(NO_STEPS in row.remarks for row in table.rows):
        found.append(
            f"A row marked with {NO_STEPS} is fitted directly, without the protocol's networks, steps or components."
        )
    if any(OWN_NETWORKS in row.remarks for row in table.rows):
        found.append(
            f"A row marked with {OWN_NETWORKS} does not keep to the protocol's networks, and may owe "
            "its scores to that."
        )
    if any(row.search for row in table.rows) and len(budgets := _labels_by_budget(table)) > 1:
        each = (f"{', '.join(labels)}: {budget}" for budget, labels in budgets.items())
        found.append(f"These rows were not tuned alike. Settings tried for {'; '.join(each)}.")
    if table.differences:
        found.append(
            "Other records claim the same dataset and protocol but differ in "
            f"{', '.join(table.differences)}. They are not comparable with these and have their own table."
        )
    return found


def all_seeds(table: ScoreTable, brief: bool = False) -> TableView:
    """Mean ± SE, and what it cost. `brief` is for a terminal, which has no other view of the headline scores."""
    columns = table.headline_columns if brief else table.first_columns
    costs: dict[str, Callable[[Row], Cell]] = {"training": partial(_training_time, table)}
    if any(row.parameters is not None for row in table.rows):
        costs = {"parameters": _parameters, **costs}
    if not brief or any(row.card for row in table.rows):
        costs["settings tried"] = _settings_tried
    lines = [
        [*line, *(cost(row) for cost in costs.values())]
        for line, row in zip(_means(table, columns), table.rows, strict=True)
    ]
    references = [[*line, *[Cell("")] * len(costs)] for line in _references(table, columns)]
    hardware = sorted({shortened(name, 60) for row in table.rows for name in row.hardware})
    notes = _failures(table)
    searches = dict.fromkeys(format_search(row.search) for row in table.rows if row.search)
    notes += [f"Tuned with {search}, on other seeds than these." for search in searches]
    if not brief:
        notes.append(_MEANS_NOTE)
        if hardware:
            caveat = " Times from different hardware are not comparable." if len(hardware) > 1 else ""
            notes.append(f"Training is the mean time of one seed, on {'; '.join(hardware)}.{caveat}")
    return TableView("All seeds", [*_headings(columns), *costs], lines, references, notes)


def leading_rows(table: ScoreTable) -> TableView:
    """The top of the table, on its main score."""
    columns = table.headline_columns[:1]
    lines = [
        [*line, _training_time(table, row)]
        for line, row in zip(_means(table, columns), table.rows, strict=True)
    ]
    return TableView(table.title, [*_headings(columns), "training"], lines[:_LEADING_ROWS])


def further_scores(table: ScoreTable) -> TableView | None:
    first = table.first_columns
    columns = sorted((one for one in table.columns if one not in first), key=lambda one: not one.headline)
    if not columns:
        return None
    return TableView(
        "Further scores, all seeds", _headings(columns), _means(table, columns), _references(table, columns)
    )


def excerpt(table: ScoreTable, rows: Sequence[str], columns: Sequence[str]) -> TableView:
    """The chosen rows and columns, each given as LABEL or LABEL:NAME. It is marked among its own rows."""
    by_label, by_score = {row.label: row for row in table.rows}, {one.score: one for one in table.columns}
    row_names = _renamed("row", rows or list(by_label), by_label)
    score_names = _renamed("column", columns or [one.score for one in table.first_columns], by_score)
    part = replace(table, rows=[replace(by_label[label], label=name) for label, name in row_names.items()])
    chosen = [by_score[score] for score in score_names]
    headings = [
        replace(one, score=name).heading for one, name in zip(chosen, score_names.values(), strict=True)
    ]
    notes = [*cautions(part), *_failures(part), _MEANS_NOTE]
    return TableView(table.title, ["model", "n", *headings], _means(part, chosen), notes=notes)


def _renamed(kind: str, choices: Sequence[str], known: Collection[str]) -> dict[str, str]:
    names = {}
    for choice in choices:
        # A label may hold a colon itself.
        if not (fitting := [one for one in known if f"{choice}:".startswith(f"{one}:")]):
            raise InputError(
                f"The table has no {kind} {choice!r}. {suggest(choice.partition(':')[0], known)}"
            )
        found = max(fitting, key=len)
        names[found] = choice[len(found) + 1 :].strip() or found
    return names


def best_of_n(table: ScoreTable) -> TableView | None:
    if not (criteria := table.criteria):
        return None
    columns, lines = table.headline_columns, []
    for row in table.rows:
        totals = row.totals(criteria)
        record, n = row.choose_seed(totals), len(totals)
        count = Cell(row.count if n == len(row.ok) else f"{n} of {len(row.records)}", n)
        lines.append([Cell(row.label), count, *_one_seed(table, record, columns)])
    note = (
        f"The one seed with the best total of {', '.join(criteria)}, after "
        "Cha and Thiyagalingam. It is chosen by the scores it reports, so it improves with n by chance alone."
    )
    headings = ["model", "n", "seed", *(column.heading for column in columns)]
    return TableView("Best of n seeds (uses the labels)", headings, lines, notes=[note])


def chosen_by_udr(table: ScoreTable) -> TableView | None:
    if not any(row.udr for row in table.rows):
        return None
    columns = table.headline_columns
    lines = [
        [
            *_lead(row),
            _number(max(row.udr.values(), default=None)),
            *_one_seed(table, row.choose_seed(row.udr), columns),
        ]
        for row in table.rows
    ]
    note = (
        "The one seed whose codes agree most with those of its fellow seeds (UDR, Duan et al., 2020). "
        "Among several settings of one model, the highest UDR is the label-free choice."
    )
    headings = ["model", "n", "UDR", "seed", *(column.heading for column in columns)]
    return TableView("Chosen by UDR (uses no labels)", headings, lines, notes=[note])


def chosen_by(table: ScoreTable, rule: str) -> TableView | None:
    if rule == UDR:
        return chosen_by_udr(table)
    columns = table.headline_columns
    lines = [
        [*_lead(row), *_one_seed(table, row.choose_seed(row.merits(rule)), columns)] for row in table.rows
    ]
    note = "It is chosen on the rows that are scored, so it improves with n by chance alone."
    headings = ["model", "n", "seed", *(column.heading for column in columns)]
    return TableView(f"Best seed by {rule}", headings, lines, notes=[note])


def trials(search: Mapping[str, Any], subject: str) -> TableView:
    def value(rounds: Sequence[Mapping[str, Any]], number: int) -> Cell:
        values = list(rounds[number].values()) if number < len(rounds) else []
        return Cell("failed") if None in values else _number(fmean(values) if values else None)

    lines = [
        [
            Cell(f"{index + 1}{' (default)' * (index == 0)}{', winner' * (index == search['winner'])}"),
            *(Cell(str(setting)) for setting in trial["settings"].values()),
            *(value(trial["rounds"], number) for number in range(2)),
        ]
        for index, trial in enumerate(search["trials"])
    ]
    headings = ["trial", *(key.rpartition(".")[2] for key in search["space"]), "round 1", "round 2"]
    return TableView(f"{subject}: {format_search(search)}", headings, lines)


def _one_seed(table: ScoreTable, record: Record | None, columns: Sequence[ScoreColumn]) -> list[Cell]:
    if record is None:
        return [Cell()] * (len(columns) + 1)
    scores = [_number(record["scores"].get(column.score), table.number_format(column)) for column in columns]
    return [Cell(str(record["seed"]), record["seed"]), *scores]


def _headings(columns: Sequence[ScoreColumn]) -> list[str]:
    return ["model", "n", *(column.heading for column in columns)]


def _lead(row: Row) -> list[Cell]:
    return [Cell(row.label), Cell(row.count, len(row.ok))]


def _number(value: float | None, form: str | None = None) -> Cell:
    return Cell() if value is None else Cell(format_number(value, form), value)


def _means(table: ScoreTable, columns: Sequence[ScoreColumn]) -> list[list[Cell]]:
    lines = [_lead(row) for row in table.rows]
    for column in columns:
        form = table.number_format(column)
        for line, row, mark in zip(lines, table.rows, table.marks(column), strict=True):
            summary = row.summaries.get(column.score)
            line.append(
                Cell(format_summary(summary, len(row.ok), form), summary.mean, mark) if summary else Cell()
            )
    return lines


def _parameters(row: Row) -> Cell:
    return Cell() if row.parameters is None else Cell(f"{row.parameters:,}", row.parameters)


def _training_time(table: ScoreTable, row: Row) -> Cell:
    if (seconds := row.training_seconds) is None:
        return Cell()
    return Cell(format_duration(seconds, table.typical_seconds), seconds)


def _labels_by_budget(table: ScoreTable) -> dict[str, list[str]]:
    """A row that is fitted directly, at its one setting, has no budget to compare."""
    found: dict[str, list[str]] = {}
    for row in table.rows:
        if NO_STEPS not in row.remarks or row.card.get("settings_tried") != 1:
            rule = f", by {row.search['rule']}" if row.search else ""
            found.setdefault(_settings_tried(row).text + rule, []).append(row.label)
    return found


def _settings_tried(row: Row) -> Cell:
    return (
        Cell("not stated") if (tried := row.card.get("settings_tried")) is None else Cell(str(tried), tried)
    )


def _references(table: ScoreTable, columns: Sequence[ScoreColumn]) -> list[list[Cell]]:
    return [
        [
            Cell(REFERENCE_LABELS[kind]),
            Cell(""),
            *(_number(scores.get(column.score), table.number_format(column)) for column in columns),
        ]
        for kind, scores in reference_scores(table).items()
        if any(column.score in scores for column in columns)
    ]


def _failures(table: ScoreTable) -> list[str]:
    notes = []
    for row in table.rows:
        if failed := row.failed:
            causes = [
                f"seed {one['seed']} at step {one['failure']['step']} ({shortened(one['failure']['cause'], 100)})"
                for one in failed[:_FAILURES_SHOWN]
            ]
            more = f"; and {len(failed) - len(causes)} more" if len(failed) > len(causes) else ""
            notes.append(f"Failed seeds of {row.label}, left out of its means: {'; '.join(causes)}{more}.")
    return notes


def published_views(table: ScoreTable) -> list[TableView]:
    """One view for each paper that reports any of the table's scores on its dataset. None is ranked."""
    if table.smoke or table.sample["dataset"]["overrides"]:
        return []
    dataset = original(table.dataset)
    views = []
    for source, (citation, reading) in published.SOURCES.items():
        entries = [one for one in published.entries() if (one["source"], one["dataset"]) == (source, dataset)]
        columns = [
            column
            for column in table.columns
            if column.score not in published.ABOUT and any(one.get(column.score) for one in entries)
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
        if table.protocol != "paper" or table.custom:
            notes.append("Our rows were not trained with the paper's networks and budget.")
        notes += [f"{one['model']}: {one['note']}." for one in entries if one["note"]]
        subject = f"the real {dataset}" if dataset != table.dataset else dataset
        title = f"Published for {subject} by {citation.partition(',')[0]} (not ranked)"
        views.append(
            TableView(title, ["model", "source", *(one.heading for one in columns)], [], lines, notes)
        )
    return views
