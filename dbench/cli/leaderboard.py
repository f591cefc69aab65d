"""Build tables, boxplots and a site from result records.

With no RESULTS, a checkout rebuilds leaderboards/ from leaderboards/records; anywhere else, ./results is read.
Exit status 1 means that a file had to be left out, or that --check found stale tables.
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dbench.errors import InputError, suggest

if TYPE_CHECKING:
    from dbench.reporting.tables import ScoreTable

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results", nargs="*", type=Path, metavar="RESULTS", help="folders written by `dbench run`"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: leaderboard/ in the first RESULTS")
    parser.add_argument(
        "--format",
        metavar="NAMES",
        help="any of markdown,html,latex,csv,json,figures, or terminal alone (default: all)",
    )
    parser.add_argument(
        "--selection",
        choices=("all", "best", "udr"),
        default="all",
        help="what to print: all seeds (default), the best seed by the labels, or UDR's choice; pages show all three",
    )
    parser.add_argument("--by", metavar="RULE", help="print each row's best seed by this score, or by udr")
    parser.add_argument(
        "--check",
        action="store_true",
        help="write nothing; fail if the tables (in a checkout, the committed ones) are stale",
    )
    excerpt = parser.add_argument_group("print one LaTeX table of your choice, and write nothing")
    for flag, metavar, about in (
        (
            "--table",
            "NAME[:HEADING]",
            "as in xyc-quick; repeat it to set datasets, protocols or splits side by side",
        ),
        ("--row", "LABEL[:NAME]", "repeat it, in order"),
        ("--column", "SCORE[:NAME]", "repeat it, in order"),
    ):
        excerpt.add_argument(flag, action="append", default=[], metavar=metavar, help=about)
    excerpt.add_argument("--caption", metavar="TEXT")
    excerpt.add_argument(
        "--latex-names", action="store_true", help="your names, headings and caption are LaTeX, not text"
    )


def execute(arguments: argparse.Namespace) -> int:
    from dbench.reporting import outputs, terminal
    from dbench.reporting.collection import collect, committed_records
    from dbench.reporting.pages import lay_out

    formats = _formats(arguments.format, outputs.FORMATS)
    if arguments.check and not outputs.TEXT_FORMATS.keys() & formats:
        raise InputError("--check compares text files, and --format names none. Leave --format out.")
    is_excerpt = (
        arguments.table or arguments.row or arguments.column or arguments.caption or arguments.latex_names
    )
    if is_excerpt and (arguments.check or arguments.out or arguments.by or arguments.selection != "all"):
        raise InputError(
            "The LaTeX table has the means of all seeds. Leave out --check, --out, --by and --selection."
        )
    roots, usual_out = _folders([path.expanduser() for path in arguments.results])
    out = arguments.out.expanduser() if arguments.out else usual_out
    if arguments.check and not arguments.format:
        is_checkout = not (arguments.results or arguments.out) and committed_records()
        formats = list(outputs.COMMITTED if is_checkout else outputs.TEXT_FORMATS)
    collection = collect(roots)
    stale = []
    if arguments.check:
        stale = outputs.stale_files(lay_out(collection, out), out, formats)
        for name in stale:
            print(f"stale: {out / name}")
        print("Run the same command without --check to rebuild." if stale else f"{out} is up to date.")
    elif is_excerpt:
        print(_excerpt(collection.tables, arguments))
    else:
        board = lay_out(collection, out)
        if formats:
            outputs.write_leaderboard(board, out, formats)
        print(terminal.format_tables(collection.tables, arguments.selection, arguments.by))
        for view in (*(replace(page.views[0], title=page.title) for page in board.spans), *board.overview):
            print(f"\n\n{terminal.format_titled(view)}")
        if formats:
            print(f"\nWritten to {out}: {', '.join(formats)}.")
    for problem in collection.problems:
        log.warning("%s", problem.describe(full_paths=True))
    return 1 if stale or any(problem.fault for problem in collection.problems) else 0


def _excerpt(tables: "list[ScoreTable]", arguments: argparse.Namespace) -> str:
    from dbench.reporting.formats import latex_table
    from dbench.reporting.spans import renamed, span_of, split_spans

    splits = {span.name: span for span in split_spans(tables)}
    known = {table.name: [table] for table in tables} | {name: span.tables for name, span in splits.items()}
    if not arguments.table and len(tables) > 1:
        raise InputError(f"Give --table with one of {', '.join(known)}.")
    headings = renamed("table", arguments.table or [tables[0].name], known)
    if len(headings) == 1 and (name := next(iter(headings))) in splits:
        span = splits[name]
    else:
        chosen = {
            one.name: (one, heading if one.name == name else "")
            for name, heading in headings.items()
            for one in known[name]
        }
        span = span_of([table for table, _ in chosen.values()], [heading for _, heading in chosen.values()])
    span = span.only(arguments.row)
    view = span.view(arguments.column, arguments.caption or "")
    own = [
        *headings.values(),
        *span.given_names,
        *span.score_names(arguments.column).values(),
        arguments.caption or "",
    ]
    return latex_table(view, span.name, span.cautions, own if arguments.latex_names else ())


def _formats(names: str | None, known: tuple[str, ...]) -> list[str]:
    chosen = set(known) if names is None else {name.strip().lower() for name in names.split(",")}
    for name in sorted(chosen - {*known, "terminal"}):
        raise InputError(f"Unknown format {name!r}. {suggest(name, [*known, 'terminal'])}")
    return [name for name in known if name in chosen]


def _folders(named: list[Path]) -> tuple[list[Path], Path]:
    """What to read, and where to write unless told otherwise."""
    from dbench.reporting.collection import committed_records, local_results

    if not named and (records := committed_records()):
        return [records], records.parent
    roots = named or [local_results()]
    return roots, (roots[0].parent if roots[0].is_file() else roots[0]) / "leaderboard"
