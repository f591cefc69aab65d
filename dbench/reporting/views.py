"""The ways to show one table, as plain text in cells: all seeds, one chosen seed, and what papers report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from statistics import fmean
from typing import Any

from dbench.metrics.contract import REFITTED, is_refitted
from dbench.registry import original
from dbench.reporting.tables import REFERENCE_LABELS, Mark, ScoreColumn, ScoreTable, marks, reference_scores
from dbench.results.record import Record, summary_of
from dbench.results.row import ELSEWHERE, NO_STEPS, OWN_NETWORKS, UDR, Row
from dbench.results.wording import (
    ABSENT,
    file_name_part,
    format_duration,
    format_number,
    format_search,
    format_summary,
    shortened,
)

SMOKE_WARNING = "Smoke runs only check that things work: these scores are meaningless."
MEANS_NOTE = "Mean ± standard error over all n seeds, with no selection."
CEILING_NOTE = "A row that saw all labels is a ceiling for these networks and this budget, and is not ranked."
_REFERENCE_MEANINGS = {"exact": "What the true factors score as codes.", "random": "What noise scores."}
_ROW_CAUTIONS = {
    NO_STEPS: "Fitted directly, without the protocol's networks, steps or components",
    OWN_NETWORKS: "A model that does not keep to the protocol's networks may owe its scores to that",
    ELSEWHERE: "Trained elsewhere, and scored on the same images, but with its author's networks and budget",
}
_RECONSTRUCTED = ("xy", "xys", "xycs")  # the DAE paper's datasets that have no published generator
_FAILURES_SHOWN = 3
_LEADING_ROWS = 3


@dataclass(frozen=True)
class Cell:
    text: str = ABSENT
    value: float | None = None  # what sorting goes by
    mark: Mark | None = None
    leads: bool = False  # the test tells it from every other row
    link: tuple[str, str] | None = None  # a table's name and a row's anchor
    meaning: str = ""


@dataclass(frozen=True)
class TableView:
    """The first column names the line. `references` stand below the lines and are never ranked."""

    title: str
    headings: Sequence[str]
    lines: Sequence[Sequence[Cell]]
    references: Sequence[Sequence[Cell]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ends_in_words: bool = False  # the last column is prose, which may wrap
    over: Sequence[str] = ()  # for each heading, the table that its column comes from
    terms: Mapping[str, str] = field(default_factory=dict)  # what its scores and models are

    @property
    def full_headings(self) -> list[tuple[str, str]]:
        return list(zip(self.over or [""] * len(self.headings), self.headings, strict=True))

    def groups(self, columns: Iterable[int]) -> list[tuple[str, int]]:
        """What stands over these columns, and over how many of them."""
        return [(name, len(list(run))) for name, run in groupby(self.over[index] for index in columns)]

    @property
    def has_leads(self) -> bool:
        return any(cell.leads for line in self.lines for cell in line)

    def legend(self, best: str = "Bold") -> list[str]:
        """`best` is how the format marks the best mean."""
        if not any(cell.mark for line in self.lines for cell in line):
            return []
        return [
            f"{best}: the best mean. †: not shown to be worse (Welch, Holm, 5%). Single seeds take no part."
        ]


def cautions(table: ScoreTable) -> list[str]:
    """What a reader must know before looking at any number of the table."""
    return [*data_cautions(table), *row_cautions(table.rows), *tuning_cautions(table.rows)]


def data_cautions(table: ScoreTable) -> list[str]:
    found = [SMOKE_WARNING] if table.smoke else []
    if table.custom:
        found.append(f"Custom settings: not comparable with runs of the {table.protocol} protocol.")
    if table.differences:
        found.append(
            "Other records claim the same dataset and protocol but differ in "
            f"{', '.join(table.differences)}. They are not comparable with these and have their own table."
        )
    return [*found, *provenance(table.dataset)]


def provenance(dataset: str) -> list[str]:
    if (real := original(dataset)) != dataset:
        return [f"{dataset} is a look-alike: these are not results on the real {real}."]
    if dataset in _RECONSTRUCTED:
        return [
            f"{dataset} is dbench's reconstruction of a paper's dataset, whose generator is not published."
        ]
    return []


def row_cautions(rows: Sequence[Row]) -> list[str]:
    return [
        f"{caution}: {', '.join(labels)}."
        for remark, caution in _ROW_CAUTIONS.items()
        if (labels := dict.fromkeys(row.label for row in rows if remark in row.remarks))
    ]


def tuning_cautions(rows: Sequence[Row]) -> list[str]:
    if len(budgets := _labels_by_budget(rows)) < 2:
        return []
    each = (f"{', '.join(labels)}: {budget}" for budget, labels in budgets.items())
    return [f"These rows were not tuned alike. Settings tried for {'; '.join(each)}."]


def terms(shown: Iterable[tuple[ScoreTable, ScoreColumn]], rows: Iterable[Row] = ()) -> dict[str, str]:
    """name -> its meaning in a line, for those that have one."""
    found = {column.score: _score_meaning(table, column) for table, column in shown}
    found |= {row.model["name"]: model_meaning(row) for row in rows}
    return {name: meaning for name, meaning in found.items() if meaning}


def model_meaning(row: Row) -> str:
    return summary_of("model", row.model["name"], row.records)


def _score_meaning(table: ScoreTable, column: ScoreColumn) -> str:
    holders = [one for row in table.rows for one in row.ok[:1] if column.metric in one["metrics"]]
    direction = {True: "Higher is better", False: "Lower is better", None: ""}[column.higher_is_better]
    best = (
        table.metrics[column.metric]["scores"]
        .get(column.score, {})
        .get("range", [None] * 2)[bool(column.higher_is_better)]
    )
    direction += direction and ("." if best is None else f", and {best} is the best.")
    region = "On the held-out region." if column.score.startswith("oos/") else ""
    region = f"It is {REFITTED}" if is_refitted(column.score) else region
    return " ".join(filter(None, [summary_of("metric", column.metric, holders), region, direction]))


def _terms(table: ScoreTable, columns: Sequence[ScoreColumn], rows: Sequence[Row] = ()) -> dict[str, str]:
    return terms([(table, column) for column in columns], rows)


def anchor(row: Row) -> str:
    """As its folder is called, so that it outlasts a change of label."""
    return f"{file_name_part(row.model['name'])}-{row.configuration_id[:8]}"


def label_cell(table: ScoreTable, row: Row) -> Cell:
    return Cell(row.label, link=(table.name, anchor(row)), meaning=model_meaning(row))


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
    notes = failures(table.rows)
    searched: dict[str, list[str]] = {}
    for row in (row for row in table.rows if row.search):
        searched.setdefault(format_search(row.search), []).append(row.label)
    notes += [
        f"Tuned with {search}, on other seeds than these: {', '.join(labels)}."
        for search, labels in searched.items()
    ]
    if table.ceilings:
        notes.append(CEILING_NOTE)
    if not brief:
        if any(row.card for row in table.rows):
            notes.append(
                "Settings tried: the trials of a row's search on this dataset, with any by hand that its authors "
                "count. Its description may tell of more behind the model's defaults."
            )
        notes.append(MEANS_NOTE)
        if hardware:
            caveat = " Times from different hardware are not comparable." if len(hardware) > 1 else ""
            notes.append(f"Training is the mean time of one seed, on {'; '.join(hardware)}.{caveat}")
    meanings = _terms(table, columns, [*table.rows, *(row for _, row in table.ceilings)])
    meanings |= {line[0].text: line[0].meaning for line in references if not line[0].link}
    return TableView("All seeds", [*_headings(columns), *costs], lines, references, notes, terms=meanings)


def leading_rows(table: ScoreTable) -> TableView:
    """The top of the table, on its main score."""
    columns = table.headline_columns[:1]
    meanings = _terms(table, columns, table.rows[:_LEADING_ROWS])
    return TableView(table.title, _headings(columns), _means(table, columns)[:_LEADING_ROWS], terms=meanings)


def each_seed(table: ScoreTable, row: Row) -> TableView:
    columns = table.first_columns
    lines = [
        _one_seed(table, one, columns)
        if one["status"] == "ok"
        else [Cell(f"{one['seed']} (failed)"), *[Cell()] * len(columns)]
        for one in row.records
    ]
    return TableView("Each seed", ["seed", *(column.heading for column in columns)], lines)


def further_scores(table: ScoreTable) -> TableView | None:
    first = table.first_columns
    columns = sorted((one for one in table.columns if one not in first), key=lambda one: not one.headline)
    if not columns:
        return None
    return TableView(
        "Further scores, all seeds",
        _headings(columns),
        _means(table, columns),
        _references(table, columns),
        terms=_terms(table, columns),
    )


def best_of_n(table: ScoreTable) -> TableView | None:
    if not (criteria := table.criteria):
        return None
    columns, lines = table.headline_columns, []
    for row in table.rows:
        totals = row.totals(criteria)
        record, n = row.choose_seed(totals), len(totals)
        count = Cell(row.count if n == len(row.ok) else f"{n} of {len(row.records)}", n)
        lines.append([label_cell(table, row), count, *_one_seed(table, record, columns)])
    note = (
        f"The one seed with the best total of {', '.join(criteria)}, after "
        "Cha and Thiyagalingam. It is chosen by the scores it reports, so it improves with n by chance alone."
    )
    headings = ["model", "n", "seed", *(column.heading for column in columns)]
    return TableView(
        "Best of n seeds (uses the labels)", headings, lines, notes=[note], terms=_terms(table, columns)
    )


def chosen_by_udr(table: ScoreTable) -> TableView | None:
    if not any(row.udr for row in table.rows):
        return None
    columns = table.headline_columns
    lines = [
        [
            *_lead(table, row),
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
    return TableView(
        "Chosen by UDR (uses no labels)", headings, lines, notes=[note], terms=_terms(table, columns)
    )


def chosen_by(table: ScoreTable, rule: str) -> TableView | None:
    if rule == UDR:
        return chosen_by_udr(table)
    columns = table.headline_columns
    lines = [
        [*_lead(table, row), *_one_seed(table, row.choose_seed(row.merits(rule)), columns)]
        for row in table.rows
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


def _lead(table: ScoreTable, row: Row) -> list[Cell]:
    return [label_cell(table, row), Cell(row.count, len(row.ok))]


def _number(value: float | None, form: str | None = None) -> Cell:
    return Cell() if value is None else Cell(format_number(value, form), value)


def _means(table: ScoreTable, columns: Sequence[ScoreColumn]) -> list[list[Cell]]:
    cells = [mean_cells(table.rows, column, table.number_format(column)) for column in columns]
    return [[*_lead(table, row), *own] for row, *own in zip(table.rows, *cells, strict=True)]


def mean_cells(rows: Sequence[Row], column: ScoreColumn, form: str, seeds: Sequence[int] = ()) -> list[Cell]:
    """One for each of these rows of one table, marked among themselves. `seeds` is the n that each line states."""
    summaries = [row.summaries.get(column.score) for row in rows]
    found = marks(summaries, column.higher_is_better)
    is_clear = sum(map(bool, found)) == 1 and all(one.n > 1 for one in summaries if one)
    return [
        Cell(format_summary(one, n, form), one.mean, mark, is_clear and bool(mark)) if one else Cell()
        for one, mark, n in zip(summaries, found, seeds or [len(row.ok) for row in rows], strict=True)
    ]


def _parameters(row: Row) -> Cell:
    return Cell() if row.parameters is None else Cell(f"{row.parameters:,}", row.parameters)


def _training_time(table: ScoreTable, row: Row) -> Cell:
    if (seconds := row.training_seconds) is None:
        return Cell()
    return Cell(format_duration(seconds, table.typical_seconds), seconds)


def _labels_by_budget(rows: Sequence[Row]) -> dict[str, list[str]]:
    """A row that is fitted directly, at its one setting, has no budget to compare."""
    found: dict[str, list[str]] = {}
    for row in rows:
        if NO_STEPS not in row.remarks or row.card.get("settings_tried") != 1:
            rule = f", by {row.search['rule']}" if row.search else ""
            found.setdefault(_settings_tried(row).text + rule, []).append(row.label)
    return found


def _settings_tried(row: Row) -> Cell:
    return (
        Cell("not stated") if (tried := row.card.get("settings_tried")) is None else Cell(str(tried), tried)
    )


def _references(table: ScoreTable, columns: Sequence[ScoreColumn]) -> list[list[Cell]]:
    ceilings = [
        [
            replace(label_cell(home, row), text=with_remark(row.label, f"ceiling, {home.seen}")),
            Cell(row.count),
            *(mean_cells([row], column, table.number_format(column))[0] for column in columns),
        ]
        for home, row in table.ceilings
    ]
    return ceilings + [
        [
            Cell(REFERENCE_LABELS[kind], meaning=_REFERENCE_MEANINGS[kind]),
            Cell(""),
            *(_number(scores.get(column.score), table.number_format(column)) for column in columns),
        ]
        for kind, scores in reference_scores(table).items()
        if any(column.score in scores for column in columns)
    ]


def with_remark(label: str, remark: str) -> str:
    return f"{label[:-1]}, {remark})" if label.endswith(")") else f"{label} ({remark})"


def failures(rows: Sequence[Row]) -> list[str]:
    notes = []
    for row in rows:
        if failed := row.failed:
            causes = [
                f"seed {one['seed']} at step {one['failure']['step']} ({shortened(one['failure']['cause'], 100)})"
                for one in failed[:_FAILURES_SHOWN]
            ]
            more = f"; and {len(failed) - len(causes)} more" if len(failed) > len(causes) else ""
            notes.append(f"Failed seeds of {row.label}, left out of its means: {'; '.join(causes)}{more}.")
    return notes
