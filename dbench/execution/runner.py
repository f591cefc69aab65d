"""Seeing jobs done, here or through Slurm, and telling what came of them; or, in a dry run, what would."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from dbench.config.spec import RunSpec, settings_as_gin
from dbench.evaluation.trained import dataset_of
from dbench.execution import slurm
from dbench.execution.dispatch import Dispatcher, devices_for, places
from dbench.execution.jobs import Job
from dbench.execution.options import Options
from dbench.execution.plan import Order, needs_fetching
from dbench.execution.slurm import Request
from dbench.hashing import digest
from dbench.networks.allocator import keep_freed_memory
from dbench.plugins import blaming_plugin
from dbench.progress import progress_bar
from dbench.results.record import Record
from dbench.results.wording import duration, full_title, run_title, seed_ranges
from dbench.training.cohort import Cohort, seconds_per_step
from dbench.training.devices import choose_devices
from dbench.training.guard import NotReplayable

log = logging.getLogger(__name__)


class Outcome(list[Record]):
    """The records of the runs that were asked for, and what else came of the request."""

    def __init__(
        self,
        records: Iterable[Record] = (),
        problems: Sequence[str] = (),
        queued: int = 0,
        folders: Sequence[Path] = (),
        report: str = "",
    ) -> None:
        super().__init__(records)
        self.problems = problems  # failed runs and metrics, and jobs that were blocked
        self.queued = queued  # runs left to Slurm
        self.folders = folders  # of the rows
        self.report = report  # a plan, or what belongs to whole rows

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        return cls(
            [record for part in parts for record in part],
            [problem for part in parts for problem in part.problems],
            sum(part.queued for part in parts),
            [folder for part in parts for folder in part.folders],
            "\n\n".join(part.report for part in parts if part.report),
        )


def checked_options(**options: Any) -> Options:
    checked = Options(**options)
    if checked.executor == "slurm":
        slurm.Request.of(checked).parameters()
    else:
        choose_devices(checked.device)
    return checked


def execute(jobs: Sequence[Job], options: Options) -> Outcome:
    pending = [job for job in jobs if job.is_pending(options.retry_failed)]
    if len(pending) < len(jobs):
        log.info("%d of %d runs are already finished.", len(jobs) - len(pending), len(jobs))
    problems, queued = [], set()
    if pending and options.executor == "slurm":
        slurm.submit(pending, options)
        queued = {job.folder for job in pending}
    elif pending:
        problems = Dispatcher(pending, options).run()
    records, was_blocked = [], bool(problems)
    for job in jobs:
        if job.folder in queued:
            continue
        if record := job.folder.read():
            records.append(record)
            problems += job.faults(record)
        elif not was_blocked:
            problems.append(f"{run_title(job.spec)} left no record. Repeat the command.")
    return Outcome(
        records, list(dict.fromkeys(problems)), len(queued), [job.folder.path.parent for job in jobs]
    )


_TIMED_SECONDS = 0.1
_STATES = {"train": "to train", "score": "to score", "done": "finished", "failed": "failed"}


def describe_plan(
    orders: Sequence[Order], jobs: Sequence[Job], options: Options, settings: bool = True
) -> str:
    """Each row's seeds by state, with its resolved settings as gin."""
    by_row = defaultdict(list)
    for job in jobs:
        by_row[job.folder.path.parent].append(job)
    blocks, pending = [], 0
    for folder, row_jobs in by_row.items():
        seeds = defaultdict(list)
        for job in row_jobs:
            seeds[job.state(options.retry_failed)].append(job.spec.seed)
        pending += len(seeds.get("train", ())) + len(seeds.get("score", ()))
        states = "; ".join(f"{_STATES[state]}: {seed_ranges(listed)}" for state, listed in seeds.items())
        blocks.append(_block(row_jobs[0].spec, f"Seeds {states}. Folder: {folder}", settings))
    unfetched = [order for order in orders if needs_fetching(order)]
    for order in unfetched:
        pending += len(order.seeds)
        status = (
            f"Seeds to train: {seed_ranges(order.seeds)}. The data is not here yet, and is fetched first."
        )
        blocks.append(_block(order.spec, status, settings))
    total = len(jobs) + sum(len(order.seeds) for order in unfetched)
    where = f", {_placement(options, pending, jobs)}" if pending else ""
    return ("\n\n" if settings else "\n").join([*blocks, f"# {pending} of {total} runs remain{where}."])


def describe_cost(orders: Sequence[Order], jobs: Sequence[Job], options: Options) -> str:
    """Rows that differ only in their hyperparameters are timed once."""
    remaining = [job for job in jobs if job.state(options.retry_failed) == "train" and job.steps_left()]
    unfetched = sum(len(order.seeds) for order in orders if needs_fetching(order))
    left_out = f"\n# That leaves out {unfetched} runs whose data is not here yet." if unfetched else ""
    if direct := sum(job.state(options.retry_failed) == "train" and not job.spec.steps for job in jobs):
        left_out += f"\n# That leaves out {direct} runs that take no steps, whose fitting is not timed."
    if not remaining:
        return f"# There is no training to time.{left_out}"
    alike = defaultdict(list)
    for job in remaining:
        spec = job.spec
        size = digest([spec.sections()["networks"], spec.training["batch_size"], spec.training["precision"]])
        alike[spec.dataset["name"], spec.dataset["fingerprint"], spec.model["name"], size].append(job)
    here = options if options.executor == "local" else replace(options, device="auto")
    first, *_ = devices = devices_for(here, remaining)
    keep_freed_memory()  # as in a worker
    cohort = Cohort(torch.device(first.name), options.threads, options.deterministic, options.compile)
    lines, costs, shortest = [], list[float](), 0.0
    timed = progress_bar("Timing", len(alike), "row", iterable=sorted(alike.items()), leave=False)
    for (dataset, _, model, _), group in timed:
        job = group[0].placed_on(first.name)
        cohort.take_up(dataset_of(job.spec, job.dataset_source))
        with blaming_plugin(model):
            pace, together = _pace(cohort, job, min(first.most_runs, -(-len(remaining) // len(devices))))
        costs += (own := [pace * job.steps_left() for job in group])
        # A cohort fills its GPU, while eager runs each have a worker.
        shortest += sum(own) / sum(1 if together else device.most_workers for device in devices)
        manner = f", replayed {together} at a time" if together else ""
        lines.append(
            f"# {model} on {dataset}: {pace * 1000:.2f} ms a step{manner}, {duration(sum(own))} for {len(own)} runs."
        )
    total = f"# About {duration(sum(costs))} of training, with one worker on this machine's {first.name}"
    if (shortest := max(shortest, *costs)) < 0.99 * sum(costs) and options.executor == "local":
        total += f"; at best {duration(shortest)} with all"
    return "\n".join([*lines, f"{total}. Validation and scoring come on top.{left_out}"])


def _pace(cohort: Cohort, job: Job, count: int) -> tuple[float, int]:
    """The seconds of one seed's step, and how many were replayed together. Nothing is written in the results."""
    with suppress(NotReplayable):
        if job.replayed:
            return seconds_per_step(cohort, job.spec, count, True, _TIMED_SECONDS), count
    return seconds_per_step(cohort, job.spec, 1, False, _TIMED_SECONDS), 0


def _placement(options: Options, pending: int, jobs: Sequence[Job]) -> str:
    if options.executor == "slurm":
        return f"in {Request.of(options).describe(pending)}"
    devices = devices_for(options, jobs)
    count = min(pending, places(devices, jobs))
    return f"{count} at a time on {', '.join(device.name for device in devices[:count])}"


def _block(spec: RunSpec, status: str, settings: bool) -> str:
    heading = f"# {full_title(spec)}"
    return "\n".join([heading, f"# {status}", *settings_as_gin(spec)]) if settings else f"{heading}. {status}"
