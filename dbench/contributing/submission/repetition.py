"""Scoring or training a run again, away from its folder, and comparing the outcome with its record."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from dbench.config.scoring import stored_metric_settings
from dbench.config.spec import RunSpec
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.references import is_current, require_metric
from dbench.evaluation.scores import MetricSettings
from dbench.evaluation.trained import dataset_of, load_weights, require_current_code
from dbench.execution import runner
from dbench.execution.jobs import Job
from dbench.execution.options import Options
from dbench.plugins import blaming_plugin
from dbench.results.record import Record
from dbench.results.row import Row
from dbench.results.store import RunFolder
from dbench.training.devices import choose_devices, describe_environment

# Each is a share of a score's scale: see `_allowance`.
SAME_MACHINE = 1e-6
RESCORED_ELSEWHERE = 0.02
RETRAINED_ELSEWHERE = 0.1


@dataclass(frozen=True)
class Claim:
    """What a record says, and the metrics with which to test it."""

    folder: RunFolder
    record: Record
    metrics: MetricSettings


@dataclass(frozen=True)
class Repetition:
    claim: Claim
    fresh: Record
    tolerance: str  # with its reason
    mismatches: list[str]


def claim_of(row: Row, record: Record) -> Claim:
    """Scores from another version of a metric are left out, as today's code cannot repeat them."""
    folder = row.folder_of(record)
    # A failed seed has no metrics, but it may have failed while it was scored.
    held = (record if record["status"] == "ok" else next(iter(row.ok), record))["metrics"]
    for name in held:
        require_metric(name, folder)
    metrics = {name: one["settings"] for name, one in held.items() if is_current(name, one)}
    return Claim(folder, record, metrics or stored_metric_settings(row.spec, ["mse"]))


def repeat(
    claims: Sequence[Claim], retrain: bool, source: str | None, options: Mapping[str, Any]
) -> list[Repetition]:
    """Only the stored values are used: no text of a record is parsed as gin or run."""
    configuration, repetitions = None, []
    with tempfile.TemporaryDirectory() as temporary:
        batches: dict[Options, list[tuple[Job, Claim]]] = {}
        for index, claim in enumerate(claims):
            spec = RunSpec.from_record(claim.record)
            if spec.configuration_id != configuration:
                require_current_code(spec, claim.folder)
                configuration, dataset = spec.configuration_id, dataset_of(spec, source)
            scratch = RunFolder(Path(temporary, str(index)))
            if not retrain:
                _lend_weights(spec, dataset, claim.folder, scratch)
            job = Job(replace(spec, metrics=claim.metrics), source or spec.dataset["name"], scratch)
            execution = runner.checked_options(**{**_original_options(claim.record), **options})
            batches.setdefault(execution, []).append((job, claim))
        for execution, batch in batches.items():
            problems = runner.execute([job for job, _ in batch], execution).problems
            for job, claim in batch:
                if (fresh := job.folder.read()) is None:
                    raise InputError(f"Cannot repeat {claim.folder.path}: {problems[0]}")
                share, reason = _tolerance(claim.record, execution, retrain)
                repetitions.append(
                    Repetition(claim, fresh, reason, list(_mismatches(claim.record, fresh, share)))
                )
    return repetitions


def _lend_weights(spec: RunSpec, dataset: Dataset, folder: RunFolder, scratch: RunFolder) -> None:
    if not folder.weights.is_file():
        raise InputError(
            f"{folder.weights} is missing, so it cannot be rescored. Use --retrain SEED instead."
        )
    # The runner would train again in place of weights that are damaged or another run's.
    with torch.random.fork_rng(devices=[]), blaming_plugin(spec.model["name"]):
        load_weights(spec, folder, dataset)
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
    if (said := stored.get("parameters")) and said != (counted := fresh.get("parameters")):
        yield f"its parameters are {said} in the record, but came out as {counted}"
    for metric, entry in fresh["metrics"].items():
        if metric in stored["metrics"] and is_current(metric, stored["metrics"][metric]):
            for name, about in entry["scores"].items():
                old, new = stored["scores"].get(name), fresh["scores"].get(name)
                if old != new and (
                    None in (old, new) or abs(old - new) > _allowance(share, new, about["range"])
                ):
                    yield f"{name} is {old} in the record, but came out as {new}"


def _allowance(share: float, value: float, ends: Sequence[float | None]) -> float:
    """An unbounded score, such as an error, may be tiny, so there the share is of the value alone."""
    return share * (abs(value) if None in ends else max(1, abs(value))) + 1e-12
