"""The checks that every dataset passes before use, whoever made it."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.dataset import SPLIT_NAMES, Dataset
from dbench.errors import InputError, suggest

_log = logging.getLogger(__name__)


class _Fault(Exception):
    pass


def validated(dataset: Any, name: str, check_pixels: bool = True) -> Dataset:
    """`dataset` under that name, with its lists turned into arrays and tuples, or an InputError.

    Users' own files have their pixels checked as they are converted, and need no `check_pixels`.
    """
    try:
        if not isinstance(dataset, Dataset):
            raise _Fault(f"its function must return a dbench.Dataset, not {type(dataset).__name__}.")
        if not isinstance(dataset.fingerprint, str):
            raise _Fault("its fingerprint must be text. Leave it out to have one computed.")
        if check_pixels:
            dataset = dataclasses.replace(dataset, pixels=_pixels(dataset.pixels, name))
        names = _names(dataset.factor_names, "factor_names")
        continuous = _names(dataset.continuous_factors, "continuous_factors", among=names)
        dataset = dataclasses.replace(
            dataset,
            name=name,
            factors=_factors(dataset.factors, len(dataset), names, continuous),
            factor_names=names,
            continuous_factors=continuous,
            cyclic_factors=_names(dataset.cyclic_factors, "cyclic_factors", among=names),
            factor_blocks=_blocks(dataset.factor_blocks, len(names)),
            splits=_splits(dataset.splits, len(dataset)),
        )
        if not len(dataset.scorable_rows) or not len(
            dataset.labelled(dataset.splits.get("oos", dataset.scorable_rows))
        ):
            raise _Fault(
                "a split that is scored has no labelled row. Label some rows of train or test, and of oos."
            )
        return dataset
    except _Fault as fault:
        raise InputError(f"The dataset {name} cannot be used: {fault}") from None


def _pixels(pixels: Any, name: str) -> Any:
    shape = tuple(getattr(pixels, "shape", ()))
    is_row_form = shape[1::2] == (1, 1) and np.dtype(getattr(pixels, "dtype", np.uint8)).kind == "f"
    if len(shape) != 2 and not is_row_form:
        _check_images(pixels, name)
        return pixels
    from dbench.inputs.options import ReadOptions
    from dbench.inputs.preparation import Preparation, Raw

    values = np.asarray(pixels)[:, 0, :, 0] if is_row_form else np.asarray(pixels)
    raw = Raw.in_memory(f"The dataset {name}", values)
    return np.concatenate(list(Preparation.fit(raw, ReadOptions()).apply(raw)))


def _check_images(pixels: Any, name: str) -> None:
    if not hasattr(pixels, "shape"):
        raise _Fault(f"its pixels must be a uint8 array, not {type(pixels).__name__}. Use numpy.stack.")
    shape = tuple(pixels.shape)
    if len(shape) != 4 or 0 in shape:
        remedy = " For grey images, pass pixels[..., None]." if len(shape) == 3 else ""
        raise _Fault(f"its pixels must be images x height x width x channels, not {shape}.{remedy}")
    if shape[1] in (1, 3) and shape[3] > 4 and shape[2] > 4:
        raise _Fault(f"its pixels, {shape}, have their channels first. Pass pixels.transpose(0, 2, 3, 1).")
    # Out of order and with a repeat, as batches are: an open HDF5 array cannot do that.
    rows = np.append(np.linspace(0, shape[0] - 1, 15).astype(np.intp), 0)
    batch = np.asarray(pixels[rows])
    if batch.dtype != np.uint8:
        raise _Fault(f"its pixels must be uint8 from 0 to 255, not {batch.dtype}. Scale and convert them.")
    if batch.shape != (len(rows), *shape[1:]):
        raise _Fault(
            f"its pixels claim the shape {shape}, but {len(rows)} rows have the shape {batch.shape}."
        )
    if batch.max() == 1:
        _log.warning("The pixels of %s seem to be 0 or 1, which is black. Multiply them by 255.", name)


def _names(given: Any, field: str, among: tuple[str, ...] | None = None) -> tuple[str, ...]:
    if not isinstance(given, tuple | list) or not all(isinstance(name, str) and name for name in given):
        raise _Fault(f'its {field} must be a tuple of names, such as ("size",), not {given!r}.')
    for name in given:
        if given.count(name) > 1:
            raise _Fault(f"its {field} has {name!r} twice. Give each name once.")
        if among is not None and name not in among:
            raise _Fault(f"its {field} has {name!r}, which is not in factor_names. {suggest(name, among)}")
    return tuple(given)


def _array(given: Any, field: str) -> NDArray[Any]:
    try:
        return np.asarray(given)
    except ValueError:
        raise _Fault(f"its {field} must be an array, with rows of equal length.") from None


def _factors(given: Any, count: int, names: tuple[str, ...], continuous: tuple[str, ...]) -> NDArray[Any]:
    factors = _array(given, "factors")
    if factors.shape != (count, len(names)):
        raise _Fault(
            f"its factors must have a row per image and a column per name in factor_names, "
            f"{(count, len(names))}, not {factors.shape}."
        )
    if factors.dtype.kind not in "biuf":
        raise _Fault(f"its factors must be numbers, not {factors.dtype}. Number the classes from 0.")
    is_unlabelled = np.isnan(factors).all(axis=1) & bool(names)
    for name, given_column in zip(names, factors.T, strict=True):
        column = np.where(is_unlabelled, 0, given_column)
        if not np.isfinite(column).all():
            row = np.isfinite(column).argmin()
            raise _Fault(f"its factor {name} is {column[row]} in row {row}. Mend or remove such rows.")
        if name not in continuous and ((column < 0) | (column != np.floor(column))).any():
            raise _Fault(
                f"its factor {name} has values that are not class indices. Number its classes from 0, "
                "or list it in continuous_factors."
            )
    return factors.astype(np.float64 if continuous or is_unlabelled.any() else np.int64, copy=False)


def _blocks(given: Any, width: int) -> tuple[tuple[int, ...], ...] | None:
    if given is None:
        return None
    if isinstance(given, tuple | list) and all(isinstance(one, tuple | list) and one for one in given):
        columns = [column for block in given for column in block]
        in_range = all(isinstance(column, int | np.integer) and 0 <= column < width for column in columns)
        if columns and in_range and len(set(columns)) == len(columns):
            return tuple(tuple(int(column) for column in block) for block in given)
    raise _Fault(
        f"its factor_blocks must be groups of columns from 0 to {width - 1} with no column twice, "
        f"such as ((0, 1), (2, 3)), not {given!r}."
    )


def _splits(given: Any, count: int) -> dict[str, NDArray[np.intp]]:
    if not isinstance(given, Mapping):
        raise _Fault("its splits must be a dictionary from split names to row numbers.")
    splits = {}
    uses = np.zeros(count, dtype=np.intp)
    for name in given:
        if name not in SPLIT_NAMES:
            raise _Fault(f"it has a split called {name!r}. {suggest(str(name), SPLIT_NAMES)}")
        rows = _array(given[name], f"{name} split")
        if rows.ndim != 1 or not len(rows) or rows.dtype.kind not in "iu":
            raise _Fault(f"its {name} split must be a list of one or more row numbers (not a mask).")
        if rows.min() < 0 or rows.max() >= count:
            raise _Fault(
                f"its {name} split must hold rows 0 to {count - 1}, not {rows.min()} to {rows.max()}."
            )
        splits[name] = rows.astype(np.intp, copy=False)
        uses += np.bincount(splits[name], minlength=count)
    if splits and "train" not in splits:
        raise _Fault('it has splits but none called "train", so held-out rows would be trained on. Add it.')
    if uses.max() > 1:
        raise _Fault(
            f"row {uses.argmax()} is in its splits more than once. Put each row in one split at most."
        )
    return splits
