"""The input of every metric: codes, with whatever is known about the same samples."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar

import numpy as np

from dbench.errors import InputError
from dbench.metrics import notices, validation
from dbench.metrics.columns import (
    Floats,
    Indices,
    cut_by_count,
    cut_into_bins,
    is_grid,
    is_whole,
    relabel,
    standardise,
)
from dbench.metrics.reduction import reduction_notices
from dbench.metrics.validation import Blocks
from dbench.settings import ADDED_LATER, Bound

# "binned" cuts every factor into bins; "discrete" keeps the values of discrete factors and bins the others.
# Neither bins categories.
FactorMode = Literal["binned", "discrete"]
Bins = Annotated[int, Bound("from 2 to 10,000", lambda value: 2 <= value <= 10_000)]
Binning = Annotated[Literal["equal_width", "equal_count"], ADDED_LATER]
MaxRows = Annotated[int, Bound("of at least 30", lambda value: value >= 30)]

Shared = TypeVar("Shared")

_ROUNDING_STEPS = 4

_CUTS = {"equal_width": cut_into_bins, "equal_count": cut_by_count}


@dataclass(frozen=True, eq=False)
class Representation:
    """Codes and factors, checked, as read-only float64 tables with one row per sample.

    Factors that never vary are left out. `fit_rows` and `test_rows` default to a random two thirds and one
    third, which do not depend on the order of the rows. If you give them, list them in random order.

    Dead codes are made constant. The values of `categorical_factors` are classes with no order of their own,
    so they are renumbered from 0 in the order in which the codes hold them.
    """

    # The array fields accept anything array-like or None, and hold arrays once constructed.
    codes: Floats  # N x L
    factors: Any = None  # N x K; N x 0 when there are none
    factor_names: tuple[str, ...] = ()
    continuous_factors: tuple[str, ...] | None = None  # None: inferred from the values
    cyclic_factors: tuple[str, ...] = ()
    factor_blocks: Blocks | None = None
    code_blocks: Blocks | None = None
    squared_errors: Floats | None = None  # each image's mean squared reconstruction error, pixels in [0, 1]
    raw_codes: Floats | None = None  # the model's own coordinates, where they differ from `codes`
    fit_rows: Any = None
    test_rows: Any = None
    categorical_factors: tuple[str, ...] = ()
    reduction: dict[str, Any] | None = None  # how `codes` were made from wider ones
    constant_factors: tuple[str, ...] = field(default=(), init=False)  # those that were left out

    def __post_init__(self) -> None:
        codes = validation.as_table("codes", self.codes)
        rows = len(codes)
        factors = (
            np.empty((rows, 0)) if self.factors is None else validation.as_table("factors", self.factors)
        )
        validation.check_shapes(codes, factors)
        dead = ~_is_live(codes)
        codes[:, dead] = codes[:, dead].min(axis=0)
        self._set(codes=codes)
        self._set(code_blocks=validation.checked_blocks("code_blocks", self.code_blocks, self.n_codes))
        self._set_factors(factors)
        if self.raw_codes is not None:
            self._set(raw_codes=validation.matching_table("raw_codes", self.raw_codes, rows))
        if self.squared_errors is not None:
            errors = validation.matching_table("squared_errors", self.squared_errors, rows)
            if errors.shape[1] != 1 or errors.min() < 0:
                raise InputError("squared_errors must hold one number of at least 0 for each sample.")
            self._set(squared_errors=errors[:, 0])
        if self.fit_rows is None and self.test_rows is None:
            fit, test = np.split(self._random_order(), [2 * rows // 3])
        else:
            fit, test = validation.checked_split(self.fit_rows, self.test_rows, rows)
        self._set(fit_rows=fit, test_rows=test)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def n_codes(self) -> int:
        return self.codes.shape[1]

    @property
    def n_factors(self) -> int:
        return self.factors.shape[1]

    @cached_property
    def live(self) -> np.typing.NDArray[np.bool_]:
        """Per code, whether it varies by more than its own rounding."""
        return _read_only(_is_live(self.codes))

    @cached_property
    def notices(self) -> tuple[str, ...]:
        """What makes scores of these codes and factors unfit."""
        return (*reduction_notices(self.reduction), *notices.about_input(self))

    @cached_property
    def standard_codes(self) -> Floats:
        """The live codes, each with mean 0 and sd 1."""
        return _read_only(standardise(self.codes[:, self.live]))

    def code_labels(self, bins: int, binning: Binning = "equal_width") -> Indices:
        """L x N: the bin of each code."""
        return self.shared(
            ("code labels", bins, binning),
            lambda: np.stack([_CUTS[binning](code, bins) for code in self.codes.T]),
        )

    def factor_labels(self, mode: FactorMode, bins: int, binning: Binning = "equal_width") -> Indices:
        """K x N: the class of each factor, numbered from 0 with no number unused."""

        def labels(name: str, factor: Floats) -> Indices:
            binned = mode == "binned" or name in (self.continuous_factors or ())
            return relabel(
                _CUTS[binning](factor, bins) if binned and name not in self.categorical_factors else factor
            )

        return self.shared(
            ("factor labels", mode, bins, binning),
            lambda: np.stack(list(map(labels, self.factor_names, self.factors.T))),
        )

    def shared(self, key: Hashable, compute: Callable[[], Shared]) -> Shared:
        """The result of `compute`, kept under `key` for the other metrics that want it."""
        kept = vars(self).setdefault("_shared", {})
        if key not in kept:
            kept[key] = _read_only(compute())
        return kept[key]

    def shuffled(self) -> "Representation":
        """The fit rows, the test rows, then any others. This is what metrics receive."""
        split = np.concatenate([self.fit_rows, self.test_rows])
        others = np.setdiff1d(np.arange(len(self)), split)
        return self._take(self.fit_rows, self.test_rows, np.random.default_rng(0).permutation(others))

    def sample(self, max_rows: int) -> "Representation":
        """At most that many rows, with fit and test rows in the same proportion."""
        if len(self) <= max_rows:
            return self
        share = len(self.fit_rows) / (len(self.fit_rows) + len(self.test_rows))
        fit = min(max(round(share * max_rows), 2), max_rows - 2)
        return self._take(self.fit_rows[:fit], self.test_rows[: max_rows - fit])

    def unpaired(self, rng: np.random.Generator) -> "Representation":
        """With each row's codes given to another row, so that they say nothing about the factors."""
        return replace(self, codes=rng.permutation(self.codes), raw_codes=None)

    def _take(self, fit: Indices, test: Indices, *others: Indices) -> "Representation":
        # Not validated again: a sample keeps every factor, even one that is constant within it.
        rows = np.concatenate([fit, test, *others])
        taken = object.__new__(Representation)
        values = {one.name: getattr(self, one.name) for one in fields(self)}
        for name in ("codes", "factors", "squared_errors", "raw_codes"):
            values[name] = None if values[name] is None else values[name][rows]
        taken._set(**values | {"fit_rows": np.arange(len(fit)), "test_rows": len(fit) + np.arange(len(test))})
        return taken

    def _set_factors(self, factors: Floats) -> None:
        names = validation.checked_names(self.factor_names, factors.shape[1])
        cyclic = validation.checked_subset("cyclic_factors", self.cyclic_factors, names)
        categorical = validation.checked_subset("categorical_factors", self.categorical_factors, names)
        blocks = validation.checked_blocks("factor_blocks", self.factor_blocks, len(names))
        counts = {name: len(np.unique(factor)) for name, factor in zip(names, factors.T, strict=True)}
        if self.continuous_factors is None:
            continuous = tuple(
                name
                for name, factor in zip(names, factors.T, strict=True)
                if not (name in categorical or is_whole(factor) or is_grid(factor))
            )
        else:
            continuous = validation.checked_subset("continuous_factors", self.continuous_factors, names)
        for name in categorical:
            if name in continuous or name in cyclic:
                raise InputError(
                    f"The factor {name!r} is declared categorical, so has no order, but also continuous or "
                    "cyclic. Choose one."
                )
            column = names.index(name)
            factors[:, column] = _in_order_of_codes(factors[:, column], self.standard_codes)
        kept = [column for column, name in enumerate(names) if counts[name] > 1]
        renumbered = (
            tuple(kept.index(column) for column in block if column in kept) for block in blocks or ()
        )
        self._set(
            factors=factors[:, kept],
            factor_names=tuple(names[column] for column in kept),
            continuous_factors=tuple(name for name in names if name in continuous and counts[name] > 1),
            categorical_factors=tuple(name for name in names if name in categorical and counts[name] > 1),
            constant_factors=tuple(name for name in names if counts[name] == 1),
            cyclic_factors=tuple(name for name in names if name in cyclic and counts[name] > 1),
            factor_blocks=tuple(block for block in renumbered if block) or None,
        )

    def _random_order(self) -> Indices:
        """Sorts before it shuffles, so that the order in which rows came cannot change a score."""
        order = np.lexsort(self.factors.T) if self.n_factors else np.arange(len(self))
        if (np.diff(self.factors[order], axis=0) == 0).all(axis=1).any():
            # Rows with equal factors go by their codes' ranks, which neither scale nor column order affects.
            ranks = sum(map(relabel, self.codes.T), np.zeros(len(self), dtype=np.intp))
            order = np.lexsort([*self.codes.T, ranks, *self.factors.T])
        return np.random.default_rng(0).permutation(order)

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, _read_only(value))


def _is_live(codes: Floats) -> np.typing.NDArray[np.bool_]:
    """Values that float32 holds exactly were computed in it, unless they are whole numbers."""
    span, size = np.ptp(codes, axis=0), np.abs(codes).max(axis=0)
    live = span > _ROUNDING_STEPS * np.finfo(np.float32).eps * size
    for column in np.flatnonzero(~live & (span > _ROUNDING_STEPS * np.finfo(np.float64).eps * size)):
        code = codes[:, column]
        with np.errstate(over="ignore"):
            live[column] = is_whole(code) or (code.astype(np.float32) != code).any()
    return live


def _in_order_of_codes(factor: Floats, standard_codes: Floats) -> Indices:
    """Numbers the classes by their means on the code that separates them best; other codes break ties."""
    labels = relabel(factor)
    sizes = np.bincount(labels)
    means = np.array([np.bincount(labels, code) / sizes for code in standard_codes.T]).reshape(-1, len(sizes))
    best_last = np.argsort((means**2 @ sizes / len(labels)).round(9), kind="stable")
    return np.argsort(np.lexsort([sizes, *means[best_last].round(9)]))[labels]


def _read_only(value: Shared) -> Shared:
    # One metric must not be able to change what the next one sees.
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    return value
