"""Train models over many seeds, score them and print the table.

Finished seeds are never run again, and an interrupted one resumes, so repeating a command is safe.
"""

import argparse
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

import dbench
from dbench.cli import _flags

if TYPE_CHECKING:
    from dbench.execution.runner import Outcome

log = logging.getLogger(__name__)

_MOST_FOLDERS_SHOWN = 12


def configure(parser: argparse.ArgumentParser) -> None:
    _flags.add_request_flags(parser, seeds="1")
    _flags.add_training_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    return report(dbench.run(**_flags.training_request(arguments)))


def report(outcome: "Outcome", tables: Callable[[], str] | None = None) -> int:
    """Print what came of a command's runs. `tables` replaces those of the records alone. Gives the exit status."""
    from dbench.reporting.terminal import format_factors, format_records

    for record in outcome:
        for name, metric in record["metrics"].items():
            for reason in metric["skipped"].values():
                log.warning("%s does not apply on %s: %s", name, record["dataset"]["name"], reason)
    if outcome.queued:
        print(
            f"{outcome.queued} runs are in Slurm's queue. `dbench status` on the results folder follows them. "
            "Once they have ended, the same command carries on, or prints the table."
        )
    elif outcome:
        folders = list(dict.fromkeys(outcome.folders))
        while len(folders) > _MOST_FOLDERS_SHOWN:
            folders = list(dict.fromkeys(folder.absolute().parent for folder in folders))
        print(tables() if tables else format_records(outcome))
        print("\nEach seed's result.json, weights.pt and history.csv are under:")
        print("\n".join(f"  {folder}" for folder in folders))
        if factors := format_factors(outcome):
            print(f"\n{factors}")
    if outcome.report:
        print(outcome.report)
    return 1 if outcome.problems else 0
