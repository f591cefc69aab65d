"""Users' own data as datasets: imported under a name, or converted on first use of their path."""

import hashlib
import logging
import os
import re
import unicodedata
from contextlib import suppress
from dataclasses import replace as changed
from pathlib import Path
from typing import Any

import numpy as np

from dbench.datasets.cache import cache_path, exclusive_writer, require_space
from dbench.datasets.dataset import Dataset
from dbench.datasets.storage import (
    SAMPLE_NOTES,
    UserDataset,
    blank_pixels,
    exported_fields,
    open_stored,
    settle_replacement,
    write_dataset,
)
from dbench.datasets.validation import validated
from dbench.errors import InputError
from dbench.files import data_folder, file_digest, replacing
from dbench.inputs.folders import source_files
from dbench.inputs.formats import unreadable
from dbench.inputs.options import ReadOptions, user_path
from dbench.inputs.preparation import Preparation
from dbench.inputs.samples import open_samples
from dbench.registry import DATASETS

_log = logging.getLogger(__name__)

_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,63}")
# Raise it when the same source would convert differently, so that cached conversions are redone.
_CONVERSION_VERSION = 5


def open_user_dataset(name_or_path: str | Path) -> Dataset | None:
    """The imported dataset of that name, else the one at that path, else None."""
    text, path = str(name_or_path), user_path(str(name_or_path))
    exists = bool(text) and os.path.exists(path)  # noqa: PTH110 (never raises)
    if isinstance(name_or_path, str) and (name := DATASETS.spell(text)) in imported_names():
        if exists:
            _log.warning(f"Using the imported dataset {name}. For the file or folder, write ./{text}.")
        return open_stored(_import_path(name), name)
    return _convert_once(path) if exists else None


def import_dataset(
    source: Path, name: str | None = None, options: ReadOptions | None = None, replace: bool = False
) -> Dataset:
    """Store a converted copy of `source` under `name`. Importing the same content again changes nothing."""
    name = _name_for(source) if name is None else _checked_name(name)
    path = _import_path(name)
    with exclusive_writer(path), replacing(path) as temporary:
        _convert(source, temporary, name, options or ReadOptions())
        if path.exists() and not _is_same(temporary, path, name, replace) and not replace:
            raise InputError(
                f"A different dataset is already imported as {name}. Choose another --name, or give --replace."
            )
    return open_stored(path, name, verify=False)


def _is_same(new: Path, old: Path, name: str, may_be_damaged: bool) -> bool:
    try:
        open_stored(old, name, verify=False)
    except InputError:
        if may_be_damaged:
            return False
        raise
    return settle_replacement(new, old)


def imported_names() -> list[str]:
    stems = (path.stem for path in _import_path("any").parent.glob("*.h5"))
    return sorted(stem for stem in stems if _NAME.fullmatch(stem))


def describe_import(name: str) -> dict[str, Any]:
    """The same keys as `dataset_status` gives for a registered dataset. Reads no image."""
    name = DATASETS.spell(name)
    path = _import_path(name)
    dataset = open_stored(path, name, verify=False)
    factors = ", ".join(dataset.factor_names)
    kind, size = "data", dataset.size_in_words
    if dataset.holds_images:
        kind, size = "images", f"{len(dataset):,} images, {'x'.join(map(str, dataset.image_shape))}"
    return {
        "name": name,
        "summary": f"Your own {kind}, with {f'the factors {factors}' if factors else 'no factors'}.",
        "licence": "",
        "size": size,
        "present": True,
        "bytes": path.stat().st_size,
        "obtained": "imported",
        "instructions": "",
    }


def _import_path(name: str) -> Path:
    return data_folder() / "imported" / f"{name}.h5"


def _checked_name(name: str) -> str:
    spelt = DATASETS.spell(name)
    if not _NAME.fullmatch(spelt):
        raise InputError(f"{name!r} cannot name a dataset. Use up to 64 of a-z, 0-9 and -, as in my-photos.")
    if spelt in DATASETS:
        raise InputError(f"{spelt} is the name of a registered dataset. Choose another --name.")
    return spelt


def _name_for(source: Path) -> str:
    source = Path(os.path.abspath(source))  # noqa: PTH100 (resolve would take the name of a link's target)
    letters = unicodedata.normalize("NFKD", source.name if source.is_dir() else source.stem).casefold()
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    name = re.sub("[^a-z0-9]+", "-", plain).strip("-")[:56].rstrip("-") or "user-data"
    while name in DATASETS:
        name = f"user-{name}"
    return name


def _convert(source: Path, target: Path, name: str, options: ReadOptions) -> None:
    # An export is prepared already, and its notes hold whatever becomes of its factors.
    exported, kept = exported_fields(source), {}
    columns = (*options.data_columns, *options.id_column, *options.ignore_columns)
    if exported and not (columns or options.factors or options.factors_key or options.no_factors):
        kept = {field: value for field, value in exported.items() if field not in SAMPLE_NOTES}
        options = changed(options, no_factors=True)
    if exported:
        is_altered = options.resize or options.pixel_range or options.image_shape or options.samples
        kept |= {note: exported[note] for note in (["row_names"] if is_altered else SAMPLE_NOTES)}
    samples = open_samples(source, options)
    if exported and len(samples.raw.shape) == 4:
        options = changed(options, channels="last", pixel_range=options.pixel_range or (0, 255))
    preparation, count = Preparation.fit(samples.raw, options), len(samples.ids)
    fields = {"factors": np.empty((count, 0), int), "factor_names": (), **preparation.notes()}
    fields |= samples.factors.as_classes() if samples.factors else {}
    fields["splits"] = samples.splits or exported.get("splits", {})
    fields["row_names"] = () if isinstance(samples.ids, range) else tuple(samples.ids)
    fields |= kept | ({"cyclic_factors": options.cyclic} if options.cyclic else {})
    blank = blank_pixels((count, *preparation.shape), preparation.holds_images)
    dataset = validated(UserDataset(blank, **fields), name, check_pixels=False)
    if not dataset.factor_names:
        _log.warning(f"{source} is used without factors, so only label-free metrics apply.")
    circles = [_assumed_circle(dataset, factor) for factor in options.cyclic]
    for notice in filter(None, [*samples.doubts, dataset.labelling_notice, *circles]):
        _log.warning(notice)
    require_space(target.parent, blank.nbytes)
    write_dataset(target, dataset, preparation.apply(samples.raw), compress=False)
    if exported:
        settle_replacement(target, source)


def _assumed_circle(dataset: Dataset, name: str) -> str:
    """No period or order is declared, so say which is taken."""
    column = dataset.factors[:, dataset.factor_names.index(name)]
    own = getattr(dataset, "class_labels", {}).get(name, {}).values()
    shown = list(own) or [f"{one:g}" for one in np.unique(column[~np.isnan(column)])]
    order = ", ".join([*shown[:3], "...", shown[-1]] if len(shown) > 8 else shown)
    return (
        f"{name} is taken to go once round a circle: {order}, and a step later {shown[0]} again. "
        "If it does not, number its values round the whole circle, or leave out --cyclic."
    )


def _convert_once(source: Path) -> Dataset:
    name, content = _name_for(source), _source_digest(source)
    path, earlier = (cache_path(f"user-v{_CONVERSION_VERSION - age}-{content}", ".h5") for age in (0, 1))
    with suppress(InputError):  # not converted yet, or damaged since
        return open_stored(path, name)
    with exclusive_writer(path):
        with suppress(InputError):  # another process was faster
            return open_stored(path, name)
        with replacing(path) as temporary:
            _convert(source, temporary, name, ReadOptions())
            # If an earlier release read the same, its fingerprint is kept, and so are the runs' ids.
            is_same = earlier.exists() and _is_same(temporary, earlier, name, may_be_damaged=True)
        if is_same:
            earlier.unlink()
        elif earlier.exists():
            _log.warning(f"{source} used to be read otherwise. For earlier runs, give --dataset {earlier}.")
    return open_stored(path, name, verify=False)


def _source_digest(source: Path) -> str:
    """Of the bytes, never of dates, so that an edit is noticed and a move is not."""
    try:
        if not source.is_dir():
            if not source.is_file():
                raise InputError(f"{source} is neither a file nor a folder. Check the path.")
            return file_digest(source)
        images, tables, others = source_files(source)
        content = hashlib.sha256(os.fsencode("\0".join(others)))  # so that a new one is announced
        for name in (*images, *tables):
            content.update(os.fsencode(name) + b"\0" + file_digest(source / name).encode())
        return content.hexdigest()
    except OSError as error:
        raise unreadable(Path(error.filename or source), error) from error
