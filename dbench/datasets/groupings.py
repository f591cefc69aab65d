"""How the harness draws related images for weakly supervised models. Only this code sees the factors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dbench.datasets.dataset import Dataset
from dbench.errors import InputError


class Draw(NamedTuple):
    """One batch: positions among the training rows, groups x members, or a flat list of single images."""

    positions: np.ndarray
    offsets: np.ndarray | None = None  # groups x members x factors, in radians from each group's first member


class Grid:
    """The training rows by factor value. Factors with one value are left out."""

    def __init__(self, dataset: Dataset, rows: np.ndarray) -> None:
        need = "It trains on related images, and so needs every combination of discrete factors"
        if dataset.continuous_factors or not dataset.factor_names:
            raise InputError(f"{need}. Choose a dataset such as xyc or arrow-rendered.")
        if len(dataset.labelled(rows)) < len(rows):
            raise InputError(
                f"{need}, but {dataset.name} is only partly labelled. Import only the labelled samples."
            )
        columns = [np.unique(column, return_inverse=True)[1] for column in dataset.factors[rows].T]
        self.values = np.stack([column for column in columns if column.any()] or columns[:1], axis=1)
        self.sizes = self.values.max(0) + 1
        combinations = math.prod(self.sizes.tolist())
        cells = (
            np.ravel_multi_index(tuple(self.values.T), self.sizes) if 1 < combinations <= len(rows) else None
        )
        if cells is None or np.ptp(np.bincount(cells, minlength=combinations)):
            raise InputError(f"{need}, equally often. Use the whole of a full grid, uncorrelated.")
        self._positions = cells.argsort(kind="stable").reshape(*self.sizes, -1)

    def positions(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A row for each of `values`, at random where several rows have the same factors."""
        copies = rng.integers(self._positions.shape[-1], size=values.shape[:-1])
        return self._positions[(*np.moveaxis(values % self.sizes, -1, 0), copies)]

    def labelled(self, positions: np.ndarray) -> Draw:
        values = self.values[positions]
        return Draw(positions, 2 * np.pi * (values - values[:, :1]) / self.sizes)


class Grouping:
    """What a batch holds. A model asks for one through its `grouping`."""

    def check(self, grid: Grid, latent_size: int) -> None:
        """Raise InputError if the data does not suit."""

    def draws(self, grid: Grid, batch_size: int, seed: int, step: int) -> Iterator[Draw]:
        """The endless batches from `step` on. Each must follow from `seed` and its step alone."""
        raise NotImplementedError


@dataclass(frozen=True)
class ChangedPairs(Grouping):
    """`batch_size` pairs that differ in exactly `changed` factors, or in 1 to K − 1 if None. No labels."""

    changed: int | None = 1

    def check(self, grid: Grid, latent_size: int) -> None:
        if len(grid.sizes) <= (self.changed or 1):
            raise InputError(
                f"Its pairs change {self.changed or 1} of the {len(grid.sizes)} factors, and so share none. "
                "Change fewer, or choose a dataset with more factors."
            )

    def draws(self, grid: Grid, batch_size: int, seed: int, step: int) -> Iterator[Draw]:
        shape = (batch_size, len(grid.sizes))
        while True:
            rng = np.random.default_rng([seed, step])
            first = rng.integers(len(grid.values), size=batch_size)
            counts = self.changed or rng.integers(1, shape[1], size=(batch_size, 1))
            shifts = (rng.random(shape).argsort(1) < counts) * rng.integers(1, grid.sizes, size=shape)
            yield Draw(np.stack([first, grid.positions(grid.values[first] + shifts, rng)], axis=1))
            step += 1


class _WithOffsets(Grouping):
    def check(self, grid: Grid, latent_size: int) -> None:
        if latent_size != len(grid.sizes):
            raise InputError(
                f"It needs one latent for each of the {len(grid.sizes)} factors, not {latent_size}. "
                f"Add --bind 'networks.latent_size={len(grid.sizes)}'."
            )


@dataclass(frozen=True)
class LabelledPairs(_WithOffsets):
    """A fixed set of disjoint pairs with known offsets, covering `share` of the images.

    Below a share of 1, an epoch of the pairs alternates with an epoch of the other images, taken singly.
    """

    share: float = 1.0

    def draws(self, grid: Grid, batch_size: int, seed: int, step: int) -> Iterator[Draw]:
        order = np.random.default_rng(seed).permutation(len(grid.values))
        count = max(1, int(self.share * len(order) / 2))
        pairs, singles = order[: 2 * count].reshape(-1, 2), order[2 * count :]
        per_batch = min(count, batch_size // 2)
        paired_batches, single_batches = count // per_batch, len(singles) // batch_size
        epoch, skipped = divmod(step, paired_batches + single_batches)
        while True:
            rng = np.random.default_rng([seed, epoch + 1])
            paired = rng.permutation(pairs)[: paired_batches * per_batch].reshape(-1, per_batch, 2)
            single = rng.permutation(singles)[: single_batches * batch_size].reshape(-1, batch_size)
            for positions in [*paired, *single][skipped:]:
                yield grid.labelled(positions) if positions.ndim == 2 else Draw(positions)
            epoch, skipped = epoch + 1, 0


@dataclass(frozen=True)
class Paths(_WithOffsets):
    """A fixed set of random walks with known offsets. Each move shifts one factor by ±`stride`, wrapping round.

    A batch is a stretch of one walk, or several whole walks if it has room for them.
    """

    count: int = 50
    length: int = 100
    stride: int = 3

    def draws(self, grid: Grid, batch_size: int, seed: int, step: int) -> Iterator[Draw]:
        rng, factors = np.random.default_rng(seed), len(grid.sizes)
        # A multiple of the factor's size would not move at all.
        strides = np.where(self.stride % grid.sizes, self.stride, 1)
        shape = (self.count, self.length)
        moves = np.diag(strides)[rng.integers(factors, size=shape)] * rng.choice([-1, 1], size=(*shape, 1))
        walks = grid.positions(rng.integers(grid.sizes, size=(self.count, 1, factors)) + moves.cumsum(1), rng)
        span = min(self.length, batch_size)
        while True:
            rng = np.random.default_rng([seed, step + 1])
            chosen = rng.permutation(self.count)[: batch_size // span]
            start = rng.integers(self.length - span + 1)
            yield grid.labelled(walks[chosen, start : start + span])
            step += 1
