"""Scoring or training a run again, away from its folder, and judging the outcome against its record."""

import logging
import math
import os
import shutil
import statistics
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from scipy import stats

from dbench.config.resolve import stored_metric_settings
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
from dbench.reporting.significance import LEVEL
from dbench.results.record import Record
from dbench.results.row import Row
from dbench.results.store import RunFolder
from dbench.results.wording import format_number, number_format
from dbench.training.devices import choose_devices, describe_environment

# Each is a share of a score's scale: see `allowance`.
SAME_MACHINE = 1e-6
RESCORED_ELSEWHERE = 0.02

Ends = Sequence[float | None]  # of a score's range


@dataclass(frozen=True)
class Claim:
    """What a record says, and the metrics with which to test it."""

    folder: RunFolder
    record: Record
    metrics: MetricSettings
    environment: Mapping[str, Any]


@dataclass(frozen=True)
class Repetition:
    claim: Claim
    fresh: Record
    standard: str  # what it was held to, and why
    mismatches: list[str]
    remarks: Sequence[str] = ()  # values that differ, or may
    is_draw: bool = False  # judged by its row's spread, and not by its own record
    is_judged: bool = True


def claim_of(row: Row, record: Record) -> Claim:
    """Scores from another version of a metric are left out, as today's code cannot repeat them."""
    folder = row.folder_of(record)
    # A failed seed has no metrics or environment, but it may have failed while it was scored.
    like = record if record["status"] == "ok" else next(iter(row.ok), record)
    held = like["metrics"]
    for name in held:
        require_metric(name, folder)
    metrics = {name: one["settings"] for name, one in held.items() if is_current(name, one)}
    return Claim(folder, record, metrics or stored_metric_settings(row.spec, ["mse"]), like["environment"])


def rescore(
    claims: Sequence[Claim], source: str | None, options: Mapping[str, Any], lenient: bool = False
) -> list[Repetition]:
    """`lenient` allows what other hardware may change even on the same."""
    repetitions = []
    for claim, fresh, execution in repeat(claims, False, source, options):
        # The weights say where they were trained, so a record gains nothing by naming other hardware.
        differences = unlike_here(fresh["environment"], execution)
        share = RESCORED_ELSEWHERE if differences or lenient else SAME_MACHINE
        repetitions.append(compared(claim, fresh, share, differences))
    return repetitions


def repeat(
    claims: Sequence[Claim], retrain: bool, source: str | None, options: Mapping[str, Any]
) -> list[tuple[Claim, Record, Options]]:
    """Each claim with its fresh record. Only the stored values are used: no text of a record is parsed or run."""
    configuration, found = None, []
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
            execution = runner.checked_options(**{**_original_options(claim.environment), **options})
            batches.setdefault(execution, []).append((job, claim))
        for execution, batch in batches.items():
            problems = runner.execute([job for job, _ in batch], execution).problems
            for job, claim in batch:
                if (fresh := job.folder.read()) is None:
                    raise InputError(f"Cannot repeat {claim.folder.path}: {problems[0]}")
                found.append((claim, fresh, execution))
    return found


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


def _original_options(environment: Mapping[str, Any]) -> dict[str, Any]:
    """The run's device and thread count, as far as this machine has them."""
    threads = environment.get("threads")
    usable = type(threads) is int and 1 <= threads <= (os.cpu_count() or 1)
    device = "cpu" if environment.get("device") == "cpu" else "auto"
    return {"threads": threads if usable else 1, "device": device}


def unlike_here(environment: Mapping[str, Any], execution: Options) -> str:
    """Why the digits of a run from `environment` need not repeat here. Empty if they must."""
    device = torch.device(choose_devices(execution.device)[0])
    here = describe_environment(device) | {"threads": execution.threads}
    if differences := [name for name in here if here[name] != environment.get(name)]:
        return f"other {', '.join(differences)}"
    if environment.get("compiled"):
        return "it was compiled"
    return "" if device.type == "cpu" else "a GPU does not repeat exactly"


def compared(claim: Claim, fresh: Record, share: float, differences: str) -> Repetition:
    """Held to the record's own values."""
    stored, mismatches, remarks = claim.record, list(parameter_faults(claim.record, fresh)), list[str]()
    if stored["status"] != fresh["status"]:
        mismatches.append(f"its status is {stored['status']}, but came out as {outcome_of(fresh)}")
    for name, ends in repeated_scores(stored, fresh).items():
        old, new = stored["scores"].get(name), fresh["scores"].get(name)
        if not agree(old, new, SAME_MACHINE, ends):
            line = f"{name} is {old} in the record, but came out as {new}"
            (remarks if agree(old, new, share, ends) else mismatches).append(line)
    for metric, entry in fresh["metrics"].items():
        said = stored["metrics"].get(metric, {}).get("factors")
        if said and is_current(metric, stored["metrics"][metric]) and said != entry.get("factors"):
            (mismatches if share == SAME_MACHINE else remarks).append(
                f"{metric} came out with other values for the factors than the record's"
            )
    standard = f"tolerance {share:g}: {differences or 'same hardware and versions'}"
    return Repetition(
        claim, fresh, standard if stored["status"] == "ok" else "it must fail again", mismatches, remarks
    )


def outcome_of(record: Record) -> str:
    return f"failed ({record['failure']['cause']})" if record["failure"] else record["status"]


def parameter_faults(stored: Record, fresh: Record) -> Iterator[str]:
    if fresh["status"] == "ok" and (said := stored.get("parameters")) and said != fresh.get("parameters"):
        yield f"its parameters are {said} in the record, but came out as {fresh.get('parameters')}"


def repeated_scores(stored: Record, fresh: Record) -> dict[str, Ends]:
    """name -> range, for the scores that both should have from the same code."""
    return {
        name: about["range"]
        for metric, entry in fresh["metrics"].items()
        if metric in stored["metrics"] and is_current(metric, stored["metrics"][metric])
        for name, about in entry["scores"].items()
    }


def agree(old: float | None, new: float | None, share: float, ends: Ends) -> bool:
    return old == new if old is None or new is None else abs(old - new) <= allowance(share, new, ends)


def allowance(share: float, value: float, ends: Ends) -> float:
    """An unbounded score, such as an error, may be tiny, so there the share is of the value alone."""
    return share * (abs(value) if None in ends else max(1, abs(value))) + 1e-12


# Judging a seed that was trained again.
#
# On the same hardware it must repeat. Elsewhere training amplifies rounding, so it is a new draw from its row.


# What a score may move though the row's seeds all agree, as they do when it is saturated.
_LEAST_SPREAD = 0.005
_STATUS = "its status"


def retrain(
    rows: Sequence[Row], seed: int, source: str | None, options: Mapping[str, Any]
) -> list[Repetition]:
    """`rows` have all their seeds. An honest row has stray seeds too, so it takes two like misses to refute one."""
    claims = [
        (row, claim_of(row, record)) for row in rows for record in row.records if record["seed"] == seed
    ]
    row_of = {claim.record["id"]: row for row, claim in claims}
    done, doubts = {}, {}
    for claim, fresh, execution in repeat([claim for _, claim in claims], True, source, options):
        run = claim.record["id"]
        if differences := unlike_here(claim.environment, execution):
            done[run], misses = _as_a_draw(row_of[run], claim, fresh, differences)
            if misses:
                other = next(one for one in (*row_of[run].ok, *row_of[run].failed) if one["id"] != run)
                logging.getLogger(__name__).info(
                    "%s came out unlike its row, so seed %d is trained too.", claim.folder.path, other["seed"]
                )
                row_of[other["id"]], doubts[other["id"]] = (
                    row_of[run],
                    (claim_of(row_of[run], other), run, misses),
                )
        else:
            done[run] = compared(claim, fresh, SAME_MACHINE, "")
    for claim, fresh, _ in repeat([claim for claim, _, _ in doubts.values()], True, source, options):
        _, run, misses = doubts[claim.record["id"]]
        again = _as_a_draw(row_of[run], claim, fresh, "")[1]
        first, second = done[run], f"seed {claim.record['seed']}"
        mismatches, remarks = list(first.mismatches), list(first.remarks)
        for name, (side, line) in misses.items():
            if name in again and again[name][0] == side:
                mismatches.append(f"{line}. For {second}, {again[name][1]}")
            else:
                remarks.append(f"{line}, but {second} does not bear that out")
        done[run] = replace(first, mismatches=mismatches, remarks=remarks)
    return list(done.values())


def expected_range(values: Sequence[float], scores: int, ends: Ends) -> tuple[float, float]:
    """Student's prediction interval for one more seed, mean ± t s √(1 + 1/n), at a level shared among `scores`."""
    n, mean = len(values), statistics.mean(values)
    reach = stats.t.isf(LEVEL / 2 / scores, n - 1) * statistics.stdev(values) * math.sqrt(1 + 1 / n)
    least = allowance(_LEAST_SPREAD, mean, ends)
    low, high = min(mean - reach, min(values) - least), max(mean + reach, max(values) + least)
    return low if ends[0] is None else max(low, ends[0]), high if ends[1] is None else min(high, ends[1])


def _as_a_draw(
    row: Row, claim: Claim, fresh: Record, differences: str
) -> tuple[Repetition, dict[str, tuple[int, str]]]:
    """Also what is unlike the row: name -> on which side, and in words."""
    stored, remarks, misses = claim.record, [], {}
    mismatches, is_judged = list(parameter_faults(stored, fresh)), True
    if stored["status"] != fresh["status"]:
        line = f"{_STATUS} is {stored['status']}, but came out as {outcome_of(fresh)}"
        if len(row.records) > 1 and all(one["status"] != fresh["status"] for one in row.records):
            misses[_STATUS] = 0, line
        else:
            remarks.append(line)
            is_judged = fresh["status"] == "ok" and len(row.ok) > 1
    scores = repeated_scores(stored if stored["status"] == "ok" else next(iter(row.ok), stored), fresh)
    for name, ends in scores.items():
        old, new, values = stored["scores"].get(name), fresh["scores"].get(name), row.values.get(name, [])
        if new is None or not values:
            if old != new:
                mismatches.append(f"{name} is {old} in the record, but came out as {new}")
            continue
        form, repeats = number_format(new), agree(old, new, _LEAST_SPREAD, ends)
        recorded = "absent" if old is None else format_number(old, form)
        line = f"{name} is {recorded} in the record and came out as {format_number(new, form)}"
        if len(values) < 2:
            remarks.append(line)
            is_judged &= repeats
            continue
        low, high = expected_range(values, len(scores), ends)
        allowed = f"the {format_number(low, form)} to {format_number(high, form)} that the row's seeds allow"
        if low <= new <= high:
            remarks.append(f"{line}, within {allowed}")
        else:
            misses[name] = (1 if new > high else -1), f"{line}, outside {allowed}"
    standard = f"{differences}, so it is a new draw from its row"
    return Repetition(claim, fresh, standard, mismatches, remarks, True, is_judged), misses
