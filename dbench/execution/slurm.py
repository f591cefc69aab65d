"""Handing jobs to Slurm as job arrays, through submitit.

Each task of an array gives its share to the dispatcher, so nothing here needs to stay alive. What is
finished comes from the results folder, and what is queued from `squeue` and the lists in OUT/.slurm/.
"""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import filelock

from dbench.errors import InputError
from dbench.execution.dispatch import Dispatcher
from dbench.execution.jobs import Job
from dbench.execution.options import RUNS_PER_GPU, WORKERS_PER_GPU, Options
from dbench.files import write_text
from dbench.plugins import load_listed
from dbench.results.wording import run_title

log = logging.getLogger(__name__)

_MINUTES = 240
_WARNING_SECONDS = 60
_MOST_TIMEOUTS = 200
_ARRAY_SIZE = 1000  # within Slurm's default MaxArraySize
_NAME_PREFIX = "dbench-"
# Requeueing and the detection of queued runs depend on these.
_OWN_OPTIONS = {"array", "error", "job-name", "no-requeue", "nodes", "ntasks", "output", "signal", "time"}
# sbatch(1) names its variables after its options, except for these.
_ALIASES = {"array-inx": "array", "timelimit": "time", "req-switch": "switches"}
_GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
# These describe the cluster or the user's defaults, and not a job that the command happens to run in.
_KEPT_VARIABLES = ("SBATCH_", "SLURM_ACCOUNT", "SLURM_CLUSTERS", "SLURM_CONF", "SLURM_JWT")


@dataclass(frozen=True)
class Request:
    """What each Slurm job asks for and does."""

    gpus: int
    runs: int
    minutes: int
    cpus: int
    options: Options  # of the local command inside it

    @classmethod
    def of(cls, options: Options) -> "Request":
        device, gpus = options.device.lower(), options.slurm_gpus
        reserved = _reserved_gpus(_sbatch_options(options))
        if gpus is None:
            gpus = int(device == "cuda") if reserved is None else reserved
        if reserved not in (None, gpus):
            raise InputError(
                f"--slurm-gpus asks for {gpus} GPUs and --slurm-option for {reserved}. Leave out --slurm-gpus."
            )
        if reserved and device == "cpu":  # some partitions take no job without a GPU
            gpus = 0
        if device not in ("auto", "cuda" if gpus else "cpu"):
            raise InputError(
                f"--device {options.device} does not suit Slurm jobs with {gpus} GPUs. Leave it out, and set "
                "--slurm-gpus."
            )
        runs = options.slurm_runs_per_job or options.jobs or RUNS_PER_GPU * gpus or 1
        # On a GPU, the cores that no worker needs do the scoring.
        workers = min(runs, options.jobs or WORKERS_PER_GPU * max(gpus, 1))
        inside = replace(options, device="cuda" if gpus else "cpu", jobs=options.jobs if gpus else workers)
        return cls(gpus, runs, options.slurm_time or _MINUTES, workers * options.threads, inside)

    def describe(self, run_count: int) -> str:
        return (
            f"{-(-run_count // self.runs)} Slurm jobs (each: runs {self.runs}, CPUs {self.cpus}, "
            f"GPUs {self.gpus}, minutes {self.minutes})"
        )

    def parameters(self) -> dict[str, Any]:
        """For submitit."""
        given = _sbatch_options(self.options)
        further = {"requeue": True} | {name.replace("-", "_"): value or True for name, value in given.items()}
        return {
            "partition": self.options.slurm_partition,
            "time": self.minutes,
            "cpus_per_task": self.cpus,
            # Slurm rejects GPUs that are asked for in two ways.
            "gpus_per_node": None if _reserved_gpus(given) else self.gpus or None,
            "signal_delay_s": _WARNING_SECONDS,
            "array_parallelism": _ARRAY_SIZE,
            "stderr_to_stdout": True,
            # Since Slurm 22.05, srun does not take this from sbatch.
            "srun_args": [f"--cpus-per-task={further.get('cpus_per_task', self.cpus)}"],
            "additional_parameters": further,
        }


def _sbatch_options(options: Options) -> dict[str, str]:
    given = {}
    for option in options.slurm_option or ():
        name, _, value = option.removeprefix("--").partition("=")
        if (name := name.replace("_", "-")) in _OWN_OPTIONS:
            remedy = "Use --slurm-time" if name == "time" else "Remove it"
            raise InputError(f"dbench sets sbatch's --{name} itself. {remedy}.")
        given[name] = value
    flags_are_silent = options.slurm_gpus is None and _reserved_gpus(given) is None
    return _gpu_variables() | given if flags_are_silent else given


def _option_of(name: str) -> str:
    option = re.sub("^S(BATCH|LURM)_", "", name).lower().replace("_", "-")
    return "mem" if option.startswith("mem-per-") else _ALIASES.get(option, option)


def _gpu_variables() -> dict[str, str]:
    given = {_option_of(name): value for name, value in os.environ.items() if name.startswith("SBATCH_")}
    return {name: value for name, value in given.items() if value and _reserved_gpus({name: value})}


def _reserved_gpus(given: dict[str, str]) -> int | None:
    """How many GPUs these sbatch options give a job of one task, or None if they speak of none."""
    totals = []
    for name in filter(given.__contains__, _GPU_OPTIONS):
        pattern = r"(?:gres[:/])?gpu(?::[^:]+?)??(?::(\d+))?" if name == "gres" else r"(?:[^:]+:)?(\d+)"
        matches = [re.fullmatch(pattern, part) for part in given[name].split(",")]
        if name != "gres" and not all(matches):
            raise InputError(f"Cannot read {name}={given[name]}. Write it as in {name}=1 or {name}=a100:1.")
        if counts := [int(match[1] or 1) for match in matches if match]:
            totals.append(sum(counts))
    return max(totals, default=None)


def submit(jobs: Sequence[Job], options: Options) -> None:
    """See that each of `jobs` is in the queue, once."""
    require_slurm()
    request, folder = Request.of(options), jobs[0].out.absolute() / ".slurm"
    if "%" in str(folder) or not str(folder).isprintable():
        raise InputError(
            f"Slurm cannot keep its logs in {str(folder)!r}. Choose an --out with a plainer path."
        )
    for job in jobs:
        if job.plugins() is None:
            raise InputError(
                f"{run_title(job.spec)} needs code that exists only in this process. Put it in a plugin file."
            )
    try:
        folder.mkdir(exist_ok=True)
        with filelock.FileLock(folder / ".lock"):
            queued = _queued_runs(folder)
            # A task may have finished since the caller looked.
            new = [job for job in jobs if job.spec.id not in queued and job.is_pending(options.retry_failed)]
            if waiting := sum(job.spec.id in queued for job in jobs):
                log.info("%d runs are already in Slurm's queue.", waiting)
            # One dataset to a worker for as long as possible.
            new.sort(key=lambda job: job.dataset_source)
            shares = [new[start : start + request.runs] for start in range(0, len(new), request.runs)]
            for start in range(0, len(shares), _ARRAY_SIZE):
                _submit_array(shares[start : start + _ARRAY_SIZE], request, folder)
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder}: {error.strerror}. Make room, then repeat the command."
        ) from error


def require_slurm() -> None:
    if not find_spec("submitit"):
        raise InputError("--executor slurm needs submitit. Install it with: pip install submitit")
    for program in ("sbatch", "squeue", "srun"):
        if not shutil.which(program):
            raise InputError(
                f"--executor slurm needs {program}, which is not on the PATH. Run this on a cluster's login "
                "node, or leave the flag out to train here."
            )


def _queued_runs(folder: Path) -> set[str]:
    """The ids of the runs whose tasks wait or run. The lists of arrays that have ended are removed."""
    lists = {path.stem: path for path in folder.glob(f"{_NAME_PREFIX}*.json")}
    if not lists:
        return set()
    answer = subprocess.run(
        ["squeue", "--all", "--array", "--noheader", "--format=%j %K", f"--name={','.join(lists)}"],
        capture_output=True,
        text=True,
        env={name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")},
    )
    if answer.returncode:
        raise InputError(
            f"squeue failed, so nothing was submitted: {answer.stderr.strip()}. Try again later."
        )
    tasks: dict[str, list[int]] = {}
    for name, index in map(str.split, answer.stdout.splitlines()):
        tasks.setdefault(name, []).append(int(index) if index.isdigit() else 0)  # a lone job is no array
    queued = set()
    for name, path in lists.items():
        if name not in tasks:
            path.unlink()
            continue
        try:
            shares = json.loads(path.read_bytes())
            queued |= {run for index in tasks[name] for run in shares[index]}
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{path} is damaged. Run `scancel --name {name}`, then repeat the command."
            ) from error
    return queued


def _submit_array(shares: Sequence[Sequence[Job]], request: Request, folder: Path) -> None:
    import submitit

    name = _NAME_PREFIX + uuid.uuid4().hex[:10]
    # Written first, so that nothing is ever queued unlisted.
    write_text(folder / f"{name}.json", json.dumps([[job.spec.id for job in share] for share in shares]))
    executor = submitit.SlurmExecutor(folder / name, max_num_timeout=_MOST_TIMEOUTS)
    executor.update_parameters(job_name=name, **request.parameters())
    messages = [[job.as_message() for job in share] for share in shares]
    task = _Task([os.path.abspath(path) for path in sys.path], request)  # noqa: PTH100
    try:
        with _outside_any_job(request.parameters()):
            tasks = executor.map_array(task, messages)
    except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
        raise InputError(
            f"Slurm refused the jobs: {' '.join(str(error).split()).rstrip('.')}. Change the --slurm-* flags, "
            "or wait for room in the queue, then repeat the command."
        ) from error
    count, array = sum(map(len, shares)), tasks[0].job_id.partition("_")[0]
    log.info(
        "Submitted %d runs as job %s: %s. Logs: %s", count, array, request.describe(count), folder / name
    )


@contextmanager
def _outside_any_job(parameters: dict[str, Any]) -> Iterator[None]:
    """Submitted from an interactive job, a new one would inherit its CPU binding, memory and GPUs."""
    import submitit

    # A variable would beat the script, so none may speak of what that sets.
    written = (name for name, value in (parameters | parameters["additional_parameters"]).items() if value)
    ours = {*_OWN_OPTIONS, *map(_option_of, written), *_gpu_variables(), "cpus-per-gpu", "open-mode", "wait"}
    defaults = (name for name in os.environ if name.startswith(_KEPT_VARIABLES))
    kept = {name: os.environ[name] for name in defaults if _option_of(name) not in ours}
    with submitit.helpers.clean_env():
        os.environ.update(kept)
        yield


@dataclass(frozen=True)
class _Task:
    """What a Slurm job runs."""

    module_path: list[str]
    request: Request

    def __call__(self, messages: list[dict[str, Any]]) -> None:
        sys.path += [path for path in self.module_path if path not in sys.path]
        os.environ["LOKY_MAX_CPU_COUNT"] = str(self.request.cpus)  # not every cluster confines its jobs
        options, jobs = self.request.options, list(map(Job.from_message, messages))
        for message in messages:
            load_listed(**message["plugins"])
        pending = [job for job in jobs if job.is_pending(options.retry_failed)]
        problems = Dispatcher(pending, options).run() if pending else []
        for job in jobs:
            problems += job.faults(record) if (record := job.folder.read()) else []
        if problems:
            sys.exit("\n".join(problems))

    def checkpoint(self, messages: list[dict[str, Any]]) -> Any:
        """Asks submitit to requeue the same call. The runs' own checkpoints hold the progress."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, messages)
