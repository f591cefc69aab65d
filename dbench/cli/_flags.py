"""Flags that several commands have in common."""

import argparse
from pathlib import Path
from typing import Any

SEEDS_HELP = "a count (20 is seeds 0 to 19), a range 5-9, or a list 3,7"

_EXECUTION_FLAGS: dict[str, dict[str, Any]] = {
    "device": {"help": "auto (CUDA, else the CPU), cpu, cuda, cuda:N or mps"},
    "jobs": {
        "type": int,
        "metavar": "N",
        "help": "runs side by side (default: one a core, or up to eight a GPU)",
    },
    "threads": {"type": int, "metavar": "N", "help": "threads for each run (default: 1)"},
}
_TRAINING_FLAGS: dict[str, dict[str, Any]] = {
    "retry_failed": {"action": "store_true", "help": "try failed seeds again"},
    "checkpoint_seconds": {"type": float, "metavar": "S", "help": "time between checkpoints (default: 15)"},
    "score_every": {"type": int, "metavar": "STEPS", "help": "add scores to history.csv during training"},
    "tensorboard": {"action": "store_true", "help": "also write the curves for TensorBoard"},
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
    "slurm_runs_per_job": {"type": int, "metavar": "N", "help": "default: --jobs, else eight a GPU, else 1"},
    "slurm_option": {"action": "append", "metavar": "KEY=VALUE", "help": "for sbatch, as in account=my_lab"},
}


def add_plugin_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin", action="append", default=[], metavar="FILE", help="a Python file that registers something"
    )


def add_trained_run(
    parser: argparse.ArgumentParser,
    dataset: str = "the training data, which only unfinished and older runs need",
) -> None:
    add = parser.add_argument
    add("run", metavar="RUN_OR_ROW", help="the folder of one seed, or of a row of seeds")
    add(
        "--by",
        metavar="RULE",
        help="what chooses a row's seed: a score, or udr (default: what it was tuned by)",
    )
    add("--dataset", metavar="PATH", help=dataset)
    add_plugin_flag(parser)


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


def add_request_flags(parser: argparse.ArgumentParser, seeds: str) -> None:
    parser.add_argument("--model", required=True, metavar="NAMES", help="one or more, with commas between")
    parser.add_argument("--dataset", required=True, metavar="NAMES", help="names, or paths of your own data")
    parser.add_argument("--seeds", default=seeds, help=f"{SEEDS_HELP} (default: {seeds})")
    parser.add_argument("--protocol", default="paper", help="see `dbench list protocols` (default: paper)")


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    """What `run`, `sweep` and `tune` have in common."""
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
    """The flags of `run`, `sweep` and `tune`, under their names in Python."""
    same = ("model", "dataset", "seeds", "protocol", "steps", "metrics", "out", "dry_run", "estimate")
    renamed = {"gin_files": arguments.gin_file, "bindings": arguments.bind, "plugins": arguments.plugin}
    return {name: getattr(arguments, name) for name in same} | renamed | execution_options(arguments)


def execution_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        name: getattr(arguments, name) for name in _EXECUTION_FLAGS | _TRAINING_FLAGS if name in arguments
    }
