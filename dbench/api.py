"""`dbench.run`, `sweep`, `tune`, `evaluate`, `encode` and `export`. The commands call these, and add only printing."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from dbench.config.layers import Overrides
from dbench.config.resolve import stored_metric_settings
from dbench.config.spec import RunSpec
from dbench.config.study import Configuration, Study
from dbench.errors import InputError
from dbench.evaluation.encoding import CODE_SUFFIXES, Encoding, encode_samples
from dbench.evaluation.exporting import export_encoder, sample_shape
from dbench.evaluation.references import store_row_scores
from dbench.evaluation.scores import add_scores
from dbench.evaluation.trained import (
    OpenRun,
    Unfinished,
    dataset_of,
    open_run,
    open_unfinished,
    require_current_code,
)
from dbench.execution import plan
from dbench.execution.options import Options
from dbench.execution.runner import Outcome, checked_options, describe_cost, describe_plan, execute
from dbench.execution.slurm import require_slurm
from dbench.files import require_vacant, writing
from dbench.inputs.options import ReadOptions, TableOptions, user_path
from dbench.metrics.notices import warn
from dbench.metrics.scoring import select_metrics
from dbench.plugins import blaming_plugin, load_plugin
from dbench.registry import look_alike
from dbench.results.record import new_record
from dbench.results.store import find_runs
from dbench.results.wording import printable, run_title
from dbench.training.devices import choose_devices, require_working
from dbench.tuning.rules import DEFAULT_RULE, rule_named
from dbench.tuning.search import Search, conduct, keep_ranked

log = logging.getLogger(__name__)

Paths = str | Path | Iterable[str | Path]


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
) -> Outcome:
    """Train and score every model on every dataset for every seed, as `dbench run` does.

    Returns a list of the result records, those of failed seeds included. `options` are the execution flags, such
    as device, jobs and retry_failed. With executor="slurm" it returns at once, with the records that exist.
    With dry_run or estimate, the plan is in the result's `report`. Bad input raises `InputError`.
    """
    execution = _prepared(plugins, options)
    overrides = Overrides(_as_list(gin_files), _with_steps(bindings, steps))
    models, datasets = plan.split_names(model, "model"), plan.split_names(dataset, "dataset")
    orders = plan.resolve_orders(models, datasets, protocol, plan.parse_seeds(seeds), overrides, metrics)
    return _carry_out(orders, out, execution, with_settings=True)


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
) -> Outcome:
    """Run a built-in study or a gin file, as `dbench sweep` does.

    `model` and `dataset` narrow it; `seeds` and `protocol` replace its own. The rest is as for `run`.
    """
    execution = _prepared(plugins, options)
    chosen = Study(study, _as_list(gin_files), _with_steps(bindings, steps))
    if look_alikes:
        chosen.use_look_alikes()
    if model is not None:
        chosen.narrow("models", plan.split_names(model, "model"))
    if dataset is not None:
        wanted = plan.split_names(dataset, "dataset")
        chosen.narrow("datasets", list(map(look_alike, wanted)) if look_alikes else wanted)
    if seeds is not None:
        chosen.set_for_all_parts(seeds=plan.parse_seeds(seeds))
    if protocol is not None:
        chosen.set_for_all_parts(protocol=protocol)
    return _carry_out_study(chosen.rows(metrics), Path(out).expanduser(), execution)


def tune(
    model: str | Sequence[str],
    dataset: Paths,
    trials: int = 12,
    seeds: int | str | Iterable[int] = 5,
    *,
    by: str = DEFAULT_RULE,
    protocol: str = "paper",
    steps: int | None = None,
    metrics: str | Sequence[str] | None = None,
    gin_files: Paths = (),
    bindings: str | Iterable[str] = (),
    plugins: Paths = (),
    out: str | Path = "results",
    **options: Any,
) -> Outcome:
    """Give every model `trials` settings, and train the best by the rule `by` on `seeds`, as `dbench tune` does.

    Returns the winners' records, with the trials in the result's `report`. The rest is as for `run`.
    """
    execution = _prepared(plugins, options)
    rule, overrides = rule_named(by), Overrides(_as_list(gin_files), _with_steps(bindings, steps))
    models, datasets = plan.split_names(model, "model"), plan.split_names(dataset, "dataset")
    orders = plan.resolve_orders(
        models, datasets, protocol, plan.parse_seeds(seeds), overrides, metrics, searching=True
    )
    searches = [Search(order, overrides.layers, trials, rule) for order in plan.merged(orders)]
    return _logged(conduct(searches, Path(out).expanduser(), execution))


def evaluate(
    results: Paths,
    metrics: str | Sequence[str] | None = None,
    *,
    dataset: str | Path | None = None,
    plugins: Paths = (),
    udr: bool = False,
    references: bool = False,
    **options: Any,
) -> Outcome:
    """Add scores to trained runs, as `dbench evaluate` does. `dataset` is the path of a user's own data.

    `udr` and `references` belong to a whole row: they go to its row.json, and into the result's `report`.
    Unfinished runs are scored from their checkpoints, into the `report` alone.
    """
    if metrics is None and not udr and not references:
        raise InputError("There is nothing to evaluate. Give --metrics NAMES, --udr or --references.")
    if Options(**options).executor != "local" or Options(**options).only_plans:
        raise InputError(
            "evaluate scores at once, on this machine. On Slurm, repeat the run or sweep with more metrics."
        )
    execution, paths = _prepared(plugins, options), _as_list(results)
    folders = find_runs(paths, allow_unfinished=True)
    jobs = plan.scoring_jobs(folders, metrics or "none", dataset)
    outcome = Outcome() if metrics is None else _logged(execute(jobs, execution))
    reports = [_preview(run, metrics, dataset) for run in open_unfinished(paths)] if metrics else []
    if udr or references:
        reports.append(
            store_row_scores(find_runs(paths), udr, references, None if dataset is None else str(dataset))
        )
    outcome.report = "\n\n".join(reports)
    return outcome


def encode(
    run: str | Path,
    images: Any,
    out: str | Path | None = None,
    *,
    by: str | None = None,
    dataset: str | Path | None = None,
    plugins: Paths = (),
    images_key: str | None = None,
    pixel_range: Sequence[float] | None = None,
    extrapolate: bool = False,
    device: str = "auto",
    replace: bool = False,
    **table_options: Any,
) -> Encoding:
    """The `names` and `codes` of new samples, prepared as the training data was, as `dbench encode` gives them.

    `images` is a path, a dataset's name or an array. `out` is a .csv or .npz file to write as well, which
    may exist only with `replace`.
    `run`, `by` and `dataset` are as for `load_model`. `table_options` are the flags for tables, such as header.
    """
    options = ReadOptions(
        images_key=images_key, pixel_range=pixel_range, **vars(TableOptions(**table_options))
    )
    if (
        out
        and isinstance(images, str | Path)
        and user_path(str(out)).resolve() == user_path(str(images)).resolve()
    ):
        raise InputError(f"{out} is the file to encode. Choose another --out.")
    target = None if out is None else _checked_output(out, CODE_SUFFIXES, replace)
    require_working(chosen := torch.device(choose_devices(device)[0]))
    opened = _opened(run, dataset, by, plugins)
    encoding = encode_samples(opened, images, options, chosen, extrapolate)
    if target:
        with writing(target):
            encoding.save(target)
    return encoding


def export(
    run: str | Path,
    file: str | Path,
    *,
    by: str | None = None,
    dataset: str | Path | None = None,
    plugins: Paths = (),
    replace: bool = False,
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Write the encoder to a .pt2 file, as `dbench export` does. Returns the shapes of one sample and its code."""
    target = _checked_output(file, (".pt2",), replace)
    opened = _opened(run, dataset, by, plugins)
    with writing(target):
        return sample_shape(opened), export_encoder(opened, target)


def _opened(run: str | Path, dataset: str | Path | None, by: str | None, plugins: Paths) -> OpenRun:
    for plugin in _as_list(plugins):
        load_plugin(plugin)
    return open_run(run, dataset, by)


def _checked_output(file: str | Path, suffixes: Sequence[str], replace: bool) -> Path:
    """Refused before the work, and not after it."""
    path = user_path(str(file))
    with writing(path):
        if path.suffix.lower() not in suffixes or path.is_dir():
            raise InputError(f"Cannot write {path}. Give a file whose name ends in {' or '.join(suffixes)}.")
        require_vacant(path, replace)
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    return path


def _preview(run: Unfinished, metrics: str | Sequence[str], source: str | Path | None) -> str:
    require_current_code(run.spec, run.folder)
    settings, dataset = (
        stored_metric_settings(run.spec, select_metrics(metrics)),
        dataset_of(run.spec, source),
    )
    record = new_record(run.spec)
    with blaming_plugin(run.spec.model["name"]):
        add_scores(record, run.model(dataset), dataset, settings)
    lines = [
        f"{run_title(run.spec)}: {run.description}. These scores are not stored.",
        *(f"  {name}  {value:.4f}" for name, value in record["scores"].items()),
        *(
            f"  {name}: {why}"
            for name, one in record["metrics"].items()
            for why in (one["skipped"] | one["failed"]).values()
        ),
        *record["notices"],
    ]
    return "\n".join(map(printable, lines))


def _prepared(plugins: Paths, options: dict[str, Any]) -> Options:
    execution = checked_options(**options)
    for plugin in _as_list(plugins):
        load_plugin(plugin)
    if execution.executor == "slurm" and not execution.only_plans:
        require_slurm()
    return execution


def _carry_out(orders: list[plan.Order], out: str | Path, options: Options, with_settings: bool) -> Outcome:
    jobs = plan.plan_jobs(orders, Path(out).expanduser(), options.only_plans)
    if not options.only_plans:
        keep_ranked(jobs)
        return _logged(execute(jobs, options))
    report = describe_plan(orders, jobs, options, with_settings)
    return Outcome(report=f"{report}\n{describe_cost(orders, jobs, options)}" if options.estimate else report)


def _carry_out_study(rows: Sequence[Configuration], out: Path, options: Options) -> Outcome:
    """The untuned rows, then the tuned ones of each budget and rule together."""
    untuned, tuned, layers = [], defaultdict(list), {}
    orders = [plan.Order(row.spec, row.dataset, plan.parse_seeds(row.part.seeds)) for row in rows]
    for row, order in zip(rows, orders, strict=True):
        if row.part.trials:
            tuned[row.part.trials, rule_named(row.part.by or DEFAULT_RULE)].append(order)
            layers[order.id] = row.layers
        else:
            untuned.append(order)
    groups = [
        [Search(order, layers[order.id], trials, rule) for order in plan.merged(group)]
        for (trials, rule), group in tuned.items()
    ]
    if groups and not options.only_plans:
        plan.plan_jobs(plan.merged(orders), out)  # so that missing data is named before anything trains
    outcomes = [_carry_out(plan.merged(untuned), out, options, with_settings=False)] if untuned else []
    return Outcome.joined([*outcomes, *(_logged(conduct(group, out, options)) for group in groups)])


def _logged(outcome: Outcome) -> Outcome:
    for problem in outcome.problems:
        log.error("%s", printable(problem))
    noticed: dict[str, list[str]] = {}
    for record in outcome:
        for notice in record["notices"]:
            noticed.setdefault(notice, []).append(run_title(RunSpec.from_record(record)))
    for notice, (first, *others) in noticed.items():
        warn([printable(f"{first}{f' and {len(others)} more' if others else ''}: {notice}")])
    return outcome


def _with_steps(bindings: str | Iterable[str], steps: int | None) -> list[str]:
    if steps is not None and steps < 1:
        raise InputError(f"--steps must be at least 1, not {steps}.")
    return _as_list(bindings) + ([] if steps is None else [f"training.steps={steps}"])


def _as_list(items: Any) -> list[Any]:
    return [items] if isinstance(items, str | Path) else list(items)
