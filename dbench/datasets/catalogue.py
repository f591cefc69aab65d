"""Datasets by name: registering, settings, loading and status."""

import dataclasses
import hashlib
import inspect
import math
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dbench.datasets.cache import cache_folder
from dbench.datasets.conversion import is_converted
from dbench.datasets.dataset import Dataset
from dbench.datasets.sources import SourceFile
from dbench.datasets.splits import correlate_factors, hold_out
from dbench.datasets.validation import validated
from dbench.errors import InputError, suggest
from dbench.hashing import digest
from dbench.paths import hidden, without_paths
from dbench.registry import DATASETS, Entry, Target
from dbench.settings import check_setting, declared_settings, resolve_settings

# Applied in turn to every dataset. Their keyword-only parameters are the general settings.
_ADJUSTMENTS: tuple[Callable[..., Dataset], ...] = (hold_out, correlate_factors)
_OWNER = "dataset"
# Those that ask for no more than credit.
_OPEN_LICENCES = ("Apache-2.0", "BSD-3-Clause", "CC BY 4.0", "CC0", "MIT")
# The fingerprints that dbench has worked out in this process, each with the datasets that it gave it to.
_issued: dict[str, weakref.WeakSet[Dataset]] = {}


def register_dataset(
    name: str,
    *,
    version: int = 1,
    licence: str = "",
    size: str = "",
    files: Sequence[SourceFile] | Callable[[Mapping[str, Any]], Sequence[SourceFile]] = (),
    base: str = "",
) -> Callable[[Target], Target]:
    """Register a function that returns a `Dataset`. Its keyword-only parameters are its settings.

    Raise a built-in's `version` whenever its images or factors change. `files` may be a function of the
    settings. `base` names a dataset that this one is made from, and whose files it therefore needs too.
    """
    return DATASETS.register(name, version, licence=licence, size=size, files=files, base=base)


def load_dataset(name: str | Path, /, **settings: Any) -> Dataset:
    """A registered dataset, an imported one, or the one at a path; fetched and cached if need be."""
    entry = _entry(name)
    resolved = resolve_dataset_settings(name, settings)
    dataset = _make(entry, _share(entry.target, resolved)) if entry else _open_user_dataset(name)
    for adjust in _ADJUSTMENTS:
        dataset = adjust(dataset, **_share(adjust, resolved))
    source = portable_source(name) if isinstance(name, str) else str(name.expanduser().absolute())
    object.__setattr__(dataset, "reload", partial(load_dataset, source, **settings))
    return dataset


def _issue(dataset: Dataset) -> Dataset:
    _issued.setdefault(dataset.fingerprint, weakref.WeakSet()).add(dataset)
    return dataset


def may_be_shown(name: str, settings: Mapping[str, Any]) -> bool:
    """Whether pictures of a dataset may be published unasked. A file that is not the official one is the user's."""
    if name not in DATASETS or not settings.get("verify_checksum", True):
        return False
    status = dataset_status(name)
    return status["obtained"] == "generated" or status["licence"] in _OPEN_LICENCES


def portable_source(name: str) -> str:
    """What means the same dataset in any working folder: a name as it stands, and a path in full."""
    from dbench.datasets.importing import imported_names
    from dbench.inputs.options import user_path

    is_name = name in DATASETS or DATASETS.spell(name) in imported_names()
    return name if is_name else os.path.abspath(user_path(name))  # noqa: PTH100 (a link keeps its name)


def declared_dataset_settings(name: str | Path) -> dict[str, inspect.Parameter]:
    """What can be bound as `dataset.*`: the dataset's own settings, then the general ones."""
    _require_known(name)
    return _declared(name)


def resolve_dataset_settings(
    name: str | Path, given: Mapping[str, Any], recorded: bool = False
) -> dict[str, Any]:
    """Every setting of the dataset, as `resolve_settings` gives them. Loads no data."""
    declared = _declared(name)
    if set(given) - set(declared):
        _require_known(name)
    checked = {setting: check_setting(_OWNER, declared, setting, value) for setting, value in given.items()}
    resolved: dict[str, Any] = {}
    for function in _configurables(name):
        resolved |= resolve_settings(_OWNER, function, _share(function, checked), recorded=recorded)
    return resolved


def dataset_status(name: str, settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What a registered dataset is, and what of it is on this machine. Fetches nothing.

    `present` means that it can be loaded with these settings and no download; `bytes` counts its source files
    and its cache.
    """
    entry = DATASETS.get(name)
    resolved = resolve_dataset_settings(entry.name, settings) if settings else _defaults(entry)
    parts = [DATASETS.get(base), entry] if (base := entry.declared["base"]) else [entry]
    sources = {part.name: _source_files(part, resolved) for part in parts}
    files = [file for own in sources.values() for file in own]
    stored = [path for file in files if (path := file.find())]
    stored += [path for part in sources for path in _cached_files(part)]
    if not files:
        obtained = "generated" if entry.source_digest is None else "plugin"
    else:
        obtained = "downloaded" if all(file.url for file in files) else "by hand"
    return {
        "name": entry.name,
        "summary": entry.summary,
        "licence": entry.declared["licence"],
        "size": entry.declared["size"],
        "present": all(
            all(file.find() for file in own) or is_converted(part, own, resolved.get("verify_checksum", True))
            for part, own in sources.items()
        ),
        "bytes": sum(path.stat().st_size for path in stored),
        "obtained": obtained,
        "instructions": " ".join(file.instructions for file in files),
    }


def _defaults(entry: Entry) -> dict[str, Any]:
    """Unlike resolving, this does not object to a setting that has none."""
    return {name: parameter.default for name, parameter in declared_settings(entry.target).items()}


def _source_files(entry: Entry, settings: Mapping[str, Any]) -> Sequence[SourceFile]:
    files = entry.declared["files"]
    return files(settings) if callable(files) else files


def _declared(name: str | Path) -> dict[str, inspect.Parameter]:
    declared: dict[str, inspect.Parameter] = {}
    for function in _configurables(name):
        for setting, parameter in declared_settings(function).items():
            if setting in declared:
                raise InputError(f"Every dataset has the setting {setting!r}. Rename the one of {name}.")
            declared[setting] = parameter
    return declared


def _entry(name: str | Path) -> Entry | None:
    """The registered dataset that `name` means. Any other name stands for the user's own data."""
    return DATASETS.get(name) if isinstance(name, str) and name in DATASETS else None


def _configurables(name: str | Path) -> tuple[Callable[..., Any], ...]:
    entry = _entry(name)
    return (entry.target, *_ADJUSTMENTS) if entry else _ADJUSTMENTS


def _share(function: Callable[..., Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in declared_settings(function) if name in settings}


def _make(entry: Entry, settings: Mapping[str, Any]) -> Dataset:
    built_in = entry.source_digest is None
    try:
        dataset = validated(made := entry.target(**settings), entry.name)
    except Exception as error:
        if built_in or isinstance(error, InputError):
            raise
        cause = f"{type(error).__name__}: {error}".rstrip(".")
        raise InputError(f"The dataset {entry.name} raised {cause}. Fix the plugin.") from error
    given = dataset.fingerprint
    if built_in:
        # The recipe, not the pixels, whose last bit may depend on the platform.
        return _issue(
            dataclasses.replace(dataset, fingerprint=given or digest([entry.name, entry.version, settings]))
        )
    if not given:
        return _issue(dataclasses.replace(dataset, fingerprint=_content_digest(dataset)))
    if given in _issued and made not in _issued[given]:
        # It came along from another dataset, and says nothing of what the plugin did to that.
        own = digest([given, entry.source_digest, hidden(settings)])
        return _issue(dataclasses.replace(dataset, fingerprint=own, earlier_fingerprint=given))
    if without_paths(given) != given:
        return dataclasses.replace(dataset, fingerprint=digest(given), earlier_fingerprint=given)
    return dataset


def _open_user_dataset(name: str | Path) -> Dataset:
    from dbench.datasets.importing import open_user_dataset

    if (dataset := open_user_dataset(name)) is None:
        raise _unknown(name)
    return _issue(validated(dataset, dataset.name, check_pixels=False))


def _require_known(name: str | Path) -> None:
    """Or a misspelt name would be reported as a dataset that lacks some setting."""
    if isinstance(name, str) and name in DATASETS:
        return
    from dbench.datasets.importing import imported_names
    from dbench.inputs.options import user_path

    is_imported = isinstance(name, str) and DATASETS.spell(name) in imported_names()
    if not is_imported and not os.path.exists(user_path(str(name))):  # noqa: PTH110 (never raises)
        raise _unknown(name)


def _unknown(name: str | Path) -> InputError:
    from dbench.datasets.importing import imported_names

    if isinstance(name, Path) or {"/", "\\", "."} & set(name):
        return InputError(f"There is no file or folder {name}. Check the dataset's path.")
    names = [*DATASETS.names(), *imported_names()]
    return InputError(f"Unknown dataset {name!r}. {suggest(DATASETS.spell(name), names)}")


def _content_digest(dataset: Dataset) -> str:
    content = hashlib.sha256(dataset.factors.astype("<f8").tobytes())
    step = max(1, 2**24 // math.prod(dataset.image_shape))
    for start in range(0, len(dataset), step):
        content.update(dataset.images(np.arange(start, min(start + step, len(dataset)))).tobytes())
    return digest(
        [
            content.hexdigest(),
            [int(size) for size in dataset.pixels.shape],
            [dataset.factor_names, dataset.continuous_factors, dataset.cyclic_factors, dataset.factor_blocks],
            {name: rows.tolist() for name, rows in dataset.splits.items()},
        ]
    )


def _cached_files(name: str) -> list[Path]:
    """Cache files whose keys start with this name, and not with a longer one such as NAME-rendered."""
    longer = tuple(other for other in DATASETS.names() if other.startswith(f"{name}-"))
    return [path for path in cache_folder().glob(f"{name}[-.]*") if not path.name.startswith(longer)]
