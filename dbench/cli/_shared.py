"""Flags and output that several commands have in common."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dbench.execution.runner import Outcome

log = logging.getLogger(__name__)

_EXECUTION_FLAGS: dict[str, dict[str, Any]] = {
    "device": {"help": "auto (CUDA, else MPS, else the CPU), cpu, cuda, cuda:N or mps"},
    "jobs": {"type": int, "metavar": "N", "help": "runs side by side (default: one a core, or four a GPU)"},
    "threads": {"type": int, "metavar": "N", "help": "threads for each run (default: 1)"},
}
_TRAINING_FLAGS: dict[str, dict[str, Any]] = {
    "retry_failed": {"action": "store_true", "help": "try failed seeds again"},
    "checkpoint_seconds": {"type": float, "metavar": "S", "help": "time between checkpoints (default: 15)"},
    "compile": {"action": "store_true", "help": "use torch.compile"},
    "deterministic": {"action": "store_true", "help": "make GPU runs repeat exactly, at some cost in speed"},
}


def add_plugin_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin", action="append", default=[], metavar="FILE", help="a Python file that registers something"
    )


def add_gin_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gin-file", action="append", default=[], metavar="FILE", help="settings, as gin")
    parser.add_argument(
        "--bind",
        action="append",
        default=[],
        metavar="BINDING",
        help="one setting, as in 'training.steps=500'",
    )


def add_execution_flags(parser: argparse.ArgumentParser, training: bool = True) -> None:
    group = parser.add_argument_group("execution")
    for name, flag in (_EXECUTION_FLAGS | (_TRAINING_FLAGS if training else {})).items():
        group.add_argument(f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, **flag)


def execution_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        name: getattr(arguments, name) for name in _EXECUTION_FLAGS | _TRAINING_FLAGS if name in arguments
    }


def report(outcome: "Outcome", folders: list[Path]) -> int:
    """Print the tables, then what went wrong. Returns the exit status."""
    from dbench.reporting.terminal import format_records

    for record in outcome.records:
        for notice in record["notices"]:
            log.warning("%s", notice)
        for name, metric in record["metrics"].items():
            for reason in metric["skipped"].values():
                log.warning("%s does not apply on %s: %s", name, record["dataset"]["name"], reason)
    if outcome.records:
        print(format_records(outcome.records))
        print("\nEach seed's result.json, weights.pt and history.csv are under:")
        print("\n".join(f"  {folder}" for folder in dict.fromkeys(folders)))
    for problem in outcome.problems:
        log.error("%s", problem)
    return 1 if outcome.problems else 0
