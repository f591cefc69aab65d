"""What `--dry-run` and `--estimate` print."""

import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tqdm import tqdm

from dbench.config.spec import RunSpec, plain
from dbench.execution.jobs import Job
from dbench.execution.life import Performer
from dbench.execution.options import Options
from dbench.execution.plan import Order, needs_fetching
from dbench.execution.runner import worker_devices
from dbench.execution.slurm import Request
from dbench.execution.wording import duration, full_title, seed_ranges
from dbench.hashing import digest
from dbench.networks.allocator import keep_freed_memory
from dbench.plugins import blaming_plugin

_WARM_UP_STEPS, _TIMED_STEPS = 3, 5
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
    devices = worker_devices(here, len(remaining), max(job.data_bytes for job in remaining))
    keep_freed_memory()  # as in a worker
    performer = Performer(replace(options, device=devices[0]))
    lines, costs = [], list[float]()
    for (dataset, _, model, _), group in tqdm(sorted(alike.items()), "Timing", unit="row", leave=False):
        with blaming_plugin(model):
            pace = _seconds_per_step(performer, group[0])
        costs += (own := [pace * job.steps_left() for job in group])
        lines.append(
            f"# {model} on {dataset}: {pace * 1000:.1f} ms a step, {duration(sum(own))} for {len(own)} runs."
        )
    total = f"# About {duration(sum(costs))} of training, one run at a time on this machine's {devices[0]}"
    if len(devices) > 1 and options.executor == "local":
        shortest = max(*costs, sum(costs) / len(devices))
        total += f"; at best {duration(shortest)} with {len(devices)} at a time"
    return "\n".join([*lines, f"{total}. Validation and scoring come on top.{left_out}"])


def _seconds_per_step(performer: Performer, job: Job) -> float:
    """The median of a few steps. Nothing is written in the results."""
    with performer.torch_settings():
        performer.load(job)
        trainer = performer.trainer(replace(job.spec, training={**job.spec.training, "steps": 10**6}))
        times = []
        for _ in itertools.islice(trainer.steps(performer.images("train")), _WARM_UP_STEPS + _TIMED_STEPS):
            next(trainer.model.parameters()).sum().item()  # waits for the device
            times.append(time.perf_counter())
    return statistics.median(end - start for start, end in itertools.pairwise(times[_WARM_UP_STEPS - 1 :]))


def settings_as_gin(spec: RunSpec) -> list[str]:
    owners = {
        "dataset": spec.dataset["settings"],
        "networks": {"family": spec.networks["name"], "latent_size": spec.networks["latent_size"]},
        spec.networks["name"]: spec.networks["settings"],
        spec.model["name"]: spec.model["settings"],
        "training": spec.training,
        "evaluation": {"rows": spec.evaluation["rows"], "metrics": list(spec.metrics)},
        **spec.metrics,
    }
    settings = {
        f"{owner}.{name}": value for owner, values in owners.items() for name, value in values.items()
    }
    # A setting that was added later is stored only among the overrides when it is bound to its default.
    settings = {**settings, **spec.model["overrides"], **spec.protocol["overrides"], **settings}
    return [f"{key} = {plain(value)!r}" for key, value in settings.items()]


def _placement(options: Options, pending: int, jobs: Sequence[Job]) -> str:
    if options.executor == "slurm":
        return f"in {Request.of(options).describe(pending)}"
    devices = worker_devices(options, pending, max((job.data_bytes for job in jobs), default=0))
    return f"{len(devices)} at a time on {', '.join(dict.fromkeys(devices))}"


def _block(spec: RunSpec, status: str, settings: bool) -> str:
    heading = f"# {full_title(spec)}"
    return "\n".join([heading, f"# {status}", *settings_as_gin(spec)]) if settings else f"{heading}. {status}"
