"""Who is at work on each run and how far it has come, told by the results folder alone.

Beside the records, a row's folder holds one plan file for each set of seeds that was asked of it, and an
unfinished run's folder holds a note of its step. Neither has any bearing on results.
"""

import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import filelock

from dbench.config.spec import RunSpec
from dbench.errors import InputError
from dbench.files import write_text
from dbench.hashing import digest
from dbench.results.record import Record
from dbench.results.store import RECORD_NAME, RunFolder
from dbench.results.wording import full_title

State = Literal["finished", "running", "stopped", "planned", "failed"]

_NOTE_NAME = ".progress.json"
_PLAN_PREFIX = ".plan-"
_SEED_FOLDER = re.compile(r"seed-([0-9]+)")
_FRESH_SECONDS = 60
# Long enough to outlast `_is_running`.
_PATIENCE_SECONDS = 0.1


class Busy(Exception):
    """Another process holds the run."""


@dataclass(frozen=True)
class RunStatus:
    folder: Path
    row: str
    seed: int | None
    state: State
    step: int | None = None
    steps: int | None = None
    cause: str | None = None
    latest: Mapping[str, float] | None = None  # the loss, and a score if the run is watched


@contextmanager
def holding(folder: RunFolder, waits: bool = True) -> Iterator[None]:
    """Be the only process at work in `folder`. The system frees the lock if its holder dies."""
    folder.path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder.lock)
    try:
        lock.acquire(timeout=_PATIENCE_SECONDS if waits else 0)
    except filelock.Timeout:
        raise Busy from None
    try:
        yield
    finally:
        lock.release()


def write_plan(row_folder: Path, spec: RunSpec, seeds: Sequence[int]) -> None:
    """Named after its content, so that two commands never need to merge anything."""
    plan = {"row": full_title(spec), "steps": spec.steps, "seeds": sorted(seeds)}
    if not (path := row_folder / f"{_PLAN_PREFIX}{digest(plan)[:12]}.json").exists():
        write_text(path, json.dumps(plan))


def write_note(
    folder: RunFolder, step: int, cause: str | None = None, latest: Mapping[str, float] | None = None
) -> None:
    with suppress(OSError):  # never worth a run
        write_text(folder.path / _NOTE_NAME, json.dumps({"step": step, "cause": cause, "latest": latest}))


def remove_note(folder: RunFolder) -> None:
    (folder.path / _NOTE_NAME).unlink(missing_ok=True)


def noted_step(folder: RunFolder) -> int:
    return _read(folder.path / _NOTE_NAME, step=int).get("step", 0)


def noted_values(folder: RunFolder) -> dict[str, float]:
    latest = _read(folder.path / _NOTE_NAME, latest=dict).get("latest", {})
    return {name: value for name, value in latest.items() if isinstance(value, float)}


def run_statuses(results: Iterable[str | Path]) -> list[RunStatus]:
    """Every run at or below `results` that was planned or has left anything."""
    found: dict[Path, RunStatus] = {}
    for path in (Path(one).expanduser() for one in results):
        plans = _plans_below(path)
        if not plans:
            raise InputError(
                f"There are no runs under {path}. Give the --out folder of `dbench run` or `sweep`."
            )
        for folder, plan in plans.items():
            found.setdefault(folder.resolve(), _status(RunFolder(folder), plan))
    return sorted(found.values(), key=lambda run: (run.folder.parent, run.seed or 0))


def _plans_below(path: Path) -> dict[Path, dict[str, Any]]:
    plans: dict[Path, dict[str, Any]] = {}
    for parent, _, names in os.walk(path):
        if RECORD_NAME in names or _NOTE_NAME in names:
            plans.setdefault(Path(parent), {})
        for name in names:
            if name.startswith(_PLAN_PREFIX):
                plan = _read(Path(parent, name), row=str, steps=int, seeds=list)
                seeds = (seed for seed in plan.get("seeds", ()) if isinstance(seed, int))
                plans |= {Path(parent, f"seed-{seed}"): plan for seed in seeds}
    return plans


def _status(folder: RunFolder, plan: dict[str, Any]) -> RunStatus:
    named = _SEED_FOLDER.fullmatch(folder.path.name)
    row, seed, steps = plan.get("row", folder.path.parent.name), named and int(named[1]), plan.get("steps")
    # The note is read first because it outlives the writing of the record.
    note = _read(folder.path / _NOTE_NAME, step=int, cause=str | None)
    running = bool(note) and _is_running(folder)
    try:
        record = folder.read()
    except InputError as error:
        return RunStatus(folder.path, row, seed, "failed", None, steps, str(error))
    if record:
        spec = RunSpec.from_record(record)
        row, seed, steps = full_title(spec), spec.seed, spec.steps
    state: State
    if note and (running or note["cause"] or not record):
        state, step, cause = "running" if running else "stopped", note["step"], note["cause"]
    elif record and record["failure"]:
        state, step, cause = "failed", record["failure"]["step"], record["failure"]["cause"]
    elif record:
        state, step, cause = "finished", steps, _failed_metrics(record)
    else:
        state, step, cause = "planned", 0, None
    return RunStatus(folder.path, row, seed, state, step, steps, cause, noted_values(folder) or None)


def _failed_metrics(record: Record) -> str | None:
    causes = [
        f"the metric {name} failed ({cause})"
        for name, metric in record["metrics"].items()
        for cause in metric["failed"].values()
    ]
    return "; ".join(dict.fromkeys(causes)) or None


def _is_running(folder: RunFolder) -> bool:
    try:
        with filelock.FileLock(folder.lock).acquire(timeout=0):
            return False
    except filelock.Timeout:
        return True
    except OSError:  # somebody else's folder, whose lock we may not try
        with suppress(OSError):
            return time.time() - (folder.path / _NOTE_NAME).stat().st_mtime < _FRESH_SECONDS
        return False


def _read(path: Path, **kinds: Any) -> dict[str, Any]:
    """A JSON object with those keys, or an empty one if the file is missing or damaged."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        content = json.loads(path.read_bytes())
        if all(isinstance(content[key], kind) for key, kind in kinds.items()):
            return content
    return {}
