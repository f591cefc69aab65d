"""Which gin files and `--bind` flags apply to a run, in what order, checked so that none is silently ignored."""

import functools
import inspect
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dbench.config.gin_reader import BUILT_IN, Binding, read_file, read_overrides
from dbench.config.spec import Evaluation, NetworkChoice, Searching, Training
from dbench.datasets.catalogue import declared_dataset_settings
from dbench.errors import InputError, suggest
from dbench.registry import DATASETS, METRICS, MODELS, NETWORKS
from dbench.settings import check_setting, declared_settings

log = logging.getLogger(__name__)
Layer = Sequence[Binding]
Values = defaultdict[str, dict[str, Any]]  # owner -> setting -> value

# A dataset's file names the further scopes that it answers to, from general to specific.
_SCOPES_KEY = "scopes.dataset"


def built_in_files(folder: str) -> dict[str, str]:
    """name -> the comment on the first line, for the gin files of one folder."""
    paths = sorted((BUILT_IN / folder).glob("*.gin"))
    return {path.stem: path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ") for path in paths}


def protocol_name(name: str) -> str:
    protocols = built_in_files("protocols")
    spelt = name.strip().lower().replace("-", "_")
    if spelt not in protocols:
        raise InputError(f"Unknown protocol {name!r}. {suggest(spelt, protocols)}")
    return spelt


@functools.cache
def built_in_layer(folder: str, name: str) -> Layer:
    return tuple(read_file(BUILT_IN / folder / f"{name}.gin")) if name in built_in_files(folder) else ()


def dataset_scopes(dataset: str) -> tuple[str, ...]:
    shared = [one.value for one in built_in_layer("datasets", dataset) if one.key == _SCOPES_KEY]
    return (*(shared[-1] if shared else ()), dataset.replace("-", "_"))


def known_scopes(datasets: Iterable[str]) -> set[str]:
    scopes = {scope for dataset in {*DATASETS.names(), *datasets} for scope in dataset_scopes(dataset)}
    return {
        scope for scope in (*scopes, *built_in_files("protocols"), *MODELS.names()) if scope.isidentifier()
    }


class Scopes:
    """The scopes in force for one model, dataset and protocol."""

    def __init__(self, model: str, dataset: str, protocol: str) -> None:
        self._model, self._protocol = model, protocol
        self._dataset_ranks = {scope: rank for rank, scope in enumerate(dataset_scopes(dataset), 1)}

    def admit(self, binding: Binding) -> bool:
        return set(binding.scopes) <= {self._model, self._protocol, *self._dataset_ranks}

    def values(self, layers: Iterable[Layer]) -> Values:
        """Later layers win. Within a layer the more specific scope wins, as in gin, then the later line."""
        values: Values = defaultdict(dict)
        for layer in layers:
            for binding in sorted(filter(self.admit, layer), key=self._specificity):
                values[binding.owner][binding.name] = binding.value
        return values

    def _specificity(self, binding: Binding) -> tuple[bool, int, bool]:
        dataset_rank = max((self._dataset_ranks.get(scope, 0) for scope in binding.scopes), default=0)
        return self._protocol in binding.scopes, dataset_rank, self._model in binding.scopes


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
