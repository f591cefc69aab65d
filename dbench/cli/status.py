"""Show how far the runs in a results folder have come.

It reads the folder alone, so it works from any machine that sees it, with or without a command at work.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, get_args

if TYPE_CHECKING:
    from dbench.execution.status import RunStatus


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="*", default=["results"], metavar="RESULTS", help="default: results")
    parser.add_argument("--json", action="store_true", help="print a list of objects, one for each run")


def execute(arguments: argparse.Namespace) -> int:
    from dbench.execution.status import run_statuses

    runs = run_statuses(arguments.results)
    print(json.dumps([asdict(run) for run in runs], indent=1, default=str) if arguments.json else _text(runs))
    return 0


def _text(runs: Sequence["RunStatus"]) -> str:
    from tabulate import tabulate

    from dbench.execution.status import State
    from dbench.results.wording import printable

    totals, by_row, titles = (
        Counter(run.state for run in runs),
        defaultdict[object, Counter[str]](Counter),
        {},
    )
    for run in runs:
        by_row[run.folder.parent][run.state] += 1
        titles[run.folder.parent] = printable(run.row)
    states = get_args(State)
    lines = [[*(by_row[row][state] for state in states), title] for row, title in titles.items()]
    details = [printable(_detail(run)) for run in runs if run.cause or run.state in ("running", "stopped")]
    summary = f"{len(runs)} runs: " + ", ".join(
        f"{totals[state]} {state}" for state in states if totals[state]
    )
    return "\n\n".join(filter(None, [tabulate(lines, [*states, ""]), "\n".join(details), f"{summary}."]))


def _detail(run: "RunStatus") -> str:
    from dbench.results.wording import named_values

    text = f"{run.row}, seed {run.seed}: {run.state}"
    if run.step is not None and run.state != "finished":
        text += f" at step {run.step}" + (f" of {run.steps}" if run.steps else "")
    if run.latest:
        text += f" ({named_values(run.latest)})"
    return f"{text}: {run.cause}" if run.cause else text
