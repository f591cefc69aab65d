"""Flags and output that several commands have in common."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dbench.execution.options import Options
    from dbench.execution.plan import Row
    from dbench.execution.runner import Outcome

log = logging.getLogger(__name__)

SEEDS_HELP = "a count (20 is seeds 0 to 19), a range 5-9, or a list 3,7"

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
    "executor": {"metavar": "NAME", "help": "local (the default), or slurm to submit job arrays"},
    "slurm_partition": {"metavar": "NAME", "help": "default: the cluster's"},
    "slurm_time": {"type": int, "metavar": "MINUTES", "help": "before a job is requeued (default: 240)"},
    "slurm_gpus": {
        "type": int,
        "metavar": "N",
        "help": "GPUs for each job (default: 0; 1 with --device cuda)",
    },
    "slurm_runs_per_job": {"type": int, "metavar": "N", "help": "default: --jobs, else four a GPU, else 1"},
    "slurm_option": {"action": "append", "metavar": "KEY=VALUE", "help": "for sbatch, as in account=my_lab"},
}
_MOST_FOLDERS_SHOWN = 12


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


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    """What `run` and `sweep` have in common."""
    parser.add_argument("--steps", type=int, metavar="N", help="training steps; marks the runs as custom")
    parser.add_argument("--metrics", metavar="NAMES", help="a,b or all or none (default: the protocol's)")
    add_gin_flags(parser)
    add_plugin_flag(parser)
    parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR", help="default: results")
    parser.add_argument("--dry-run", action="store_true", help="show what is done and what remains")
    parser.add_argument(
        "--estimate", action="store_true", help="--dry-run, with the cost from a few timed steps"
    )
    add_execution_flags(parser)


def training_request(arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags of `run` and `sweep` that say what to train, under their names in Python."""
    same = ("model", "dataset", "seeds", "protocol", "steps", "metrics")
    renamed = {"gin_files": arguments.gin_file, "bindings": arguments.bind, "plugins": arguments.plugin}
    return {name: getattr(arguments, name) for name in same} | renamed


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


def execution_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        name: getattr(arguments, name) for name in _EXECUTION_FLAGS | _TRAINING_FLAGS if name in arguments
    }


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
