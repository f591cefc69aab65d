"""Settings for the commands that train nothing."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dbench.config.layers import Scopes, built_in_layer
from dbench.config.overrides import Overrides
from dbench.config.protocol import protocol_values
from dbench.config.spec import RunSpec
from dbench.datasets.catalogue import resolve_dataset_settings
from dbench.registry import DATASETS, METRICS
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
