"""Gin layers to a RunSpec."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dbench.config.gin_reader import Binding
from dbench.config.layers import Layer, Scopes, Values, built_in_layer
from dbench.config.scoring import resolve_metrics
from dbench.config.spec import BUDGET, Evaluation, NetworkChoice, RunSpec, Training
from dbench.datasets.catalogue import declared_dataset_settings, resolve_dataset_settings
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.metrics.scoring import select_metrics
from dbench.registry import DATASETS, METRICS, MODELS, NETWORKS, Entry
from dbench.settings import resolve_settings

_LATENT_SIZE_WITHOUT_FACTORS = 10


def resolve(
    model: str,
    dataset: str,
    protocol: str,
    user_layers: Sequence[Layer] = (),
    metrics: str | Sequence[str] | None = None,
) -> RunSpec:
    """The settings of one leaderboard row. No data is read: `with_data` completes the result."""
    entry = _model_entry(model)
    dataset_name = DATASETS.spell(dataset) if dataset in DATASETS else dataset
    shared = [built_in_layer("datasets", dataset_name), built_in_layer("protocols", protocol)]
    published = [*shared, built_in_layer("models", entry.name)]
    scopes = Scopes(entry.name, dataset_name, protocol)
    by_protocol = Scopes("", dataset_name, protocol).values(shared)
    by_default = scopes.values(published)
    chosen = scopes.values([*published, *user_layers])

    scored = [owner for owner in chosen if owner in METRICS and owner != entry.name]
    scoring_changes = _changes(_scoring(by_protocol, scored), _scoring(chosen, scored))
    protocol_changes = _changes(_budget(by_protocol), _budget(chosen)) | scoring_changes
    data = resolve_dataset_settings(dataset, chosen["dataset"])
    usual_data = resolve_dataset_settings(dataset, by_default["dataset"])
    choice = NetworkChoice(**resolve_settings("networks", NetworkChoice, chosen["networks"]))
    family = NETWORKS.get(choice.family)
    evaluation = Evaluation(**resolve_settings("evaluation", Evaluation, chosen["evaluation"]))
    settings = resolve_settings(entry.name, entry.target, chosen[entry.name])
    return RunSpec(
        model={
            **_code(entry),
            "supervision": entry.target.supervision,  # type: ignore[attr-defined]
            "settings": settings,
            "overrides": _method_changes(entry, by_default, chosen),
        },
        dataset={
            "name": dataset_name,
            "fingerprint": None,
            "settings": data,
            "overrides": _changes(_flat("dataset", usual_data), _flat("dataset", data)),
        },
        protocol={"name": protocol, "custom": bool(protocol_changes), "overrides": protocol_changes},
        networks={
            **_code(family),
            "latent_size": choice.latent_size,
            "settings": resolve_settings(family.name, family.target, chosen[family.name]),
        },
        training=resolve_settings("training", Training, chosen["training"]),
        evaluation={"rows": evaluation.rows, "overrides": scoring_changes},
        metrics=resolve_metrics(select_metrics(evaluation.metrics if metrics is None else metrics), chosen),
    )


def with_data(spec: RunSpec, dataset: Dataset) -> RunSpec:
    latent_size = spec.networks["latent_size"] or len(dataset.factor_names) or _LATENT_SIZE_WITHOUT_FACTORS
    return replace(
        spec,
        dataset={**spec.dataset, "name": dataset.name, "fingerprint": dataset.fingerprint},
        networks={**spec.networks, "latent_size": latent_size},
    )


def affects(binding: Binding, spec: RunSpec) -> bool:
    """Whether a binding reaches this run, before `with_data`."""
    if not Scopes(spec.model["name"], spec.dataset["name"], spec.protocol["name"]).admit(binding):
        return False
    if binding.owner == "dataset":
        return binding.name in declared_dataset_settings(spec.dataset["name"])
    owners = {"training", "evaluation", "networks", spec.model["name"], spec.networks["name"], *spec.metrics}
    return binding.owner in owners


def _model_entry(name: str) -> Entry:
    entry = MODELS.get(name)
    if not hasattr(entry.target, "supervision"):
        raise InputError(f"The model {entry.name} is not a subclass of dbench.Model. Make it one.")
    return entry


def _code(entry: Entry) -> dict[str, Any]:
    return {"name": entry.name, "version": entry.version, "source_digest": entry.source_digest}


def _flat(owner: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{owner}.{name}": value for name, value in settings.items()}


def _changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    return {key: after[key] for key in sorted(after) if key not in before or before[key] != after[key]}


def _budget(values: Values) -> dict[str, Any]:
    training = resolve_settings("training", Training, values["training"])
    choice = resolve_settings("networks", NetworkChoice, values["networks"])
    family = NETWORKS.get(choice["family"])
    return {
        **_flat("training", {name: training[name] for name in BUDGET}),
        **_flat("networks", choice | {"family": family.name}),
        **_flat(family.name, resolve_settings(family.name, family.target, values[family.name])),
    }


def _scoring(values: Values, metrics: Sequence[str]) -> dict[str, Any]:
    flat = {"evaluation.rows": resolve_settings("evaluation", Evaluation, values["evaluation"])["rows"]}
    for name, settings in resolve_metrics(metrics, values).items():
        flat |= _flat(name, settings)
    return flat


def _method_changes(entry: Entry, by_default: Values, chosen: Values) -> dict[str, Any]:
    def method(values: Values) -> dict[str, Any]:
        training = resolve_settings("training", Training, values["training"])
        own = resolve_settings(entry.name, entry.target, values[entry.name], partial=True)
        optimiser = {name: value for name, value in training.items() if name not in BUDGET}
        return _flat(entry.name, own) | _flat("training", optimiser)

    return _changes(method(by_default), method(chosen))
