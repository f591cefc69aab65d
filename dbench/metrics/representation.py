"""The input of every metric: codes, with whatever is known about the same samples."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import numpy as np

from dbench.errors import InputError
from dbench.metrics import validation
from dbench.metrics.columns import (
    BINS,
    OUTLIERS,
    OUTLIERS_AND_FILLERS,
    Floats,
    Indices,
    cut_by_count,
    cut_into_bins,
    hides_information,
    is_crowded,
    is_grid,
    is_live,
    is_whole,
    pull_in,
    relabel,
    standardise,
)
from dbench.metrics.validation import Blocks
from dbench.settings import ADDED_LATER, Bound

# "binned" cuts every factor into bins; "discrete" keeps the values of discrete factors and bins the others.
# Neither bins categories.
FactorMode = Literal["binned", "discrete"]
Bins = Annotated[int, Bound("from 2 to 10,000", lambda value: 2 <= value <= 10_000)]
Binning = Annotated[Literal["equal_width", "equal_count"], ADDED_LATER]
MaxRows = Annotated[int, Bound("of at least 30", lambda value: value >= 30)]

Shared = TypeVar("Shared")

_MOST_REPEATED = 0.2
_TELLING_CODES = 8
_FEW_CATEGORIES = 10
_ROWS_PER_CATEGORY = 20

_CUTS = {"equal_width": cut_into_bins, "equal_count": cut_by_count}


class Transfer(NamedTuple):
    """Training rows and held-out rows, with every factor as the dataset has it, and the codes in one frame."""

    training_codes: Floats
    training_factors: Floats
    codes: Floats
    factors: Floats


@dataclass(frozen=True, eq=False)
class Origin:
    """The dataset that some rows were taken from, which they alone may not show: a whole circle, or a variance."""

    factors: Floats  # of all its rows; NaN where they are not labelled
    factor_names: tuple[str, ...]
    cyclic_factors: tuple[str, ...] = ()
    unordered_factors: tuple[str, ...] = ()
    transfer: Transfer | None = None  # for rows of its held-out region

    def column(self, name: str) -> Floats:
        values = self.factors[:, self.factor_names.index(name)]
        return values[~np.isnan(values)]


@dataclass(frozen=True, eq=False)
class Representation:
    """Codes and factors, checked, as read-only float64 tables with one row per sample.

    Factors that never vary are left out. `fit_rows` and `test_rows` default to a random two thirds and one
    third, which do not depend on the order of the rows. If you give them, list them in random order.

    Extreme values are moved to the nearest ordinary one, and dead codes are made constant. The values of
    `categorical_factors` are classes with no order of their own, so they are renumbered from 0 in the order in
    which the codes hold them.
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
    origin: Origin | None = None
    constant_factors: tuple[str, ...] = field(default=(), init=False)  # those that were left out
    # By code or factor, the farthest value that was moved.
    extreme_codes: dict[int, float] = field(default_factory=dict, init=False)
    extreme_factors: dict[str, float] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        codes = validation.as_table("codes", self.codes)
        rows = len(codes)
        factors = (
            np.empty((rows, 0)) if self.factors is None else validation.as_table("factors", self.factors)
        )
        validation.check_shapes(codes, factors)
        self._pull_in(codes, factors)
        dead = ~is_live(codes)
        codes[:, dead] = codes[:, dead].min(axis=0)
        self._set(codes=codes)
        self._set(code_blocks=validation.checked_blocks("code_blocks", self.code_blocks, self.n_codes))
        self._set_factors(factors)
        if self.raw_codes is not None:
            raw_codes = validation.matching_table("raw_codes", self.raw_codes, rows)
            pull_in(raw_codes, OUTLIERS_AND_FILLERS, self.factors)
            self._set(raw_codes=raw_codes)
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
        if self.sparse_categories:  # numbered by all rows, they would be predicted even by noise
            factors = self.factors.copy()
            for column in map(self.factor_names.index, self.sparse_categories):
                factors[:, column] = _in_order_of_codes(factors[:, column], self.standard_codes, fit)
            self._set(factors=factors)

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
        return _read_only(is_live(self.codes))

    @cached_property
    def standard_codes(self) -> Floats:
        """The live codes, each with mean 0 and sd 1."""
        return _read_only(standardise(self.codes[:, self.live]))

    @cached_property
    def category_counts(self) -> dict[str, int]:
        factors = zip(self.factor_names, self.factors.T, strict=True)
        return {name: len(np.unique(factor)) for name, factor in factors if name in self.categorical_factors}

    @property
    def sparse_categories(self) -> list[str]:
        """The factors that have too many categories for the rows."""
        most = max(_FEW_CATEGORIES, len(self) / _ROWS_PER_CATEGORY)
        return [name for name, count in self.category_counts.items() if count > most]

    @cached_property
    def crowded_factors(self) -> list[str]:
        """Those that bins of equal width cannot resolve, so that they get bins of equal counts."""
        factors = zip(self.factor_names, self.factors.T, strict=True)
        return [name for name, one in factors if name not in self.categorical_factors and is_crowded(one)]

    @cached_property
    def crowded_codes(self) -> list[int]:
        """Likewise."""
        if not self.n_factors:
            return []
        labels = self.factor_labels("binned", BINS)
        return [index for index, code in enumerate(self.codes.T) if hides_information(code, labels)]

    def code_labels(self, bins: int, binning: Binning = "equal_width") -> Indices:
        """L x N: the bin of each code."""

        def labels(index: int, code: Floats) -> Indices:
            return (cut_by_count if index in self.crowded_codes else _CUTS[binning])(code, bins)

        return self.shared(
            ("code labels", bins, binning),
            lambda: np.stack(list(map(labels, range(self.n_codes), self.codes.T))),
        )

    def factor_labels(self, mode: FactorMode, bins: int, binning: Binning = "equal_width") -> Indices:
        """K x N: the class of each factor, numbered from 0 with no number unused."""

        def labels(name: str, factor: Floats) -> Indices:
            binned = mode == "binned" or name in (self.continuous_factors or ())
            cut = cut_by_count if name in self.crowded_factors else _CUTS[binning]
            return relabel(cut(factor, bins) if binned and name not in self.categorical_factors else factor)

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
        """At most that many of the `distinct` rows, with fit and test rows in the same proportion."""
        whole = self.distinct()
        if len(whole) <= max_rows:
            return whole
        share = len(whole.fit_rows) / (len(whole.fit_rows) + len(whole.test_rows))
        fit = min(max(round(share * max_rows), 2), max_rows - 2)
        return whole._take(whole.fit_rows[:fit], whole.test_rows[: max_rows - fit])

    def distinct(self) -> "Representation":
        """Each sample once, split anew, if so many repeat that a predictor would be tested on what it learnt."""
        rows = self.shared("distinct rows", self._distinct_rows)
        return self if rows is None else self._take(*np.split(rows, [2 * len(rows) // 3]))

    def _distinct_rows(self) -> Indices | None:
        """Quantised or exact codes recur without the samples being the same, so they count for nothing."""
        codes = self.codes[:, np.flatnonzero(self.live)[:_TELLING_CODES]]
        counts, most = [len(np.unique(code)) for code in codes.T], (1 - _MOST_REPEATED) * len(self)
        if len(counts) < 2 or max(counts) >= most:
            return None
        rows = np.unique(np.hstack([self.factors, codes]), axis=0, return_index=True)[1]
        if not validation.MIN_ROWS <= len(rows) < most or sorted(counts)[-2] <= 0.9 * len(rows):
            return None
        return np.random.default_rng(0).permutation(rows)

    def _take(self, fit: Indices, test: Indices, *others: Indices) -> "Representation":
        # Not validated again: a sample keeps every factor, even one that is constant within it.
        rows = np.concatenate([fit, test, *others])
        taken = object.__new__(Representation)
        values = {one.name: getattr(self, one.name) for one in fields(self)}
        for name in ("codes", "factors", "squared_errors", "raw_codes"):
            values[name] = None if values[name] is None else values[name][rows]
        taken._set(**values | {"fit_rows": np.arange(len(fit)), "test_rows": len(fit) + np.arange(len(test))})
        return taken

    def _pull_in(self, codes: Floats, factors: Floats) -> None:
        names = validation.checked_names(self.factor_names, factors.shape[1])
        categorical = validation.as_names(self.categorical_factors)
        moved = {
            name: farthest
            for column, name in enumerate(names)
            if name not in categorical
            for farthest in pull_in(factors[:, column : column + 1], OUTLIERS).values()
        }
        intact = factors[:, [name not in moved for name in names]]
        self._set(
            extreme_factors=moved,
            extreme_codes=pull_in(codes, OUTLIERS_AND_FILLERS, intact),
        )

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


def _in_order_of_codes(
    factor: Floats, standard_codes: Floats, rows: Indices | slice = slice(None)
) -> Indices:
    """Numbers the classes by their means over `rows` on the code that separates them best.

    Other codes break ties. A class that `rows` lack goes by its other rows.
    """
    labels = relabel(factor)
    weights = np.isin(labels, labels[rows], invert=True).astype(np.float64)
    weights[rows] = 1
    sizes = np.bincount(labels, weights)
    sums = np.array([np.bincount(labels, weights * code) for code in standard_codes.T])
    means = sums.reshape(-1, len(sizes)) / sizes
    best_last = np.argsort((means**2 @ sizes / len(labels)).round(9), kind="stable")
    return np.argsort(np.lexsort([sizes, *means[best_last].round(9)]))[labels]


def _read_only(value: Shared) -> Shared:
    # One metric must not be able to change what the next one sees.
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    return value
