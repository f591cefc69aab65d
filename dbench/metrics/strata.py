"""Draws rows that share one value of one factor, in place of generating images with that factor fixed."""

import math

import numpy as np

from dbench.metrics.columns import Indices
from dbench.metrics.contract import NotApplicable
from dbench.metrics.representation import FactorMode, Representation


class Strata:
    """The groups of two or more rows with equal labels, among `rows`."""

    def __init__(self, labels: Indices, rows: Indices | slice = slice(None)) -> None:
        sizes = np.bincount(labels[rows])
        self._rows = np.arange(len(labels))[rows][np.argsort(labels[rows], kind="stable")]
        self._starts = (np.cumsum(sizes) - sizes)[sizes >= 2]
        self.sizes = sizes[sizes >= 2]

    def __len__(self) -> int:
        return len(self.sizes)

    def rows(self, stratum: int) -> Indices:
        return self._rows[self._starts[stratum] :][: self.sizes[stratum]]

    def choose(self, rng: np.random.Generator, shape: tuple[int, ...], by_size: bool) -> Indices:
        """Strata, all equally likely, or as likely as their share of the rows."""
        if by_size:
            return np.searchsorted(np.cumsum(self.sizes), rng.integers(self.sizes.sum(), size=shape), "right")
        return rng.integers(len(self), size=shape)

    def pairs(self, rng: np.random.Generator, chosen: Indices) -> tuple[Indices, Indices]:
        """Two different rows of each chosen stratum."""
        starts, sizes = self._starts[chosen], self.sizes[chosen]
        first = (rng.random(chosen.shape) * sizes).astype(np.intp)
        second = (rng.random(chosen.shape) * (sizes - 1)).astype(np.intp)
        return self._rows[starts + first], self._rows[starts + second + (second >= first)]

    def independent_batches(self, rng: np.random.Generator, chosen: Indices, size: int) -> Indices:
        """A batch from each chosen stratum, drawn with replacement."""
        offsets = rng.integers(self.sizes[chosen, None], size=(len(chosen), size))
        return self._rows[self._starts[chosen, None] + offsets]

    def shuffled_batches(self, rng: np.random.Generator, chosen: Indices, size: int) -> Indices:
        """A batch from each chosen stratum: successive slices of repeated shuffles of its rows."""
        batches = np.empty((len(chosen), size), dtype=np.intp)
        for stratum, count in zip(*np.unique(chosen, return_counts=True), strict=True):
            rows = self.rows(stratum)
            shuffles = rng.permuted(np.tile(rows, (math.ceil(count * size / len(rows)), 1)), axis=1)
            batches[chosen == stratum] = shuffles.ravel()[: count * size].reshape(count, size)
        return batches


def strata_of_factors(
    representation: Representation, mode: FactorMode, bins: int, rows: Indices | slice = slice(None)
) -> list[Strata]:
    strata = [Strata(labels, rows) for labels in representation.factor_labels(mode, bins)]
    for name, groups in zip(representation.factor_names, strata, strict=True):
        if not len(groups):
            raise NotApplicable(f"needs rows that share a value of each factor, and none do for {name!r}")
    return strata
