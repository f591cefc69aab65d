"""A study: models x datasets x settings x seeds, declared by the `study.*` bindings of a gin file."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dbench.config.gin_reader import BUILT_IN, Binding
from dbench.config.layers import Layer, Overrides, Scopes, built_in_files, protocol_name
from dbench.config.resolve import affects, resolve
from dbench.config.spec import RunSpec
from dbench.datasets.catalogue import declared_dataset_settings
from dbench.errors import InputError, suggest
from dbench.registry import DATASETS, MODELS, look_alike
from dbench.settings import NonNegativeInt, check_setting, declared_settings

_OWNER = "study"
_KEY = re.compile(r"((?:\w+/)*)(\w+)\.(\w+)")
_MAX_GRID_POINTS = 10_000

Seeds = int | str | tuple[NonNegativeInt, ...]


@dataclass(frozen=True, kw_only=True)
class Part:
    """The `study.*` settings. Each dictionary in `study.parts` replaces some of them."""

    models: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    protocol: str = "paper"
    seeds: Seeds = 1
    # setting -> its values. A row is multiplied only by the settings that reach it.
    grid: Mapping[str, tuple[Any, ...]] | None = None
    # Alternatives that are no product. {} is the row unchanged.
    variants: tuple[Mapping[str, Any], ...] = ()
    # Above 0, each row is the winner of so many trials, judged by the rule `by`.
    trials: NonNegativeInt = 0
    by: str | None = None


@dataclass(frozen=True)
class Configuration:
    """One row of a study, before any tuning. `layers` are the bindings that made `spec`."""

    spec: RunSpec
    dataset: str
    part: Part
    layers: Sequence[Layer]


class Study:
    """Later layers win: the study's ordinary bindings, its grid, its variants, `gin_files`, `bindings`."""

    def __init__(
        self, study: str | Path, gin_files: Sequence[str | Path] = (), bindings: Sequence[str] = ()
    ) -> None:
        self._path = _find(study)
        self._overrides = Overrides([self._path, *gin_files], bindings)
        layers = self._overrides.layers
        self._declared = {one.name: one for layer in layers for one in layer if _is_declaration(one)}
        self._overrides.layers = [[one for one in layer if one.owner != _OWNER] for layer in layers]
        self._parts = self._declared_parts = self._read_parts()

    def set_for_all_parts(self, **settings: Any) -> None:
        self._parts = [replace(part, **settings) for part in self._parts]

    def use_look_alikes(self) -> None:
        self._parts = [replace(part, datasets=tuple(map(look_alike, part.datasets))) for part in self._parts]

    def narrow(self, field: str, wanted: Collection[str]) -> None:
        """Keep only the `wanted` of its "models" or "datasets"."""
        wanted = [MODELS.spell(name) if field == "models" else _spell_dataset(name) for name in wanted]
        present = {name for part in self._parts for name in getattr(part, field)}
        for name in sorted(set(wanted) - present):
            swappable = name in map(look_alike, present)
            remedy = "Add --look-alikes." if swappable else suggest(name, present)
            raise InputError(f"{name!r} is not among the {field} of {self._path.stem}. {remedy}")
        narrowed: list[Any] = [[one for one in getattr(part, field) if one in wanted] for part in self._parts]
        self._parts = [
            replace(part, **{field: kept}) for part, kept in zip(self._parts, narrowed, strict=True) if kept
        ]

    def rows(self, metrics: str | Sequence[str] | None = None) -> list[Configuration]:
        """One may come up twice. No data is read."""
        datasets = {name for part in (*self._parts, *self._declared_parts) for name in part.datasets}
        self._overrides.check(datasets)
        own, *later = self._overrides.layers
        # Once flags have changed the study's rows, some of its bindings are bound to be idle.
        changed = _reach(self._parts) != _reach(self._declared_parts)
        rows, varied = [], list[Binding]()
        for part in self._parts:
            grid, variants = self._varied(part, datasets)
            varied += itertools.chain(*grid, *variants)
            protocol = protocol_name(part.protocol)
            for dataset, model in itertools.product(part.datasets, part.models):
                for chosen in _combinations(grid, variants, model, dataset, protocol):
                    layers = [own, *chosen, *later]
                    spec = resolve(model, dataset, protocol, layers, metrics)
                    rows.append(Configuration(spec, dataset, part, layers))

        def has_effect(binding: Binding) -> bool:
            return any(affects(binding, row.spec, searching=row.part.trials > 0) for row in rows)

        for binding in varied:
            if not changed and not has_effect(binding):
                raise InputError(
                    f"{binding.place}: {binding.key} applies to nothing in this study. Remove it, or add the "
                    "model, metric, networks or scope that it names."
                )
        self._overrides.require_effect(lambda binding: (changed and binding in own) or has_effect(binding))
        return rows

    def _read_parts(self) -> list[Part]:
        common = {}
        for name, binding in self._declared.items():
            if name != "parts":
                with _blaming(binding.place):
                    common[name] = _checked(name, binding.value)
        listed = self._declared.get("parts")
        with _blaming(listed.place if listed else str(self._path)):
            changes: Any = listed.value if listed else ({},)
            if not (changes and isinstance(changes, tuple) and all(isinstance(one, dict) for one in changes)):
                raise InputError(
                    "study.parts must be a list of dictionaries, as in [{'models': ['dae'], 'seeds': 20}]."
                )
            parts = [
                Part(**common | {name: _checked(name, value) for name, value in change.items()})
                for change in changes
            ]
            if not all(part.models and part.datasets for part in parts):
                raise InputError(
                    "A study, and each of its parts, needs models and datasets, as in "
                    "study.models = ['dae', 'vae'] and study.datasets = ['xyc']."
                )
            if any(part.by for part in parts) and not any(part.trials for part in parts):
                raise InputError("study.by judges trials, and there are none. Add study.trials = 12.")
        return parts

    def _varied(self, part: Part, datasets: Collection[str]) -> tuple[list[Layer], list[Layer]]:
        """The alternatives for each key of the grid, and the bindings of each variant."""

        def binding(setting: str, key: str, value: Any) -> Binding:
            place = (self._declared.get(setting) or self._declared["parts"]).place
            if not (match := _KEY.fullmatch(key.strip())):
                raise InputError(f"{place}: {key!r} is not a setting. Write it as in 'beta_vae.beta'.")
            scopes = tuple(filter(None, match[1].lower().split("/")))
            return Binding(scopes, match[2].lower(), match[3], value, place)

        grid: list[Layer] = [
            [binding("grid", key, value) for value in values] for key, values in (part.grid or {}).items()
        ]
        variants: list[Layer] = [
            [binding("variants", key, value) for key, value in one.items()] for one in part.variants
        ]
        checker = Overrides()
        checker.layers = [*grid, *variants]
        checker.check(datasets)
        return grid, variants


def _reach(parts: Sequence[Part]) -> list[object]:
    return [(part.models, part.datasets, part.protocol) for part in parts]


def _combinations(
    grid: Sequence[Layer], variants: Sequence[Layer], model: str, dataset: str, protocol: str
) -> Iterator[tuple[Layer, Layer]]:
    scopes = Scopes(model, dataset, protocol)

    def reaches(binding: Binding) -> bool:
        if binding.owner == "dataset" and binding.name not in declared_dataset_settings(dataset):
            return False
        return scopes.admit(binding) and (binding.owner == model or binding.owner not in MODELS)

    axes = [axis for axis in grid if reaches(axis[0])]
    points = list(itertools.islice(itertools.product(*axes), _MAX_GRID_POINTS + 1))
    if len(points) > _MAX_GRID_POINTS:
        raise InputError(f"{axes[0][0].place}: the grid has over {_MAX_GRID_POINTS:,} points. Thin it out.")
    own = [list(filter(reaches, one)) for one in variants if not one or any(map(reaches, one))]
    return itertools.product(points, own or [[]])


def _find(study: str | Path) -> Path:
    names, path = built_in_files("studies"), Path(study).expanduser()
    spelt = str(study).strip().lower().replace("-", "_")
    if spelt in names:
        return BUILT_IN / "studies" / f"{spelt}.gin"
    if not path.is_file():
        remedy = "Check its path." if path.suffix == ".gin" else suggest(spelt, names)
        raise InputError(f"{study} is neither a built-in study nor a file. {remedy}")
    return path


def _is_declaration(binding: Binding) -> bool:
    if binding.owner == _OWNER and binding.scopes:
        raise InputError(
            f"{binding.place}: {binding.key} cannot have a scope. List what differs in study.parts, as in "
            "[{'datasets': ['xyc'], 'seeds': 20}, {'datasets': ['xy'], 'seeds': 5}]."
        )
    return binding.owner == _OWNER


def _checked(name: Any, value: Any) -> Any:
    value = check_setting(_OWNER, declared_settings(Part), str(name), value)
    if name == "models":
        return tuple(MODELS.get(model).name for model in value)
    if name == "datasets":
        return tuple(map(_spell_dataset, value))
    if name == "grid" and value and not all(value.values()):
        raise InputError("study.grid has a setting with no values. Give it some, or remove it.")
    return protocol_name(value) if name == "protocol" else value


def _spell_dataset(name: str) -> str:
    return DATASETS.spell(name) if name in DATASETS else name


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
