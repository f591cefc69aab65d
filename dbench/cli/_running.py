"""Carrying out the runs that a command asks for, and printing what came of them."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dbench.execution.options import Options
    from dbench.execution.plan import Row
    from dbench.execution.runner import Outcome

log = logging.getLogger(__name__)

_MOST_FOLDERS_SHOWN = 12


def carry_out(rows: list["Row"], options: "Options", arguments: argparse.Namespace, settings: bool) -> int:
    """Train `rows`, or describe them, with their `settings` or without. Returns the exit status."""
    from dbench.execution.describe import describe_plan
    from dbench.execution.estimate import describe_cost
    from dbench.execution.plan import needs_fetching, plan_jobs
    from dbench.execution.runner import execute
    from dbench.execution.slurm import require_slurm

    dry_run = arguments.dry_run or arguments.estimate
    if options.executor == "slurm" and not dry_run:
        require_slurm()
    jobs = plan_jobs(rows, arguments.out.expanduser(), dry_run)
    if dry_run:
        print(describe_plan(rows, jobs, options, settings), flush=True)
        if arguments.estimate:
            print(describe_cost(jobs, options))
            if unfetched := sum(len(row.seeds) for row in rows if needs_fetching(row)):
                print(f"# That leaves out {unfetched} runs whose data is not here yet.")
        return 0
    return report(execute(jobs, options), [job.folder.path.parent for job in jobs])


def report(outcome: "Outcome", folders: list[Path]) -> int:
    """Print the tables, then what went wrong. Returns the exit status."""
    from dbench.reporting.terminal import format_records
    from dbench.reporting.text import printable

    for record in outcome.records:
        for notice in record["notices"]:
            log.warning("%s", notice)
        for name, metric in record["metrics"].items():
            for reason in metric["skipped"].values():
                log.warning("%s does not apply on %s: %s", name, record["dataset"]["name"], reason)
    if outcome.queued:
        print(
            f"{outcome.queued} runs are in Slurm's queue. `dbench status` on the results folder follows them. "
            "Once they have ended, the same command prints the table."
        )
    elif outcome.records:
        folders = list(dict.fromkeys(folders))
        while len(folders) > _MOST_FOLDERS_SHOWN:
            folders = list(dict.fromkeys(folder.absolute().parent for folder in folders))
        print(format_records(outcome.records))
        print("\nEach seed's result.json, weights.pt and history.csv are under:")
        print("\n".join(f"  {folder}" for folder in folders))
    for problem in outcome.problems:
        log.error("%s", printable(problem))
    return 1 if outcome.problems else 0
