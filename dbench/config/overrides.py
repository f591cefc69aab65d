"""The user's gin files and `--bind` flags, checked so that none is silently ignored."""

import inspect
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from dbench.config.gin_reader import Binding, read_overrides
from dbench.config.layers import Layer, known_scopes
from dbench.config.spec import Evaluation, NetworkChoice, Searching, Training
from dbench.datasets.catalogue import declared_dataset_settings
from dbench.errors import InputError, suggest
from dbench.registry import METRICS, MODELS, NETWORKS
from dbench.settings import check_setting, declared_settings

log = logging.getLogger(__name__)

_SECTIONS = {"training": Training, "evaluation": Evaluation, "networks": NetworkChoice}
_REGISTRIES = (MODELS, METRICS, NETWORKS)


class Overrides:
    def __init__(self, gin_files: Sequence[str | Path] = (), bindings: Sequence[str] = ()) -> None:
        self.layers: Sequence[Layer] = read_overrides(gin_files, bindings)
        self._file_count = len(gin_files)

    def check(self, datasets: Collection[str] = ()) -> None:
        """Refuse unknown scopes, owners and settings, and values of the wrong type, naming file and line."""
        bindings = [binding for layer in self.layers for binding in layer]
        scopes = known_scopes(datasets) if any(binding.scopes for binding in bindings) else set()
        for binding in bindings:
            try:
                for scope in set(binding.scopes) - scopes:
                    raise InputError(f"Unknown scope {scope!r}. {suggest(scope, scopes)}")
                check_setting(binding.owner, _declared(binding.owner, datasets), binding.name, binding.value)
            except InputError as error:
                raise InputError(f"{binding.place}: {error}") from None

    def require_effect(self, has_effect: Callable[[Binding], bool]) -> None:
        """A `--bind` that changes nothing is a mistake. A file may serve many commands, so it gets a notice."""
        for index, layer in enumerate(self.layers):
            idle = [binding for binding in layer if not has_effect(binding)]
            if idle and index >= self._file_count:
                raise InputError(
                    f"{idle[0].place} applies to nothing in this command. Remove it, or choose the model, "
                    "metric, networks or scope that it names."
                )
            if idle:
                others = f" (nor do {len(idle) - 1} more bindings there)" if len(idle) > 1 else ""
                log.warning(
                    "%s: %s applies to nothing in this command%s.", idle[0].place, idle[0].key, others
                )


def _declared(owner: str, datasets: Collection[str]) -> Mapping[str, inspect.Parameter]:
    if owner == "dataset":
        return {name: one for dataset in datasets for name, one in declared_dataset_settings(dataset).items()}
    if owner in _SECTIONS:
        return declared_settings(_SECTIONS[owner])
    holders = [registry for registry in _REGISTRIES if owner in registry]
    if len(holders) > 1:
        raise InputError(
            f"{owner} names both a {holders[0].kind} and a {holders[1].kind}. Rename the plugin."
        )
    if not holders and owner == "search":
        return declared_settings(Searching)
    if not holders:
        owners = ["dataset", *_SECTIONS, *(name for registry in _REGISTRIES for name in registry.names())]
        raise InputError(f"Nothing that has settings is called {owner!r}. {suggest(owner, owners)}")
    return declared_settings(holders[0].get(owner).target)
