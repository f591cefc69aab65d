"""Correlating pairs of factors in the training data (Träuble et al. 2021)."""

import dataclasses
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.dataset import Dataset
from dbench.datasets.renderers.drawing import uniform_rows
from dbench.datasets.shares import factor_shares
from dbench.errors import InputError
from dbench.settings import ADDED_LATER, PositiveFloat

# factor -> other factor -> sigma
Pairs = Mapping[str, Mapping[str, PositiveFloat]]

_SMALLEST_SIGMA = 1e-100  # whose square is not yet 0


def correlate_factors(
    dataset: Dataset, *, correlate: Annotated[Pairs, ADDED_LATER] = MappingProxyType({})
) -> Dataset:
    """Resample the rows that training sees, with the weight exp(-(c1 - c2)² / 2σ²) for each pair.

    c runs from 0 to 1 over a factor's range. The uncorrelated training rows become the "test" split,
    unless there is one already.
    """
    if not correlate:
        return dataset
    _require_distinct_pairs(correlate)
    names = sorted({*correlate, *(name for others in correlate.values() for name in others)})
    shares = {name: factor_shares(dataset, name, "dataset.correlate") for name in names}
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
