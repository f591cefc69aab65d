"""The standard splits for generalisation. Run ids trust the rows that they choose: never change them."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.dataset import Dataset
from dbench.datasets.renderers.drawing import uniform_rows
from dbench.errors import InputError

SplitName = Literal[
    "random", "composition", "interpolation", "extrapolation", "element", "range", "montero_extrapolation"
]
Mask = NDArray[np.bool_]

_TRAINING_SHARE = 0.3


def divide(dataset: Dataset, split: SplitName) -> tuple[Mask, Mask]:
    """The rows that training may see, and those that are held out."""
    if dataset.labelling_notice:
        raise InputError(
            f"dataset.split needs the factors of every sample, and {dataset.name} is only partly labelled. "
            "Remove it, or import only the labelled samples."
        )
    if split not in _SCHOTT:
        return _montero(dataset, split)
    factors = []
    for name, column in zip(dataset.factor_names, dataset.factors.T, strict=True):
        if name not in dataset.continuous_factors:
            values, ranks = np.unique(column, return_inverse=True)
            factors.append(_Factor(ranks, len(values), name not in dataset.unordered_factors))
    choose, need = _SCHOTT[split]
    held_out = choose([factor for factor in factors if factor.size > 1])
    if held_out is None:
        raise InputError(
            f"The {split} split needs {need}, which {dataset.name} lacks. "
            "Choose another dataset.split, or a region with dataset.holdout."
        )
    return ~held_out, held_out


# Schott et al. (2022), with index sets of our own.


class _Factor(NamedTuple):
    ranks: NDArray[np.intp]  # each row's place among the values that occur
    size: int
    is_ordered: bool


def _random(factors: list[_Factor]) -> Mask | None:
    if not factors:
        return None
    order = np.argsort(uniform_rows("random split", len(factors[0].ranks), 1)[:, 0], kind="stable")
    held_out = np.ones(len(order), dtype=bool)
    held_out[order[: round(_TRAINING_SHARE * len(order))]] = False
    return held_out


def _composition(factors: list[_Factor]) -> Mask | None:
    """A row trains if any factor has one of its lowest values, so training has every value of every factor."""
    if len(factors) < 2:
        return None

    def trains(counts: Sequence[int]) -> Mask:
        return _any(factors, counts, lambda _, count: np.arange(count))

    most = [factor.size - 1 for factor in factors]
    kept = _nearest(factors, most, trains, _TRAINING_SHARE, fewest_factors=2)
    # Where cells are missing, a value might occur in held-out rows alone.
    return np.logical_and.reduce([~kept, *(np.isin(one.ranks, one.ranks[kept]) for one in factors)])


def _interpolation(factors: list[_Factor]) -> Mask | None:
    """Evenly spaced values are withheld, each between two that are not."""
    return _withholding(
        factors,
        lambda size: (size - 1) // 2,
        lambda size, count: (2 * np.arange(count) + 1) * size // (2 * count),
    )


def _extrapolation(factors: list[_Factor]) -> Mask | None:
    """The top values are withheld, which on a circle are an arc. Two remain, to give a direction."""
    return _withholding(factors, lambda size: size - 2, lambda size, count: np.arange(size - count, size))


_Values = Callable[[int, int], NDArray[np.intp]]  # a factor's size and a count -> that many of its ranks


def _withholding(factors: list[_Factor], most: Callable[[int], int], values: _Values) -> Mask | None:
    """Categories stay whole: none lies between or beyond others, and one never seen cannot be predicted."""
    ordered = [factor for factor in factors if factor.is_ordered and factor.size > 2]
    if not ordered:
        return None
    limits = [most(factor.size) for factor in ordered]
    return _nearest(ordered, limits, lambda counts: _any(ordered, counts, values), 1 - _TRAINING_SHARE)


def _any(factors: list[_Factor], counts: Sequence[int], values: _Values) -> Mask:
    pairs = zip(factors, counts, strict=True)
    return np.logical_or.reduce([np.isin(one.ranks, values(one.size, n)) for one, n in pairs if n])


def _nearest(
    factors: list[_Factor],
    most: Sequence[int],
    rows: Callable[[Sequence[int]], Mask],
    share: float,
    fewest_factors: int = 1,
) -> Mask:
    """The `rows`, for a count of values from each factor, that come nearest to `share` of all.

    The counts grow one value at a time, so that each stays nearest to one common fraction of its factor.
    """
    turns = sorted(
        (Fraction(2 * count + 1, factor.size), index)
        for index, factor in enumerate(factors)
        for count in range(most[index])
    )
    steps = np.cumsum(np.eye(len(factors), dtype=np.intp)[[index for _, index in turns]], axis=0)
    options = steps[np.count_nonzero(steps, axis=1) >= fewest_factors].tolist()
    above = bisect_left(options, share, key=lambda counts: rows(counts).mean())
    return min(map(rows, options[max(0, above - 1) : above + 1]), key=lambda mask: abs(mask.mean() - share))


_ORDERED = "a discrete factor with at least three values that are not categories"
_SCHOTT = {
    "random": (_random, "a discrete factor that varies"),
    "composition": (_composition, "two discrete factors that vary"),
    "interpolation": (_interpolation, _ORDERED),
    "extrapolation": (_extrapolation, _ORDERED),
}


# Montero et al. (2021). Each box gives the first and last class of some factors.

_HUES = ("floor_hue", "wall_hue", "object_hue")
_MONTERO: list[tuple[dict[str, int], dict[str, dict[str, tuple[int, int]]]]] = [
    (
        {**dict.fromkeys(_HUES, 10), "scale": 8, "shape": 4, "orientation": 15},
        {
            "element": {
                **dict.fromkeys(_HUES, (8, 9)),
                "scale": (5, 7),
                "shape": (1, 1),
                "orientation": (12, 14),
            },
            "range": {"shape": (3, 3), "object_hue": (5, 9)},
            "montero_extrapolation": {"floor_hue": (5, 9)},
        },
    ),
    (
        {"shape": 3, "scale": 6, "orientation": 40, "x": 32, "y": 32},
        {
            "element": {
                "shape": (1, 1),
                "scale": (2, 5),
                "orientation": (14, 25),  # strictly between 120 and 240 degrees
                "x": (21, 31),
                "y": (21, 31),
            },
            "range": {"shape": (0, 0), "x": (16, 31)},
            "montero_extrapolation": {"x": (16, 31)},
        },
    ),
    (
        {
            "object_color": 6,
            "object_shape": 6,
            "object_size": 2,
            "camera_height": 3,
            "background_color": 3,
            "horizontal_axis": 40,
            "vertical_axis": 40,
        },
        {
            "element": {
                "object_color": (5, 5),
                "object_shape": (2, 2),
                "object_size": (1, 1),
                "camera_height": (1, 1),
                "background_color": (1, 1),
                "horizontal_axis": (36, 39),
                "vertical_axis": (36, 39),
            },
            "range": {"object_shape": (2, 2), "horizontal_axis": (0, 19)},
            "montero_extrapolation": {"horizontal_axis": (21, 39)},
            # Their thresholds leave class 20 out of both sets.
            "montero_extrapolation, not trained": {"horizontal_axis": (20, 39)},
        },
    ),
]


def _montero(dataset: Dataset, split: str) -> tuple[Mask, Mask]:
    """A dataset is known by its grid, which its look-alikes, variants and exported copies share."""
    columns = dict(zip(dataset.factor_names, dataset.factors.T, strict=True))
    sizes = {name: column.max() + 1 for name, column in columns.items()}

    def inside(box: dict[str, tuple[int, int]]) -> Mask:
        return np.logical_and.reduce([(columns[k] >= a) & (columns[k] <= b) for k, (a, b) in box.items()])

    for grid, boxes in _MONTERO:
        if grid == sizes:
            return ~inside(boxes.get(f"{split}, not trained", boxes[split])), inside(boxes[split])
    raise InputError(
        f"The {split} split is defined on the grids of 3D Shapes, dSprites and MPI3D, and {dataset.name} has "
        f"another. Choose one of {', '.join(_SCHOTT)}, or a region with dataset.holdout."
    )
