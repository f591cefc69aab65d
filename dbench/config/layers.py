"""Which gin files apply to a run, and in what order."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from dbench.config.gin_reader import BUILT_IN, Binding, read_file
from dbench.errors import InputError, suggest
from dbench.registry import DATASETS, MODELS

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
