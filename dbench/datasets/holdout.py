"""Holding out a region of the factors as the out-of-support split."""

import dataclasses
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.dataset import Dataset
from dbench.errors import InputError, suggest
from dbench.settings import Fraction

_ROUNDING = 1e-9


def hold_out(
    dataset: Dataset, *, holdout: Mapping[str, tuple[Fraction, Fraction]] = MappingProxyType({})
) -> Dataset:
    """Move the rows inside all the ranges, ends included, out of every split and into "oos".

    A range is in shares of its factor's own: 0 is the smallest value in the data and 1 the largest.
    """
    if not holdout:
        return dataset
    inside = np.logical_and.reduce([_within(dataset, name, *shares) for name, shares in holdout.items()])
    if not inside.any():
        raise InputError(f"dataset.holdout={holdout} holds out no image of {dataset.name}. Widen the ranges.")
    splits = {"train": dataset.training_rows, **dataset.splits}
    splits = {name: rows[~inside[rows]] for name, rows in splits.items() if name != "oos"}
    for name, rows in splits.items():
        if not len(rows):
            raise InputError(
                f"dataset.holdout={holdout} leaves no image in the {name} split of {dataset.name}. "
                "Narrow the ranges."
            )
    return dataclasses.replace(dataset, splits={**splits, "oos": np.flatnonzero(inside)})


def _within(dataset: Dataset, name: str, low: float, high: float) -> NDArray[np.bool_]:
    if not dataset.factor_names:
        raise InputError(f"{dataset.name} has no factors to hold out. Remove dataset.holdout.")
    if name not in dataset.factor_names:
        raise InputError(
            f"dataset.holdout names {name!r}, which is not a factor of {dataset.name}. "
            + suggest(name, dataset.factor_names)
        )
    if low > high:
        raise InputError(f"dataset.holdout gives {name} the range ({low}, {high}). Put the lower end first.")
    values = dataset.factors[:, dataset.factor_names.index(name)].astype(np.float64)
    if values.min() == values.max():
        raise InputError(f"{name} has only one value in {dataset.name}. Remove it from dataset.holdout.")
    shares = (values - values.min()) / np.ptp(values)
    return (shares >= low - _ROUNDING) & (shares <= high + _ROUNDING)
