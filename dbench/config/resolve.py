"""Gin layers to a RunSpec, or to the settings of a command that trains nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dbench.config.gin_reader import Binding
from dbench.config.layers import Layer, Overrides, Scopes, Values, built_in_layer
from dbench.config.protocol import (
    FIXED_TRAINING,
    conditions,
    protocol_layers,
    protocol_values,
    shared_sections,
)
from dbench.config.spec import Evaluation, RunSpec, Training
from dbench.datasets.catalogue import declared_dataset_settings, resolve_dataset_settings
from dbench.datasets.dataset import Dataset
from dbench.datasets.few_labels import describe_labels
from dbench.errors import InputError
from dbench.metrics.contract import HELD_OUT_METRIC
from dbench.metrics.scoring import select_metrics
from dbench.registry import DATASETS, METRICS, MODELS, Entry
from dbench.settings import resolve_settings


def resolve_metrics(
    metrics: Sequence[str], given: Mapping[str, Mapping[str, Any]]
) -> dict[str, dict[str, Any]]:
    return {
        name: resolve_settings(name, METRICS.get(name).target, given.get(name, {}), recorded=True)
        for name in metrics
    }


def metric_settings(
    metrics: Sequence[str], gin_files: Sequence[str | Path] = (), bindings: Sequence[str] = ()
) -> dict[str, dict[str, Any]]:
    overrides = Overrides(gin_files, bindings)
    overrides.check()
    overrides.require_effect(lambda binding: binding.owner in metrics and not binding.scopes)
    return resolve_metrics(metrics, Scopes("", "", "").values(overrides.layers))


def dataset_settings(
    name: str, gin_files: Sequence[str | Path] = (), bindings: Sequence[str] = ()
) -> dict[str, Any]:
    overrides = Overrides(gin_files, bindings)
    overrides.check([name])
    scopes = Scopes("", DATASETS.spell(name), "")
    overrides.require_effect(lambda binding: binding.owner == "dataset" and scopes.admit(binding))
    layers = [built_in_layer("datasets", DATASETS.spell(name)), *overrides.layers]
    return resolve_dataset_settings(name, scopes.values(layers)["dataset"])


def stored_metric_settings(spec: RunSpec, metrics: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The settings that `metrics` would have had if the run had asked for them at the start."""
    given = protocol_values(spec.dataset["name"], spec.protocol["name"])
    for key, value in spec.evaluation["overrides"].items():
        owner, _, name = key.partition(".")
        given[owner][name] = value
    return resolve_metrics(metrics, given)


_LATENT_SIZE_WITHOUT_FACTORS = 10


def resolve(
    model: str | Entry,
    dataset: str,
    protocol: str,
    user_layers: Sequence[Layer] = (),
    metrics: str | Sequence[str] | None = None,
) -> RunSpec:
    """The settings of one leaderboard row. No data is read: `with_data` completes the result."""
    entry = _model_entry(model) if isinstance(model, str) else model
    dataset_name = DATASETS.spell(dataset) if dataset in DATASETS else dataset
    published = [*protocol_layers(dataset_name, protocol), built_in_layer("models", entry.name)]
    scopes = Scopes(entry.name, dataset_name, protocol)
    by_protocol = protocol_values(dataset_name, protocol)
    by_default = scopes.values(published)
    chosen = scopes.values([*published, *user_layers])

    scored = [owner for owner in chosen if owner in METRICS and owner != entry.name]
    protocol_changes = _changes(_fixed(by_protocol, scored), _fixed(chosen, scored))
    scoring_changes = {
        key: value
        for key, value in protocol_changes.items()
        if key.partition(".")[0] in ("evaluation", *scored)
    }
    data = resolve_dataset_settings(dataset, chosen["dataset"], recorded=True)
    usual_data = resolve_dataset_settings(dataset, by_default["dataset"], recorded=True)
    shared = shared_sections(chosen)
    evaluation = Evaluation(**resolve_settings("evaluation", Evaluation, chosen["evaluation"]))
    return RunSpec(
        model={
            **entry.code,
            "supervision": entry.target.supervision,  # type: ignore[attr-defined]
            "settings": resolve_settings(entry.name, entry.target, chosen[entry.name], recorded=True),
            "overrides": _changes(_method(entry, by_default), _method(entry, chosen)),
            **({} if getattr(entry.target, "takes_steps", True) else {"takes_steps": False}),
        },
        dataset={
            "name": dataset_name,
            "fingerprint": None,
            "settings": data,
            "overrides": _changes(_flat("dataset", usual_data), _flat("dataset", data)),
        },
        protocol={"name": protocol, "custom": bool(protocol_changes), "overrides": protocol_changes},
        networks=shared["networks"],
        training=shared["training"],
        evaluation={**shared["evaluation"], **_reduction(chosen), "overrides": scoring_changes},
        metrics=resolve_metrics(select_metrics(evaluation.metrics if metrics is None else metrics), chosen),
        watched=resolve_metrics(select_metrics(evaluation.watched), chosen),
        held_out_metrics=resolve_metrics(
            [HELD_OUT_METRIC] if metrics is None and evaluation.metrics else [], chosen
        ),
    )


def with_data(spec: RunSpec, dataset: Dataset) -> RunSpec:
    latent_size = spec.networks["latent_size"] or len(dataset.factor_names) or _LATENT_SIZE_WITHOUT_FACTORS
    return replace(
        spec,
        model={**spec.model, **describe_labels(spec.model, dataset)},
        dataset={**spec.dataset, "name": dataset.name, "fingerprint": dataset.fingerprint},
        networks={**spec.networks, "latent_size": latent_size},
        metrics={**spec.metrics, **(spec.held_out_metrics if "oos" in dataset.splits else {})},
    )


def affects(binding: Binding, spec: RunSpec, searching: bool = False) -> bool:
    """Whether a binding reaches this run, before `with_data`."""
    if not Scopes(spec.model["name"], spec.dataset["name"], spec.protocol["name"]).admit(binding):
        return False
    if binding.owner == "dataset":
        return binding.name in declared_dataset_settings(spec.dataset["name"])
    owners = {"training", "evaluation", "networks", spec.model["name"], spec.networks["name"], *spec.metrics}
    owners |= spec.held_out_metrics.keys()
    return binding.owner in owners or (searching and binding.key == "search.space")


def _model_entry(name: str) -> Entry:
    entry = MODELS.get(name)
    if not hasattr(entry.target, "supervision"):
        raise InputError(f"The model {entry.name} is not a subclass of dbench.Model. Make it one.")
    return entry


def _flat(owner: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{owner}.{name}": value for name, value in settings.items()}


def _changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    return {key: after[key] for key in sorted(after) if key not in before or before[key] != after[key]}


def _fixed(values: Values, metrics: Sequence[str]) -> dict[str, Any]:
    flat = conditions(shared_sections(values, complete=True))
    for name in metrics:
        flat |= _flat(
            name, resolve_settings(name, METRICS.get(name).target, values[name], complete=True, recorded=True)
        )
    return flat


def _method(entry: Entry, values: Values) -> dict[str, Any]:
    training = resolve_settings("training", Training, values["training"], complete=True)
    own = resolve_settings(
        entry.name, entry.target, values[entry.name], partial=True, complete=True, recorded=True
    )
    optimiser = {name: value for name, value in training.items() if name not in FIXED_TRAINING}
    return _flat(entry.name, own) | _flat("training", optimiser) | _flat("evaluation", _reduction(values))


def _reduction(values: Values) -> dict[str, Any]:
    settings = resolve_settings("evaluation", Evaluation, values["evaluation"])
    return {name: value for name, value in settings.items() if name == "reduction"}
