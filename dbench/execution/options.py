"""How to execute. None of this is part of a run's identity."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from importlib.util import find_spec

from dbench.errors import InputError, suggest

EXECUTORS = ("local", "slurm")
# These networks leave most of a GPU idle. Sixteen replayed runs were no faster than eight.
RUNS_PER_GPU = 8
# An eager run is bound by its host, so each has a process and a core.
WORKERS_PER_GPU = 4

_LEAST = {
    "jobs": 1,
    "threads": 1,
    "checkpoint_seconds": 0,
    "score_every": 1,
    "slurm_time": 2,  # a job is requeued in its last minute and a half
    "slurm_gpus": 0,
    "slurm_runs_per_job": 1,
}
_SBATCH_OPTION = re.compile(r"(--)?[a-z][a-z_-]*(=.+)?")


@dataclass(frozen=True, kw_only=True)
class Options:
    dry_run: bool = False
    estimate: bool = False
    device: str = "auto"
    jobs: int | None = None
    threads: int = 1
    retry_failed: bool = False
    checkpoint_seconds: float = 15.0
    score_every: int | None = None
    tensorboard: bool = False
    compile: bool = False
    deterministic: bool = False
    executor: str = "local"
    slurm_partition: str | None = None
    slurm_time: int | None = None  # minutes
    slurm_gpus: int | None = None
    slurm_runs_per_job: int | None = None
    slurm_option: Sequence[str] | None = None  # further sbatch options, as in "account=lab"

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            if (value := getattr(self, name)) is not None and not value >= least:
                raise InputError(f"{_flag(name)} must be at least {least}, not {value}.")
        if self.tensorboard and not find_spec("tensorboard"):
            raise InputError("--tensorboard needs TensorBoard. Install it with: pip install tensorboard")
        if self.executor not in EXECUTORS:
            raise InputError(f"Unknown executor {self.executor!r}. {suggest(self.executor, EXECUTORS)}")
        for name in (one.name for one in fields(self) if one.name.startswith("slurm_")):
            if getattr(self, name) is not None and self.executor != "slurm":
                raise InputError(f"{_flag(name)} has no effect here. Add --executor slurm, or remove it.")
        if self.slurm_partition is not None and not re.fullmatch(r"[\w.,+-]+", self.slurm_partition):
            raise InputError(f"{self.slurm_partition!r} is no partition's name. `sinfo` lists them.")
        if isinstance(self.slurm_option, str):
            object.__setattr__(self, "slurm_option", [self.slurm_option])
        for option in self.slurm_option or ():
            if not (_SBATCH_OPTION.fullmatch(option) and option.isprintable()):
                raise InputError(f"Cannot read --slurm-option {option!r}. Write it as in account=my_lab.")

    @property
    def only_plans(self) -> bool:
        return self.dry_run or self.estimate


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
