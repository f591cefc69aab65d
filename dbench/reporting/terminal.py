"""Tables for a terminal."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tabulate import tabulate

from dbench.reporting import views
from dbench.reporting.factors import row_factors
from dbench.reporting.tables import ScoreTable, build_tables
from dbench.reporting.views import TableView
from dbench.results.record import Record
from dbench.results.wording import printable

WIDTH = 120
_LABEL_WIDTH = 36
_GAP = 2
_MOST_FACTOR_TABLES = 12
_MARKS = {"best": "*", "tied": "†", None: ""}

SELECTIONS: dict[str, Callable[[ScoreTable], TableView | None]] = {
    "all": lambda table: views.all_seeds(table, brief=True),
    "best": views.best_of_n,
    "udr": views.chosen_by_udr,
}
_NOTHING = {
    "best": "No score has a direction to choose by.",
    "udr": "No UDR is stored for these seeds. Add it with `dbench evaluate RESULTS --udr`.",
}


def format_records(records: Iterable[Record]) -> str:
    """One table of mean ± SE for each dataset and protocol among `records`."""
    return format_tables(_tables_of(records))


def format_factors(records: Iterable[Record]) -> str:
    """What became of each factor in each row, or nothing if the records do not say."""
    found = [
        replace(view, title=f"{row.label} on {table.title}: {view.title[0].lower()}{view.title[1:]}")
        for table in _tables_of(records)
        for row in table.rows
        if (view := row_factors(row))
    ]
    if len(found) > _MOST_FACTOR_TABLES:
        return "The pages of `dbench leaderboard` say what became of each factor in each of these rows."
    return "\n\n".join(map(format_titled, [*(replace(view, notes=[]) for view in found[:-1]), *found[-1:]]))


def _tables_of(records: Iterable[Record]) -> list[ScoreTable]:
    return build_tables({record["id"]: record for record in records}.values())


def format_tables(tables: Sequence[ScoreTable], selection: str = "all", by: str | None = None) -> str:
    blocks, selection = [], by or selection
    for table in tables:
        view = views.chosen_by(table, by) if by else SELECTIONS[selection](table)
        title = f"{table.title}: {view.title[0].lower()}{view.title[1:]}" if view else table.title
        heading = _wrapped([title + (", mean ± SE" if selection == "all" else ""), *views.cautions(table)])
        blocks.append(f"{heading}\n\n{format_view(view) if view else _NOTHING[selection]}")
    return "\n\n\n".join(blocks)


def format_titled(view: TableView, above: Sequence[str] = ()) -> str:
    return f"{_wrapped([*above, view.title])}\n\n{format_view(view)}"


def format_view(view: TableView) -> str:
    """Columns that do not fit the width go on in a further block, under the same labels."""
    cells = [
        [printable(cell.text) + _MARKS[cell.mark] for cell in line]
        for line in [*view.lines, *view.references]
    ]
    for line in cells:
        line[0] = textwrap.fill(line[0], _LABEL_WIDTH, subsequent_indent=" ", break_on_hyphens=False)
    headings = [
        f"{printable(over)}\n" * bool(over) + _two_lines(printable(heading))
        for over, heading in view.full_headings
    ]
    if view.ends_in_words:
        room = max(_LABEL_WIDTH, WIDTH - sum(_widths(headings[:-1], cells)))
        for line in cells:
            line[-1] = textwrap.fill(line[-1], room, subsequent_indent=" ", break_on_hyphens=False)
    blocks = [
        tabulate(
            [[line[i] for i in block] for line in cells], [headings[i] for i in block], disable_numparse=True
        )
        for block in _blocks(_widths(headings, cells))
    ]
    notes = [*view.legend("*"), *view.notes]
    return "\n\n".join([*blocks, *([_wrapped(notes)] if notes else [])])


def _widths(headings: Sequence[str], cells: Sequence[Sequence[str]]) -> list[int]:
    return [
        max(_width(heading) + _GAP, *(_width(line[index]) for line in cells)) + _GAP
        for index, heading in enumerate(headings)
    ]


def _blocks(widths: Sequence[int]) -> list[list[int]]:
    """As few blocks as fit the width, filled evenly."""

    def filled(room: int) -> list[list[int]]:
        blocks = [[0]]
        for index in range(1, len(widths)):
            if len(blocks[-1]) > 1 and sum(widths[i] for i in blocks[-1]) + widths[index] > room:
                blocks.append([0])
            blocks[-1].append(index)
        return blocks

    fewest = len(filled(WIDTH + _GAP))
    return next(blocks for room in range(WIDTH + _GAP + 1) if len(blocks := filled(room)) == fewest)


def _two_lines(heading: str) -> str:
    return "/\n".join(heading.rsplit("/", 1)) if len(heading) > 16 else heading


def _width(text: str) -> int:
    return max(map(len, text.split("\n")))


def _wrapped(paragraphs: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(printable(one), WIDTH, subsequent_indent="  ") for one in paragraphs)
