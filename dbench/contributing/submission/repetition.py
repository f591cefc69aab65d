"""Scoring or training a run again, away from its folder, and comparing the outcome with its record."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from dbench.config.spec import RunSpec
from dbench.errors import InputError
from dbench.evaluation.references import current_metrics
from dbench.evaluation.trained import dataset_of, require_current_code
from dbench.execution import runner
from dbench.execution.jobs import Job
from dbench.execution.options import Options
from dbench.results.record import Record
from dbench.results.row import Row
from dbench.results.store import RunFolder
from dbench.training.devices import choose_devices, describe_environment

# Each is a share of a score's scale: see `_allowance`.
SAME_MACHINE = 1e-6
RESCORED_ELSEWHERE = 0.02
RETRAINED_ELSEWHERE = 0.1


@dataclass(frozen=True)
class Repetition:
    folder: RunFolder
    tolerance: str  # with its reason
    mismatches: list[str]


def repeat(
    runs: Sequence[tuple[RunFolder, Record]], retrain: bool, dataset: str | None, options: Mapping[str, Any]
) -> list[Repetition]:
    """Only the stored values are used: no text of a record is parsed as gin or run."""
    checked, repetitions = set(), []
    with tempfile.TemporaryDirectory() as temporary:
        batches: dict[Options, list[tuple[Job, RunFolder, Record]]] = {}
        for index, (folder, record) in enumerate(runs):
            spec = RunSpec.from_record(record)
            if spec.configuration_id not in checked:
                checked.add(spec.configuration_id)
                require_current_code(spec)
                dataset_of(spec, dataset)
            metrics = {
                name: one["settings"]
                for name, one in current_metrics(Row([record], {record["id"]: folder})).items()
            }
            scratch = RunFolder(Path(temporary, str(index)))
            if not retrain:
                _lend_weights(folder, scratch)
            job = Job(replace(spec, metrics=metrics), dataset or spec.dataset["name"], scratch)
            execution = runner.checked_options(**{**_original_options(record), **options})
            batches.setdefault(execution, []).append((job, folder, record))
        for execution, batch in batches.items():
            problems = runner.execute([job for job, _, _ in batch], execution).problems
            for job, folder, record in batch:
                if (fresh := job.folder.read()) is None:
                    raise InputError(f"Cannot repeat {folder.path}: {problems[0]}")
                share, reason = _tolerance(record, execution, retrain)
                repetitions.append(Repetition(folder, reason, list(_mismatches(record, fresh, share))))
    return repetitions


def _lend_weights(folder: RunFolder, scratch: RunFolder) -> None:
    if not folder.weights.is_file():
        raise InputError(
            f"{folder.weights} is missing, so it cannot be rescored. Use --retrain SEED instead."
        )
    scratch.path.mkdir()
    try:
        scratch.weights.symlink_to(folder.weights.resolve())
    except OSError:
        shutil.copyfile(folder.weights, scratch.weights)


def _original_options(record: Record) -> dict[str, Any]:
    """The record's device and thread count, as far as this machine has them."""
    threads = record["environment"].get("threads")
    usable = type(threads) is int and 1 <= threads <= (os.cpu_count() or 1)
    device = "cpu" if record["environment"].get("device") == "cpu" else "auto"
    return {"threads": threads if usable else 1, "device": device}


def _tolerance(record: Record, execution: Options, retrain: bool) -> tuple[float, str]:
    device = torch.device(choose_devices(execution.device)[0])
    here = describe_environment(device) | {"threads": execution.threads}
    differences = [name for name in here if here[name] != record["environment"].get(name)]
    if record["status"] == "failed":
        return 0.0, "it must fail again"
    if not differences and device.type == "cpu":
        return SAME_MACHINE, f"tolerance {SAME_MACHINE:g}: same hardware and versions"
    share = RETRAINED_ELSEWHERE if retrain else RESCORED_ELSEWHERE
    reason = f"other {', '.join(differences)}" if differences else "a GPU does not repeat exactly"
    return share, f"tolerance {share:g}: {reason}"


def _mismatches(stored: Record, fresh: Record, share: float) -> Iterator[str]:
    if stored["status"] != fresh["status"]:
        cause = f" ({fresh['failure']['cause']})" if fresh["failure"] else ""
        yield f"its status is {stored['status']}, but came out as {fresh['status']}{cause}"
        return
    ranges = {
        name: one["range"] for metric in fresh["metrics"].values() for name, one in metric["scores"].items()
    }
    for name in {**stored["scores"], **fresh["scores"]}:
        old, new = stored["scores"].get(name), fresh["scores"].get(name)
        if old is None or new is None or abs(old - new) > _allowance(share, new, ranges[name]):
            yield f"{name} is {old} in the record, but came out as {new}"


def _allowance(share: float, value: float, ends: Sequence[float | None]) -> float:
    """An unbounded score, such as an error, may be tiny, so there the share is of the value alone."""
    return share * (abs(value) if None in ends else max(1, abs(value))) + 1e-12
