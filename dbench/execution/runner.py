"""`dbench.run`, `dbench.sweep` and `dbench.evaluate`."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dbench.config.overrides import Overrides
from dbench.config.scoring import stored_metric_settings
from dbench.config.spec import RunSpec
from dbench.config.study import Study
from dbench.datasets.look_alikes import look_alike
from dbench.errors import InputError
from dbench.evaluation.trained import dataset_of, require_current_code
from dbench.execution import slurm
from dbench.execution.jobs import Job
from dbench.execution.local import run_locally, worker_devices
from dbench.execution.options import Options
from dbench.execution.plan import Row, merged, parse_seeds, plan_jobs, resolve_rows, split_names
from dbench.execution.wording import run_title
from dbench.metrics.scoring import select_metrics
from dbench.plugins import load_plugin
from dbench.results.record import Record
from dbench.results.store import find_runs

log = logging.getLogger(__name__)

Paths = str | Path | Iterable[str | Path]


@dataclass(frozen=True)
class Outcome:
    records: list[Record]
    problems: list[str]  # failed runs and metrics, and jobs that were blocked
    queued: int = 0  # runs left to Slurm


def run(
    model: str | Sequence[str],
    dataset: Paths,
    seeds: int | str | Iterable[int] = 1,
    *,
    protocol: str = "paper",
    steps: int | None = None,
    metrics: str | Sequence[str] | None = None,
    gin_files: Paths = (),
    bindings: str | Iterable[str] = (),
    plugins: Paths = (),
    out: str | Path = "results",
    **options: Any,
) -> list[Record]:
    """Train and score every model on every dataset for every seed, as `dbench run` does.

    Returns the result records, those of failed seeds included. `options` are the execution flags, such
    as device, jobs and retry_failed. With executor="slurm" it returns at once, with the records that exist.
    Bad input raises `InputError`.
    """
    execution = checked_options(**options)
    rows = request_rows(model, dataset, seeds, protocol, steps, metrics, gin_files, bindings, plugins)
    return _logged(execute(plan_jobs(rows, Path(out).expanduser()), execution))


def sweep(
    study: str | Path,
    *,
    model: str | Sequence[str] | None = None,
    dataset: Paths | None = None,
    look_alikes: bool = False,
    seeds: int | str | Iterable[int] | None = None,
    protocol: str | None = None,
    steps: int | None = None,
    metrics: str | Sequence[str] | None = None,
    gin_files: Paths = (),
    bindings: str | Iterable[str] = (),
    plugins: Paths = (),
    out: str | Path = "results",
    **options: Any,
) -> list[Record]:
    """Run a built-in study or a gin file, as `dbench sweep` does.

    `model` and `dataset` narrow it; `seeds` and `protocol` replace its own. The rest is as for `run`.
    """
    execution = checked_options(**options)
    rows = study_rows(
        study, model, dataset, look_alikes, seeds, protocol, steps, metrics, gin_files, bindings, plugins
    )
    return _logged(execute(plan_jobs(rows, Path(out).expanduser()), execution))


def evaluate(
    results: Paths,
    metrics: str | Sequence[str],
    *,
    dataset: str | Path | None = None,
    plugins: Paths = (),
    **options: Any,
) -> list[Record]:
    """Add scores to trained runs, as `dbench evaluate` does. `dataset` is the path of a user's own data."""
    execution = checked_options(**options)
    if execution.executor != "local":
        raise InputError(
            "evaluate scores on this machine. On Slurm, repeat the run or sweep with more metrics."
        )
    return _logged(execute(scoring_jobs(results, metrics, dataset, plugins), execution))


def checked_options(**options: Any) -> Options:
    checked = Options(**options)
    if checked.executor == "slurm":
        slurm.Request.of(checked).parameters()
    else:
        worker_devices(checked, 1)
    return checked


def request_rows(
    model: str | Sequence[str],
    dataset: Paths,
    seeds: int | str | Iterable[int],
    protocol: str,
    steps: int | None,
    metrics: str | Sequence[str] | None,
    gin_files: Paths,
    bindings: str | Iterable[str],
    plugins: Paths,
) -> list[Row]:
    _load_plugins(plugins)
    overrides = Overrides(_as_list(gin_files), _with_steps(bindings, steps))
    models, datasets = split_names(model, "model"), split_names(dataset, "dataset")
    return resolve_rows(models, datasets, protocol, parse_seeds(seeds), overrides, metrics)


def study_rows(
    name: str | Path,
    model: str | Sequence[str] | None = None,
    dataset: Paths | None = None,
    look_alikes: bool = False,
    seeds: int | str | Iterable[int] | None = None,
    protocol: str | None = None,
    steps: int | None = None,
    metrics: str | Sequence[str] | None = None,
    gin_files: Paths = (),
    bindings: str | Iterable[str] = (),
    plugins: Paths = (),
) -> list[Row]:
    _load_plugins(plugins)
    study = Study(name, _as_list(gin_files), _with_steps(bindings, steps))
    if look_alikes:
        study.use_look_alikes()
    if model is not None:
        study.narrow("models", split_names(model, "model"))
    if dataset is not None:
        wanted = split_names(dataset, "dataset")
        study.narrow("datasets", list(map(look_alike, wanted)) if look_alikes else wanted)
    if seeds is not None:
        study.set_for_all_parts(seeds=parse_seeds(seeds))
    if protocol is not None:
        study.set_for_all_parts(protocol=protocol)
    return merged(Row(spec, source, parse_seeds(listed)) for spec, source, listed in study.rows(metrics))


def scoring_jobs(
    results: Paths, metrics: str | Sequence[str], dataset: str | Path | None, plugins: Paths
) -> list[Job]:
    _load_plugins(plugins)
    names, jobs, checked = select_metrics(metrics), [], set()
    for folder in find_runs(_as_list(results)):
        spec = RunSpec.from_record(folder.read() or {})
        source = spec.dataset["name"] if dataset is None else str(dataset)
        job = Job(replace(spec, metrics=stored_metric_settings(spec, names)), source, folder)
        if job.state() == "score":
            if not folder.weights.exists():
                raise InputError(
                    f"{folder.weights} is missing, so that run cannot be scored. Train it again."
                )
            if spec.configuration_id not in checked:
                checked.add(spec.configuration_id)
                require_current_code(spec)
                dataset_of(spec, dataset)
        jobs.append(job)
    return jobs


def execute(jobs: Sequence[Job], options: Options) -> Outcome:
    pending = [job for job in jobs if job.is_pending(options.retry_failed)]
    if len(pending) < len(jobs):
        log.info("%d of %d runs are already finished.", len(jobs) - len(pending), len(jobs))
    problems, queued = [], set()
    if pending and options.executor == "slurm":
        slurm.submit(pending, options)
        queued = {job.folder for job in pending}
    elif pending:
        problems = run_locally(pending, options)
    records, was_blocked = [], bool(problems)
    for job in jobs:
        if job.folder in queued:
            continue
        if record := job.folder.read():
            records.append(record)
            problems += job.faults(record)
        elif not was_blocked:
            problems.append(f"{run_title(job.spec)} left no record. Repeat the command.")
    return Outcome(records, list(dict.fromkeys(problems)), len(queued))


def _logged(outcome: Outcome) -> list[Record]:
    for problem in outcome.problems:
        log.error("%s", problem)
    return outcome.records


def _load_plugins(plugins: Paths) -> None:
    for plugin in _as_list(plugins):
        load_plugin(plugin)


def _with_steps(bindings: str | Iterable[str], steps: int | None) -> list[str]:
    if steps is not None and steps < 1:
        raise InputError(f"--steps must be at least 1, not {steps}.")
    return _as_list(bindings) + ([] if steps is None else [f"training.steps={steps}"])


def _as_list(items: Any) -> list[Any]:
    return [items] if isinstance(items, str | Path) else list(items)
