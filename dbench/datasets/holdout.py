"""Holding out a region of the factors as the out-of-support split."""

import dataclasses
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.dataset import Dataset
from dbench.datasets.shares import factor_shares
from dbench.errors import InputError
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
    shares = factor_shares(dataset, name, "dataset.holdout")
    if low > high:
        raise InputError(f"dataset.holdout gives {name} the range ({low}, {high}). Put the lower end first.")
    return (shares >= low - _ROUNDING) & (shares <= high + _ROUNDING)
