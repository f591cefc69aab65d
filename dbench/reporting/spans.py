"""Tables side by side: a line for each model, and columns for each dataset, protocol or split.

The table across a dataset's splits is one, and so is the table that a user chooses for a paper.
"""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from dbench.errors import InputError, suggest
from dbench.hashing import digest
from dbench.metrics.contract import HELD_OUT_METRIC
from dbench.reporting import views
from dbench.reporting.tables import ScoreColumn, ScoreTable
from dbench.reporting.views import Cell, TableView
from dbench.results.row import Row
from dbench.results.wording import file_name_part

FULL_DATA = "full data"
_READOUTS = (f"oos/{HELD_OUT_METRIC}", HELD_OUT_METRIC)
# In the order of their columns.
SPLIT_MEANINGS = {
    "random": "Images are held out by chance.",
    "composition": "A corner of the factors' grid is held out, though every value occurs in training.",
    "interpolation": "Values that lie between those of training are held out.",
    "extrapolation": "The top values of the factors are held out.",
    "element": "A small box that narrows every factor is held out.",
    "range": "One shape is held out over a range of another factor.",
    "montero_extrapolation": "The upper half of one factor is held out.",
}


@dataclass(frozen=True)
class Condition:
    """Tables that differ only in what their models saw. Their rows stand in the same columns."""

    heading: str
    tables: list[ScoreTable]


@dataclass(frozen=True)
class Line:
    """One model, with its row under each condition that has one."""

    label: str
    seen: str  # the supervision of its rows, which are marked only among those that saw the same
    rows: dict[int, tuple[ScoreTable, Row]]  # by the condition's place
    is_ceiling: bool = False

    @property
    def seeds(self) -> int:
        return statistics.mode(len(row.ok) for _, row in self.rows.values())

    @property
    def first(self) -> tuple[ScoreTable, Row]:
        return self.rows[min(self.rows)]

    @property
    def has_one_setting(self) -> bool:
        rows = [row for _, row in self.rows.values()]
        return all(
            row.facts == rows[0].facts
            or (row.model["settings"], row.overrides) == (rows[0].model["settings"], rows[0].overrides)
            for row in rows
        )

    def row(self, place: int) -> Row:
        return replace(self.rows[place][1], label=self.label)


@dataclass(frozen=True)
class SpanColumn:
    place: int  # of its condition
    table: ScoreTable  # the first there that has the score
    column: ScoreColumn
    heading: str


@dataclass(frozen=True)
class Span:
    """Models by conditions. One table alone is the simplest span."""

    name: str
    title: str
    conditions: list[Condition]
    lines: list[Line]
    given_names: Sequence[str] = ()  # those of its lines that the user wrote

    @property
    def tables(self) -> list[ScoreTable]:
        return [table for condition in self.conditions for table in condition.tables]

    def score_names(self, scores: Sequence[str]) -> dict[str, str]:
        return renamed("column", scores, {one.score for table in self.tables for one in table.columns})

    def columns(self, scores: Sequence[str] = ()) -> list[SpanColumn]:
        """Those of `scores`, given as SCORE or SCORE:NAME, that each condition has. By default its usual ones."""
        names, found = self.score_names(scores), []
        # Held-out rows are judged by a readout, and the full data beside them by the same.
        is_held_out = any(one.score == _READOUTS[0] for table in self.tables for one in table.columns)
        for place, condition in enumerate(self.conditions):
            held = {one.score: (table, one) for table in reversed(condition.tables) for one in table.columns}
            usual = [one.score for one in condition.tables[0].first_columns]
            if len(self.conditions) > 1:
                readouts = [one for one in _READOUTS if is_held_out and one in held]
                usual = (readouts or usual)[:1]
            for score in (score for score in names or usual if score in held):
                table, column = held[score]
                heading = column.headed(names.get(score) or score)
                found.append(SpanColumn(place, table, column, heading))
        return found

    def only(self, labels: Sequence[str]) -> "Span":
        """These lines in this order, each given as LABEL or LABEL:NAME. A model with one line may be named alone."""
        models = [line.first[1].model["name"] for line in self.lines]
        known = {
            model: line for model, line in zip(models, self.lines, strict=True) if models.count(model) == 1
        }
        known |= {line.label: line for line in self.lines}
        names = renamed("row", labels, known)
        chosen = [replace(known[label], label=name or known[label].label) for label, name in names.items()]
        return replace(self, lines=chosen or self.lines, given_names=list(names.values()))

    def view(self, scores: Sequence[str] = (), title: str = "") -> TableView:
        columns = self.columns(scores)
        cells = [self._cells(column) for column in columns]
        ranked: list[list[Cell]] = []
        ceilings: list[list[Cell]] = []
        for line, *own in zip(self.lines, *cells, strict=True):
            table, row = line.first
            count = Cell(row.count if len(line.rows) == 1 else str(line.seeds), line.seeds)
            (ceilings if line.is_ceiling else ranked).append(
                [replace(views.label_cell(table, row), text=line.label), count, *own]
            )
        is_wide = len(self.conditions) > 1
        return TableView(
            title or self.title,
            ["model", "n", *(one.heading for one in columns)],
            ranked,
            ceilings,
            self._notes(columns),
            over=["", "", *(self.conditions[one.place].heading for one in columns)] if is_wide else (),
            terms=views.terms(
                [(one.table, one.column) for one in columns],
                [line.first[1] for line in self.lines],
            ),
        )

    def _cells(self, one: SpanColumn) -> list[Cell]:
        cells, form = [Cell()] * len(self.lines), one.table.number_format(one.column)
        present = {index: line for index, line in enumerate(self.lines) if one.place in line.rows}
        for seen in {line.seen for line in present.values()}:
            rivals = {index: line for index, line in present.items() if line.seen == seen}
            rows = [line.rows[one.place][1] for line in rivals.values()]
            found = views.mean_cells(rows, one.column, form, [line.seeds for line in rivals.values()])
            for (index, line), cell in zip(rivals.items(), found, strict=True):
                cells[index] = replace(cell, mark=None, leads=False) if line.is_ceiling else cell
        return cells

    @property
    def cautions(self) -> list[str]:
        found = [caution for table in self.tables for caution in views.data_cautions(table)]
        found += views.row_cautions([line.row(place) for line in self.lines for place in line.rows])
        return list(dict.fromkeys(found))

    def _notes(self, columns: Sequence[SpanColumn]) -> list[str]:
        places: dict[str, list[str]] = defaultdict(list)
        for place, condition in enumerate(self.conditions):
            rows = [line.row(place) for line in self.lines if place in line.rows]
            for note in (*views.tuning_cautions(rows), *views.failures(rows)):
                places[note].append(condition.heading)
        is_wide = len(self.conditions) > 1
        notes = [f"Under {'; '.join(where)}: " * is_wide + note for note, where in places.items()]
        if len({line.seen for line in self.lines if not line.is_ceiling}) > 1:
            notes.append("Rows are marked only among those with the same supervision.")
        if any(line.is_ceiling for line in self.lines):
            notes.append(views.CEILING_NOTE)
        # A name of the user's may hide what a model saw.
        notes += [
            f"Supervision of {line.label}: {line.seen}." for line in self.lines if line.seen not in line.label
        ]
        if unlike := [line.label for line in self.lines if not line.has_one_setting]:
            notes.append(f"Settings differ between the columns for {', '.join(unlike)}.")
        scorings: dict[str, set[str]] = defaultdict(set)
        for one in columns:
            scorings[one.column.metric].add(one.table.scoring["metric", one.column.metric])
        notes += [
            f"The columns differ in the version or settings of {name}."
            for name, one in scorings.items()
            if len(one) > 1
        ]
        return [*notes, views.MEANS_NOTE]


def span_of(
    tables: Sequence[ScoreTable], headings: Sequence[str] = (), name: str = "", title: str = ""
) -> Span:
    """`headings` has one for each table, which may be empty."""
    groups: list[list[ScoreTable]] = []
    for table in tables:
        if group := next((one for one in groups if all(table.stands_beside(other) for other in one)), None):
            group.append(table)
        else:
            groups.append([table])
    words = [(one.dataset, one.protocol, ", ".join(one.changes) or FULL_DATA) for one, *_ in groups]
    varies = [len(set(part)) > 1 for part in zip(*words, strict=True)]
    given = {table.name: heading for table, heading in zip(tables, headings, strict=False) if heading}
    conditions = []
    for group, own in zip(groups, words, strict=True):
        usual = ", ".join(itertools.compress(own, varies)) if words.count(own) == 1 else group[0].title
        conditions.append(
            Condition(next((given[one.name] for one in group if one.name in given), usual), group)
        )
    shared = [
        word for word, differs in zip(words[0], varies, strict=True) if not differs and word != FULL_DATA
    ]
    title = title or (tables[0].title if len(tables) == 1 else ", ".join(shared) or "Scores")
    return Span(
        name or "-".join(one[0].name for one in groups),
        title,
        conditions,
        _lines(conditions, not any(varies[:2])),
    )


def _lines(conditions: Sequence[Condition], by_settings: bool) -> list[Line]:
    """Rows are one model's if they have the same label or, within a dataset and protocol, the same settings."""
    lines = [
        Line(row.label, table.seen, {place: (table, row)})
        for place, condition in enumerate(conditions)
        for table in condition.tables
        for row in table.rows
    ]
    if by_settings:
        lines = _joined(lines, lambda _, row: [row.model["name"], row.facts])
    lines = _joined(lines, lambda label, row: [label, row.model["version"], row.model["source_digest"]])
    kinds = list(dict.fromkeys(line.seen for line in lines))
    if len(kinds) > 1:
        lines = [
            replace(
                line,
                label=views.with_remark(line.label, line.seen),
                is_ceiling=ScoreTable.is_ceiling(*line.first),
            )
            if line.seen
            else line
            for line in lines
        ]
    uses = Counter(line.label for line in lines)
    for index, line in enumerate(lines):
        if uses[line.label] > 1:
            remark = f"id={line.first[1].configuration_id[:8]}"
            lines[index] = replace(line, label=views.with_remark(line.label, remark))
    return sorted(lines, key=lambda line: (line.is_ceiling, kinds.index(line.seen)))


def _joined(lines: Sequence[Line], identity: Callable[[str, Row], object]) -> list[Line]:
    """Each line joins the first earlier one of its identity that has none of its conditions."""
    joined: list[Line] = []
    places: dict[str, list[int]] = defaultdict(list)
    for line in lines:
        alike = places[digest([line.seen, identity(line.label, line.first[1])])]
        if vacant := [index for index in alike if joined[index].rows.keys().isdisjoint(line.rows)]:
            earlier = joined[vacant[0]]
            label = min(earlier.label, line.label, key=len)
            joined[vacant[0]] = Line(label, line.seen, earlier.rows | line.rows)
        else:
            alike.append(len(joined))
            joined.append(line)
    return joined


def split_spans(tables: Sequence[ScoreTable]) -> list[Span]:
    """One for each dataset and protocol that has rows on several named splits, with the models that have any."""
    families: dict[tuple[str, str], dict[tuple[str | None, str], ScoreTable]] = defaultdict(dict)
    for table in tables:
        if not table.custom and table.sample["dataset"]["overrides"].keys() <= {"dataset.split"}:
            # Tables come largest first, so a stray incomparable record displaces nothing.
            families[table.dataset, table.protocol].setdefault((table.split, table.seen), table)
    spans = []
    for (dataset, protocol), family in families.items():
        if len({split for split, _ in family if split}) < 2:
            continue
        kinds = {seen for split, seen in family if split}
        chosen = sorted(
            (table for table in family.values() if table.seen in kinds),
            key=lambda one: ((None, *SPLIT_MEANINGS, one.split).index(one.split), one.split or "", one.seen),
        )
        name = f"{file_name_part(dataset)}-{file_name_part(protocol)}-splits"
        headings = [one.split or FULL_DATA for one in chosen]
        span = span_of(chosen, headings, name, f"{dataset}, {protocol}: across splits")
        lines = [line for line in span.lines if any(table.split for table, _ in line.rows.values())]
        spans.append(replace(span, lines=lines))
    return spans


def renamed(kind: str, choices: Sequence[str], known: Collection[str]) -> dict[str, str]:
    """What each KNOWN or KNOWN:NAME chooses -> its name, which is empty if none is given."""
    names = {}
    for choice in choices:
        # A label may hold a colon itself.
        if not (fitting := [one for one in known if f"{choice}:".startswith(f"{one}:")]):
            raise InputError(f"There is no {kind} {choice!r}. {suggest(choice.partition(':')[0], known)}")
        found = max(fitting, key=len)
        names[found] = choice[len(found) + 1 :].strip()
    return names
