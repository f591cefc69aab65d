"""Which rows train: the settings that hold out a region of the factors, or correlate them."""

import dataclasses
import logging
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.dataset import Dataset
from dbench.datasets.named_splits import Mask, SplitName, divide
from dbench.datasets.renderers.drawing import uniform_rows
from dbench.errors import InputError, suggest
from dbench.hashing import plain
from dbench.settings import ADDED_LATER, Fraction, PositiveFloat

# factor -> its part of the box. Ranges are declared so that they are stored as floats; `_meeting` checks the rest.
Box = Mapping[str, tuple[Fraction, Fraction] | Any]
# factor -> other factor -> sigma
Pairs = Mapping[str, Mapping[str, PositiveFloat]]

_ROUNDING = 1e-9
_SMALLEST_SIGMA = 1e-100  # whose square is not yet 0


def hold_out(
    dataset: Dataset,
    *,
    holdout: Box | tuple[Box, ...] | Any = MappingProxyType({}),
    split: Annotated[SplitName | None, ADDED_LATER] = None,
) -> Dataset:
    """Move the rows of a named `split`, or those inside any box of `holdout`, out of every split and into "oos"."""
    if split and holdout != {}:
        raise InputError("dataset.split and dataset.holdout both choose what is held out. Give only one.")
    if split:
        setting, remedies = f"dataset.split={split!r}", ["Choose another split."] * 2
        allowed, inside = divide(dataset, split)
    elif holdout != {}:
        setting, remedies = f"dataset.holdout={plain(holdout)}", ["Widen the region.", "Narrow the region."]
        boxes = holdout if holdout and isinstance(holdout, tuple | list) else [holdout]
        inside = np.logical_or.reduce([_inside(dataset, box) for box in boxes])
        allowed = ~inside
    else:
        return dataset
    if not inside.any():
        raise InputError(f"{setting} holds out no image of {dataset.name}. {remedies[0]}")
    splits = {"train": dataset.training_rows, **dataset.splits}
    splits = {name: rows[allowed[rows]] for name, rows in splits.items() if name != "oos"}
    for name, rows in splits.items():
        if not len(rows):
            raise InputError(
                f"{setting} leaves no image in the {name} split of {dataset.name}. {remedies[1]}"
            )
    return dataclasses.replace(dataset, splits={**splits, "oos": np.flatnonzero(inside)})


def _inside(dataset: Dataset, box: Any) -> Mask:
    if not box or not isinstance(box, Mapping):
        raise InputError(
            f"dataset.holdout has {plain(box)!r}, which names no factor. Give a box, as in {{'x': (0.5, 1)}}, "
            "or a list of boxes."
        )
    return np.logical_and.reduce([_meeting(dataset, name, wanted) for name, wanted in box.items()])


def _meeting(dataset: Dataset, name: str, wanted: Any) -> Mask:
    """A bare pair of numbers is always a range, in shares of the factor's own, so values must say what they are."""
    shares = _shares(dataset, name, "dataset.holdout")
    match wanted:
        case (int() | float() as low, int() | float() as high) if 0 <= high < low <= 1:
            raise InputError(
                f"dataset.holdout gives {name} the range ({low}, {high}). Put the lower end first."
            )
        case (int() | float() as low, int() | float() as high) if 0 <= low <= high <= 1:
            if (low, high) == (0, 1):
                logging.getLogger(__name__).warning(
                    "The range (0, 1) is all of %s. For the classes 0 and 1, write {'values': [0, 1]}.", name
                )
            return (shares >= low - _ROUNDING) & (shares <= high + _ROUNDING)
        case str():
            values = [wanted]
        case [_, *_] if all(isinstance(one, str) for one in wanted):
            values = list(wanted)
        case {"values": [_, *_] as listed} if len(wanted) == 1:
            values = list(listed)
        case _:
            raise InputError(
                f"dataset.holdout gives {name} {plain(wanted)!r}. Give a range in shares from 0 to 1, as in "
                "(0.5, 1); values, as in {'values': [0, 2]}; or categories, as in ['cube', 'sphere']."
            )
    return np.logical_or.reduce([_having(dataset, name, value) for value in values])


def _having(dataset: Dataset, name: str, value: Any) -> Mask:
    """Values are as the user's table had them, even if its import renumbered them."""
    column = dataset.factors[:, dataset.factor_names.index(name)]
    labels = getattr(dataset, "class_labels", {}).get(name) or dict(
        enumerate(dataset.categories.get(name, ()))
    )
    classes = {label: int(index) for index, label in labels.items()}
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    text = f"{value:.7g}" if is_number else str(value)
    is_renumbered = any(label.lstrip("-")[:1].isdigit() for label in classes)
    found = column == classes.get(text, value if is_number and not is_renumbered else np.nan)
    if not found.any():
        remedy = (
            suggest(text, classes) if classes else f"Give numbers from {column.min():g} to {column.max():g}."
        )
        raise InputError(
            f"dataset.holdout names {value!r}, which is no value of {name} in {dataset.name}. {remedy}"
        )
    return found


def correlate_factors(
    dataset: Dataset, *, correlate: Annotated[Pairs, ADDED_LATER] = MappingProxyType({})
) -> Dataset:
    """Resample the rows that training sees, with the weight exp(-(c1 - c2)² / 2σ²) for each pair (Träuble et al. 2021).

    c runs from 0 to 1 over a factor's range. The uncorrelated training rows become the "test" split,
    unless there is one already.
    """
    if not correlate:
        return dataset
    _require_distinct_pairs(correlate)
    names = sorted({*correlate, *(name for others in correlate.values() for name in others)})
    shares = {name: _shares(dataset, name, "dataset.correlate") for name in names}
    for name in names:
        if name in dataset.continuous_factors:
            raise InputError(
                f"dataset.correlate names {name}, which is continuous in {dataset.name}. "
                "Choose discrete factors, or a dataset that is a grid."
            )
    log_weights = np.zeros(len(dataset))
    for first, others in correlate.items():
        for second, sigma in others.items():
            log_weights -= ((shares[first] - shares[second]) / max(sigma, _SMALLEST_SIGMA)) ** 2 / 2
    splits = {"train": dataset.training_rows, "test": dataset.training_rows, **dataset.splits}
    # Validation chooses the checkpoint, so it must not show the uncorrelated data either.
    for split in {"train", "validation"} & set(splits):
        rows = splits[split]
        splits[split] = _resampled(rows, log_weights[rows], [shares[name][rows] for name in names])
    return dataclasses.replace(dataset, splits=splits)


def _require_distinct_pairs(correlate: Pairs) -> None:
    example = "Give each pair once, with its sigma, as in {'x': {'y': 0.2}}."
    for first, others in correlate.items():
        if not others or first in others:
            partner = "itself" if others else "nothing"
            raise InputError(f"dataset.correlate pairs {first} with {partner}. {example}")
        for second in others:
            if first in correlate.get(second, {}):
                raise InputError(f"dataset.correlate pairs {first} and {second} twice. {example}")


def _resampled(
    rows: NDArray[np.intp], log_weights: NDArray[np.float64], columns: list[NDArray[np.float64]]
) -> NDArray[np.intp]:
    """As many rows again, by systematic resampling. Run ids trust the result: never change it.

    Each row, and each combination of the values in `columns`, occurs within 1 of its expected count. The order
    within a combination is random, or the rounding would follow the other factors and correlate them too.
    """
    draws = uniform_rows("correlate", len(rows) + 1, 1)[:, 0]
    order = np.lexsort([draws[1:], *columns])
    totals = np.cumsum(np.exp(log_weights[order] - log_weights.max()))
    ends = np.floor(totals / totals[-1] * len(rows) + draws[0]).astype(np.intp)
    return np.sort(np.repeat(rows[order], np.diff(ends, prepend=0)))


def _shares(dataset: Dataset, name: str, setting: str) -> NDArray[np.float64]:
    """Each row's value of the factor that `setting` names: 0 for the smallest in the data, 1 for the largest."""
    if not dataset.factor_names:
        raise InputError(f"{dataset.name} has no factors. Remove {setting}.")
    if name not in dataset.factor_names:
        raise InputError(
            f"{setting} names {name!r}, which is not a factor of {dataset.name}. "
            + suggest(name, dataset.factor_names)
        )
    if dataset.labelling_notice:
        raise InputError(
            f"{setting} needs the factors of every sample, and {dataset.name} is only partly labelled. "
            "Remove it, or import only the labelled samples."
        )
    values = dataset.factors[:, dataset.factor_names.index(name)].astype(np.float64)
    if values.min() == values.max():
        raise InputError(f"{name} has only one value in {dataset.name}. Remove it from {setting}.")
    return (values - values.min()) / np.ptp(values)
