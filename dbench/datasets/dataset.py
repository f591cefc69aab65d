"""The Dataset type."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dbench.errors import InputError
from dbench.metrics.validation import MIN_ROWS

SPLIT_NAMES = ("train", "validation", "test", "oos")
# As many rows as scores usually rest on.
_MOST_KEPT = 15_000


class Pixels(Protocol):
    """uint8 images, N x H x W x C: an array, a memory map, or anything that draws rows on demand."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> NDArray[np.uint8]: ...


@dataclass(frozen=True, eq=False)
class DrawnPixels:
    """Images that are cheaper to draw than to store. `draw` takes a vector of rows from 0 to N - 1."""

    shape: tuple[int, ...]
    draw: Callable[[NDArray[np.intp]], NDArray[np.uint8]]

    def __getitem__(self, rows: Any, /) -> NDArray[np.uint8]:
        if isinstance(rows, tuple):
            raise TypeError("These images are drawn on demand. Choose rows first: pixels[rows][...].")
        chosen = np.arange(self.shape[0])[rows]
        return self.draw(np.ravel(chosen)).reshape(*chosen.shape, *self.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype=dtype)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images with their ground-truth factors. Row i of `factors` describes image i.

    Data that is not images, N x D real values, is held as float32 `pixels` of N x 1 x D x 1. A plugin may
    give them as N x D.
    """

    pixels: Pixels
    # N x K: class indices from 0 for discrete factors, real values for continuous ones. K may be 0.
    # A row without labels is NaN throughout: see `labelled`.
    factors: NDArray[Any]
    factor_names: tuple[str, ...]
    # Identifies the content: a checksum of the source files, or a digest of the recipe.
    fingerprint: str = ""
    name: str = ""
    continuous_factors: tuple[str, ...] = ()
    cyclic_factors: tuple[str, ...] = ()
    # Factor columns that belong to one object.
    factor_blocks: tuple[tuple[int, ...], ...] | None = None
    # Rows of "train", "validation", "test" and "oos" (out of support). Without splits, every row trains.
    splits: Mapping[str, NDArray[np.intp]] = field(default_factory=dict)
    # What dbench 0.1 gave it, if that was another. Runs that hold it still open, but are never reused.
    earlier_fingerprint: str | None = None
    # A built-in's factors whose classes have no order, each with the names of its classes if they have any.
    # The metrics from papers do not read this: as published, they take class indices for numbers.
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The call of `load_dataset` that gave it. A changed copy has none.
    reload: "partial[Dataset] | None" = field(default=None, init=False, repr=False)

    def __len__(self) -> int:
        return self.pixels.shape[0]

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Height, width, channels."""
        _, height, width, channels = self.pixels.shape
        return height, width, channels

    @property
    def holds_images(self) -> bool:
        """False for rows of real values, which have no black or white."""
        return np.dtype(getattr(self.pixels, "dtype", np.uint8)).kind != "f"

    @property
    def size_in_words(self) -> str:
        if self.holds_images:
            return f"{len(self):,} images of {' x '.join(map(str, self.image_shape))}"
        return f"{len(self):,} rows of {self.image_shape[1]:,} real values"

    @property
    def unordered_factors(self) -> tuple[str, ...]:
        """The categories, whether built in or imported."""
        declared = {*self.categories, *getattr(self, "categorical_factors", ())}
        ordered = {*self.cyclic_factors, *self.continuous_factors}
        return tuple(name for name in self.factor_names if name in declared - ordered)

    @property
    def training_rows(self) -> NDArray[np.intp]:
        return self.splits["train"] if "train" in self.splits else np.arange(len(self))

    def labelled(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """Those of `rows` whose factors are known."""
        return rows[~np.isnan(self.factors[rows, :1]).any(axis=1)]

    @property
    def scores_training_rows(self) -> bool:
        """Whether a row whose label is given to a model is thereby lost to scoring."""
        return bool(np.isin(self.scorable_rows, self.training_rows).any())

    def _label_order(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Rows in the order in which labels are taken, and the places in it of those that train.

        Scoring draws from its other end. Correlated factors leave some rows out of training, and repeat others.
        """
        rows = self.scorable_rows if self.scores_training_rows else self.labelled(self.training_rows)
        order = np.random.default_rng(0).permutation(rows)[::-1]
        order = order[np.sort(np.unique(order, return_index=True)[1])]
        return order, np.flatnonzero(np.isin(order, self.training_rows))

    def label_rows(self, count: int) -> NDArray[np.intp]:
        """The training rows whose labels a model sees, if it sees `count`. Fewer are always among more."""
        order, places = self._label_order()
        return np.sort(order[places[:count]])

    def spent_rows(self, count: int) -> NDArray[np.intp]:
        """`label_rows`, and the rows that were passed over among them. The rest is a fair sample to score on."""
        order, places = self._label_order()
        return order[: places[:count].max(initial=-1) + 1]

    def spare_labels(self, kept: int | None = None) -> int:
        """How many labels a model can see, and leave `kept` rows to score on: by default a quarter, within limits."""
        order, places = self._label_order()
        kept = kept or min(_MOST_KEPT, max(MIN_ROWS, len(order) // 4))
        return int((places < len(order) - kept * self.scores_training_rows).sum()) if self.factor_names else 0

    @property
    def scorable_rows(self) -> NDArray[np.intp]:
        """The labelled rows of the test split, or those of the training set if it has none."""
        test = self.labelled(self.splits.get("test", self.training_rows))
        return test if len(test) else self.labelled(self.training_rows)

    @property
    def labelling_notice(self) -> str:
        """What scores rest on, if only some rows have factors. Empty otherwise."""
        count = len(self.labelled(np.arange(len(self))))
        if count == len(self):
            return ""
        rows = self.scorable_rows
        split = "training" if np.isin(rows[:1], self.training_rows).all() else "test"
        return (
            f"Only {count:,} of the {len(self):,} samples of {self.name} are labelled. Training uses the unlabelled "
            f"ones too; scores rest on the {len(rows):,} labelled {split} samples."
        )

    def images(self, indices: ArrayLike | Sequence[int]) -> NDArray[Any]:
        """A copy of those rows, N x H x W x C: uint8, or float32 for real values."""
        return np.asarray(self.pixels[np.atleast_1d(np.asarray(indices, dtype=np.intp))])

    def torch(self, split: str = "train", *, labels: bool | int = False) -> Any:
        """One split as a `torch.utils.data.Dataset` of images: float32 in [0, 1], C x H x W.

        With `labels`, the items are (image, factors). A number gives the training rows whose labels `s2_vae` sees at
        that count. True gives those that `supervised` sees or, of another split, all that have labels.
        """
        from dbench.datasets.torch_rows import TorchRows

        splits = {"train": self.training_rows, **self.splits}
        if split not in splits:
            raise InputError(f"{self.name} has no split {split!r}. Choose from: {', '.join(splits)}.")
        if labels is False:
            return TorchRows(self, splits[split], with_factors=False)
        rows = self.labelled(splits[split])
        if not self.factor_names or not len(rows):
            raise InputError(f"The {split} split of {self.name} has no labels. Leave out `labels`.")
        if split == "train":
            count, most = self.spare_labels() if labels is True else labels, self.spare_labels(MIN_ROWS)
            if not isinstance(count, int | np.integer) or not 0 < count <= most:
                raise InputError(
                    f"{self.name} can give {most:,} labels at most, as no model is scored on a row whose label it "
                    f"saw. Ask for no more than that, not labels={labels!r}."
                )
            rows = self.label_rows(count)
        elif labels is not True:
            raise InputError(f"Only the train split takes a count. For the {split} split, give labels=True.")
        return TorchRows(self, rows, with_factors=True)


def grid_factors(sizes: Sequence[int]) -> NDArray[np.int64]:
    """Every combination of classes, N x K, with the last factor changing fastest."""
    return np.ascontiguousarray(np.indices(tuple(sizes), dtype=np.int64).reshape(len(sizes), -1).T)
