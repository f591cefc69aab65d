"""A request to a list of jobs. Everything that can be refused is refused here, before any training."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import torch

from dbench.config.layers import Overrides, protocol_name
from dbench.config.resolve import affects, resolve, stored_metric_settings, with_data
from dbench.config.spec import RunSpec
from dbench.datasets.catalogue import dataset_status, load_dataset, portable_source
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.trained import dataset_of, require_current_code
from dbench.execution.jobs import Job
from dbench.execution.status import write_plan
from dbench.hashing import digest
from dbench.metrics.scoring import select_metrics
from dbench.models.contract import Model
from dbench.registry import DATASETS, MODELS
from dbench.results.row import prefixed
from dbench.results.store import RunFolder, require_writable
from dbench.training.batches import DeviceImages
from dbench.training.building import build_observation
from dbench.training.rehearsal import require_suitable

_MAX_SEEDS = 100_000


@dataclass(frozen=True)
class Order:
    """One configuration, to be trained for each of `seeds`."""

    spec: RunSpec
    dataset_source: str
    seeds: tuple[int, ...]

    @property
    def id(self) -> str:
        """Known before any data is read."""
        return digest([self.dataset_source, self.spec.configuration_id])


def parse_seeds(seeds: int | str | Iterable[int]) -> tuple[int, ...]:
    """A count (20 means 0 to 19), a range (5-9), or a list (3,7; a lone seed is 3, or 3-3)."""
    text = str(seeds).replace(" ", "") if isinstance(seeds, str | Integral) else None
    spans: list[range] = []
    if text is None and isinstance(seeds, Iterable):
        listed: list[Any] = list(seeds)
        if all(isinstance(seed, Integral) and int(seed) >= 0 for seed in listed):
            spans = [range(int(seed), int(seed) + 1) for seed in listed]
    elif text and re.fullmatch(r"[0-9]{1,9}", text):
        spans = [range(int(text))]
    elif text and re.fullmatch(r"([0-9]{1,9}(-[0-9]{1,9})?(,|$))+", text):
        ends = [[int(end) for end in part.split("-")] for part in text.split(",") if part]
        spans = [range(pair[0], pair[-1] + 1) for pair in ends]
    if not spans or not all(spans) or sum(map(len, spans)) > _MAX_SEEDS:
        raise InputError(
            f"Cannot read the seeds {seeds!r}. Give a count from 1 to {_MAX_SEEDS:,} (20 means seeds 0 to 19), "
            "a range such as 5-9, or a list such as 3,7. Seed 0 alone is 1, and seed 3 alone is 3-3."
        )
    return tuple(sorted({seed for span in spans for seed in span}))


def split_names(names: str | Path | Iterable[str | Path], kind: str) -> list[str]:
    if isinstance(names, str | Path):
        whole = isinstance(names, Path) or (kind == "dataset" and "," in names and Path(names).exists())
        names = [names] if whole else str(names).split(",")
    listed = [text for name in names if (text := str(name).strip())]
    if not listed:
        raise InputError(f"No {kind} was given. `dbench list {kind}s` shows the choices.")
    return listed


def resolve_orders(
    models: Sequence[str],
    datasets: Sequence[str],
    protocol: str,
    seeds: tuple[int, ...],
    overrides: Overrides,
    metrics: str | Sequence[str] | None = None,
    searching: bool = False,
) -> list[Order]:
    """Every model on every dataset. No data is read."""
    protocol = protocol_name(protocol)
    models = [MODELS.get(model).name for model in models]
    overrides.check(datasets)
    orders = [
        Order(resolve(model, dataset, protocol, overrides.layers, metrics), dataset, seeds)
        for dataset in datasets
        for model in models
    ]
    overrides.require_effect(lambda binding: any(affects(binding, order.spec, searching) for order in orders))
    return orders


def merged(orders: Iterable[Order]) -> list[Order]:
    """Each configuration once, with all the seeds and metrics that were asked of it."""
    found: dict[str, Order] = {}
    for order in orders:
        key = order.id
        if earlier := found.get(key):
            spec = replace(
                earlier.spec,
                metrics={**earlier.spec.metrics, **order.spec.metrics},
                held_out_metrics={**earlier.spec.held_out_metrics, **order.spec.held_out_metrics},
            )
            order = Order(spec, order.dataset_source, tuple(sorted({*earlier.seeds, *order.seeds})))
        found[key] = order
    return list(found.values())


def plan_jobs(orders: Sequence[Order], out: Path, dry_run: bool = False) -> list[Job]:
    """Load the data and try out each model. A dry run downloads nothing and leaves those orders without jobs."""
    if not dry_run:
        require_writable(out)
    # Users' files first: a typo there should not wait for a download.
    loaded: dict[str, Dataset] = {}
    keys = [digest([order.dataset_source, order.spec.sections()["dataset"]["settings"]]) for order in orders]
    for key, order in sorted(
        zip(keys, orders, strict=True), key=lambda pair: pair[1].dataset_source in DATASETS
    ):
        if key not in loaded and not (dry_run and needs_fetching(order)):
            loaded[key] = load_dataset(order.dataset_source, **order.spec.dataset["settings"])
    jobs: dict[tuple[str, int], Job] = {}
    data_of: dict[RunFolder, Dataset] = {}
    for key, order in zip(keys, orders, strict=True):
        if key in loaded:
            spec = with_data(order.spec, loaded[key])
            spec = _with_weights_named(spec, require_suitable(spec, loaded[key]))
            source = portable_source(order.dataset_source)
            configuration, size = spec.configuration_id, _data_bytes(spec, loaded[key])
            for seeded in (replace(spec, seed=seed) for seed in order.seeds):
                jobs[configuration, seeded.seed] = job = Job(
                    seeded, source, RunFolder.of(seeded, out), size, order.id
                )
                data_of[job.folder] = loaded[key]
    if not dry_run:
        untrained = {job.folder.path.parent: job for job in jobs.values() if not job.folder.record.exists()}
        for job in (job for job in untrained.values() if job.spec.steps):
            _prepare_data(job.spec, data_of[job.folder])
        _announce(jobs.values())
    # Seed 0 of every row first, so that a table fills evenly.
    return sorted(jobs.values(), key=lambda job: job.spec.seed)


def scoring_jobs(
    folders: Sequence[RunFolder], metrics: str | Sequence[str], dataset: str | Path | None
) -> list[Job]:
    names, jobs, checked = select_metrics(metrics), [], set()
    elsewhere = set()
    for folder in folders:
        spec = RunSpec.from_record(folder.read() or {})
        source = spec.dataset["name"] if dataset is None else str(dataset)
        job = Job(replace(spec, metrics=stored_metric_settings(spec, names)), source, folder)
        if job.state() == "score":
            if spec.trained_elsewhere:
                elsewhere.add(spec.model["name"])
                continue
            if not folder.weights.exists():
                raise InputError(
                    f"{folder.weights} is missing, so that run cannot be scored. Train it again."
                )
            if spec.configuration_id not in checked:
                checked.add(spec.configuration_id)
                require_current_code(spec, folder)
                dataset_of(spec, dataset)
        jobs.append(job)
    if elsewhere:
        cause = (
            f"No scores are added to {', '.join(sorted(elsewhere))}: dbench has no weights of what was trained "
            "elsewhere. Call dbench.add_row again with these metrics."
        )
        if not jobs:
            raise InputError(cause)
        logging.getLogger(__name__).warning("%s", cause)
    return jobs


def _with_weights_named(spec: RunSpec, model: Model) -> RunSpec:
    """So that a run is never taken for one with other pretrained weights."""
    if not model.weights_digest:
        return spec
    recorded = prefixed(spec.model["name"], model.recorded_settings)
    changes = {
        "settings": {**spec.model["settings"], **model.recorded_settings},
        "overrides": {key: recorded.get(key, value) for key, value in spec.model["overrides"].items()},
        "weights_digest": model.weights_digest,
    }
    return replace(spec, model={**spec.model, **changes})


def _data_bytes(spec: RunSpec, dataset: Dataset) -> int:
    """Components take four bytes each, and pixels one."""
    components = spec.training.get("components", 0) if spec.steps else 0
    return len(dataset.training_rows) * (4 * components or math.prod(dataset.image_shape))


def _prepare_data(spec: RunSpec, dataset: Dataset) -> None:
    """Fill the cache with what the runs will observe: once, in sight, and off their clocks."""
    observation = build_observation(spec.training_settings, dataset)
    images = DeviceImages(dataset, dataset.training_rows, torch.device("cpu"))
    images.fit(observation)
    images.observed(observation)


def _announce(jobs: Iterable[Job]) -> None:
    """Leave word of the plan in each unfinished row's folder, for `dbench status`."""
    by_row = defaultdict(list)
    for job in jobs:
        by_row[job.folder.path.parent].append(job)
    unfinished = {row: own for row, own in by_row.items() if any(job.state() != "done" for job in own)}
    for row, own in unfinished.items():
        require_writable(row)
        with suppress(OSError):  # the runs will report a full disk
            write_plan(row, own[0].spec, [job.spec.seed for job in own])


def needs_fetching(order: Order) -> bool:
    name = order.dataset_source
    return name in DATASETS and not dataset_status(name, order.spec.dataset["settings"])["present"]
