"""Compare two rows: the difference with Welch's interval and p-value, and how often a seed of A beats one of B.

A and B are row labels, such as dae or 'dae (euler=False)', or paths of row folders. They are compared in every
table that holds both.
"""

import argparse
import json
import logging
import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from dbench.errors import InputError, suggest

if TYPE_CHECKING:
    from dbench.reporting.comparison import Comparison
    from dbench.reporting.tables import ScoreTable
    from dbench.results.row import Row

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A")
    parser.add_argument("b", metavar="B")
    parser.add_argument(
        "results",
        nargs="*",
        metavar="RESULTS",
        help="where to look (default: ./results and leaderboards/records)",
    )
    parser.add_argument("--dataset", metavar="NAME", help="only this dataset")
    parser.add_argument("--protocol", metavar="NAME", help="only this protocol")
    parser.add_argument("--all-scores", action="store_true", help="not only the headline scores")
    parser.add_argument("--json", action="store_true", help="print JSON")


def execute(arguments: argparse.Namespace) -> int:
    from dbench.reporting import terminal, views
    from dbench.reporting.collection import RESULTS, collect, committed_records, local_results
    from dbench.reporting.comparison import find_comparisons

    sides = (arguments.a, arguments.b)
    folders = [side for side in sides if any("result.json" in names for _, _, names in os.walk(side))]
    roots = [*folders, *arguments.results]
    if len(folders) < len(sides) and not arguments.results:
        committed = committed_records()
        roots += [committed] if committed else []
        roots += [local_results()] if RESULTS.is_dir() or not committed else []
    collection = collect(roots, every_winner=bool(folders))
    for problem in collection.problems:
        log.warning("%s", problem.describe(full_paths=True))
    in_folder = {
        side: {row.configuration_id for table in collect([side]).tables for row in table.rows}
        for side in folders
    }
    tables = _only(_only(collection.tables, "dataset", arguments.dataset), "protocol", arguments.protocol)
    comparisons = find_comparisons(tables, arguments.a, arguments.b, in_folder, _defaults)
    if arguments.json:
        print(json.dumps([_as_json(one, arguments.all_scores) for one in comparisons], indent=1))
    else:
        blocks = (
            terminal.format_titled(
                one.view(arguments.all_scores), [one.table.title, *views.cautions(one.table)]
            )
            for one in comparisons
        )
        print("\n\n\n".join(blocks))
    return 1 if any(problem.fault for problem in collection.problems) else 0


def _defaults(row: "Row") -> dict[str, Any]:
    from dbench.config.spec import Training
    from dbench.registry import MODELS
    from dbench.settings import declared_settings

    name = row.model["name"]
    owners = {"training": Training, **({name: MODELS.get(name).target} if name in MODELS else {})}
    return {
        f"{owner}.{setting}": parameter.default
        for owner, target in owners.items()
        for setting, parameter in declared_settings(target).items()
    }


def _only(tables: list["ScoreTable"], kind: str, name: str | None) -> list["ScoreTable"]:
    if name is None:
        return tables
    wanted = name.lower().replace("_", "-")
    if kept := [table for table in tables if getattr(table, kind).lower().replace("_", "-") == wanted]:
        return kept
    raise InputError(
        f"No record has the {kind} {name!r}. {suggest(name, {ascii(getattr(one, kind))[1:-1] for one in tables})}"
    )


def _as_json(comparison: "Comparison", every_score: bool) -> dict[str, Any]:
    rows = {"a": comparison.a, "b": comparison.b}
    scores = {
        column.score: {side: asdict(row.summaries[column.score]) for side, row in rows.items()}
        | asdict(found)
        for column, found in comparison.differences(every_score).items()
    }
    sides = {
        side: {"label": row.label, "n": len(row.ok), "failed": len(row.failed)} for side, row in rows.items()
    }
    return {"table": comparison.table.title, **sides, "scores": scores, "left_out": list(comparison.unlike)}
