"""What figures are drawn from. Each part is loaded when a figure first needs it."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dbench.config.spec import RunSpec
from dbench.datasets.dataset import Dataset
from dbench.datasets.few_labels import unseen
from dbench.datasets.torch_rows import to_unit_range
from dbench.errors import InputError
from dbench.evaluation.representations import in_batches, scored_rows
from dbench.evaluation.trained import Unfinished, dataset_of, load_weights, require_same_code
from dbench.metrics.columns import Floats, Indices, cut_into_bins, divide, relabel
from dbench.metrics.contract import NotApplicable
from dbench.metrics.information import Entropies
from dbench.models.contract import Model
from dbench.networks.features import sharing_features
from dbench.results.record import Record
from dbench.results.store import RunFolder
from dbench.results.wording import printable, shortened
from dbench.training.devices import device_of
from dbench.training.history import SCORED_ROWS

_ROWS = 5000
_TAIL = 0.005
CODE_BINS = 20
_NUMBERED = re.compile(r"(.*?)((?:^-)?[0-9]+(?:[.,][0-9]+)?(?:[eE][-+]?[0-9]+)?)(.*)")


@dataclass(frozen=True)
class ShownFactor:
    """A factor as the user gave it. A dataset keeps class numbers in place of words and of evenly spaced values."""

    name: str
    values: Floats  # the user's numbers, or places in `categories`; NaN where there is no label
    categories: tuple[str, ...]
    is_cyclic: bool

    @property
    def varies(self) -> bool:
        return len(np.unique(self.values[~np.isnan(self.values)])) > 1

    @property
    def ends(self) -> tuple[float, float]:
        """Of its colour scale. A circle goes on for one step, or its last value would look like its first."""
        levels = np.unique(self.values[~np.isnan(self.values)])
        if self.categories:
            return -0.5, len(self.categories) - 0.5
        return float(levels[0]), float(levels[-1] + self.is_cyclic * np.diff(levels).min())


def factors_of(dataset: Dataset, rows: Indices) -> dict[str, ShownFactor]:
    factors = {}
    for name, values in zip(dataset.factor_names, dataset.factors[rows].astype(np.float64).T, strict=True):
        labels = getattr(dataset, "class_labels", {}).get(name, {})
        known, categories = ~np.isnan(values), ()
        classes, places = np.unique(values[known], return_inverse=True)
        if name in getattr(dataset, "categorical_factors", ()):
            categories = tuple(labels.get(f"{one:.0f}", f"{one:.0f}") for one in classes)
            values[known] = places
        elif labels:
            values[known] = np.array([float(labels[f"{one:.0f}"]) for one in classes])[places]
        factors[name] = ShownFactor(name, values, categories, name in dataset.cyclic_factors)
    return factors


def sample_name(dataset: Dataset, row: int) -> str:
    """Its file's name or its id, or else its number."""
    if not (names := getattr(dataset, "row_names", ())):
        return f"row {row}"
    return f"id {names[row]}" if names[row].isdigit() else names[row]


@dataclass(frozen=True)
class CurveAxis:
    title: str
    places: Floats
    names: tuple[str, ...] = ()  # of the places 0, 1, ..., if the columns are named by words


def curve_axis(dataset: Dataset) -> CurveAxis:
    """Columns named by numbers in order, as 400, 402 or "400 nm", "402 nm" are, lie at those numbers."""
    names, numbers = getattr(dataset, "column_names", ()), np.arange(dataset.image_shape[1], dtype=np.float64)
    if not any(names):
        return CurveAxis("column", numbers)
    parts = [found.groups() for name in names if (found := _NUMBERED.fullmatch(name))]
    if len(parts) == len(names) and len({(before, after) for before, _, after in parts}) == 1:
        places = np.array([float(number.replace(",", ".")) for _, number, _ in parts])
        if np.isfinite(places).all() and set(np.sign(np.diff(places))) in ({1}, {-1}):
            return CurveAxis(" ".join(word.strip(" _-") for word in parts[0][::2]).strip(), places)
    return CurveAxis("", numbers, tuple(names))


def central_ranges(codes: Floats) -> Floats:
    """L x 2: the central 99% of each latent, so that one stray code cannot stretch a figure."""
    return np.quantile(codes, [_TAIL, 1 - _TAIL], axis=0).T


class Encoded:
    """A model with its codes for some images of a dataset.

    Decoded images are N x H x W x C in [0, 1]. Rows of real values are N x 1 x D x 1, in their own range.
    """

    def __init__(self, model: Model, dataset: Dataset, split: str = "test") -> None:
        self.model, self.dataset = model.eval(), dataset
        self.rows = unseen(dataset, scored_rows(dataset, _ROWS, split), model.context.method)
        self._device = device_of(model)

    @cached_property
    def codes(self) -> Floats:
        return np.concatenate([self.encode(self.dataset.images(rows)) for rows in in_batches(self.rows)])

    @cached_property
    def ranges(self) -> Floats:
        return central_ranges(self.codes)

    @cached_property
    def factors(self) -> dict[str, ShownFactor]:
        """Those that vary, by name."""
        return {name: one for name, one in factors_of(self.dataset, self.rows).items() if one.varies}

    def latent_name(self, index: int) -> str:
        """With its factor's name, if the model was trained to put one there."""
        names = self.model.latent_names
        return f"z{index} ({printable(shortened(names[index], 16))})" if index < len(names) else f"z{index}"

    def require_factors(self) -> None:
        if not self.factors:
            raise NotApplicable("the dataset has no factors")

    def require_decoder(self) -> None:
        if not self.model.can_decode:
            raise NotApplicable("the model has no decoder")

    def require_images(self) -> None:
        if not self.dataset.holds_images:
            raise NotApplicable("the dataset holds real values, not images")

    def as_decoded(self, pixels: np.ndarray) -> Floats:
        """Stored rows in the range that `decode` gives."""
        return pixels / 255 if self.dataset.holds_images else pixels.astype(np.float64)

    @sharing_features()
    def encode_any(self, pixels: np.ndarray) -> Floats:
        """N x L, or N x K x D for vector latents."""
        return self._call(self.model.encode, to_unit_range(torch.tensor(pixels)))

    def encode(self, pixels: np.ndarray) -> Floats:
        if (codes := self.encode_any(pixels)).ndim > 2:
            raise NotApplicable("the model's latents are vectors")
        return codes

    def decode(self, codes: Floats) -> Floats:
        self.require_decoder()
        decoded = self.render(self.model.decode, codes)
        return decoded.clip(0, 1) if self.dataset.holds_images else decoded

    def render(self, method: Callable[[Tensor], Tensor], codes: Floats) -> Floats:
        """What a method of the model makes of `codes`, unclipped, with channels last."""
        batches = torch.tensor(codes, dtype=torch.float32).split(64)
        return np.moveaxis(np.concatenate([self._call(method, batch) for batch in batches]), -3, -1)

    @torch.no_grad()
    def _call(self, method: Callable[[Tensor], Tensor], inputs: Tensor) -> Floats:
        outputs = method(inputs.to(self._device)).cpu().double().numpy()
        if not np.isfinite(outputs).all():
            raise NotApplicable("the model gives NaN or infinity")
        return outputs


@dataclass
class TrainedRun:
    folder: RunFolder
    record: Record
    source: str | Path | None = None  # the user's own data, if the run was given it by path
    unfinished: Unfinished | None = None

    @cached_property
    def encoded(self) -> Encoded:
        if self.record["status"] != "ok":
            raise NotApplicable("the run failed")
        if self.record["model"].get("trained_elsewhere"):
            raise NotApplicable("the model was trained elsewhere, and dbench has no weights")
        if not self.unfinished and not self.folder.weights.exists():
            raise NotApplicable(f"the run has no {self.folder.weights.name}")
        spec = RunSpec.from_record(self.record)
        require_same_code(spec, self.folder)
        dataset = dataset_of(spec, self.source)
        model = (
            self.unfinished.model(dataset) if self.unfinished else load_weights(spec, self.folder, dataset)[0]
        )
        return Encoded(model, dataset)


def read_history(path: Path) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """What the model logged, and any scores: name -> its steps and its values. Either may skip steps."""
    try:
        with path.open(encoding="utf-8", newline="") as stream:
            header = next(lines := csv.reader(stream), [])
            rows = [dict(zip(header, line, strict=True)) for line in lines if line]
        names = [name for name in header if name != "step"]
        curves = {
            name: np.array([(float(row["step"]), float(row[name])) for row in rows if row[name]]).T
            for name in names
        }
    except (OSError, ValueError, KeyError, csv.Error) as error:
        raise InputError(f"{path} is not a readable loss history. Restore it, or delete it.") from error
    border = names.index(SCORED_ROWS) if SCORED_ROWS in names else len(names)
    logged, scores = (
        {name: curves[name] for name in part if curves[name].size}
        for part in (names[:border], names[border + 1 :])
    )
    return logged, scores


def information_shares(encoded: Encoded) -> Floats:
    """K x L: I(factor; latent) / H(factor), counted as `mig` does."""

    def classes(name: str) -> np.ndarray:
        # As stored: an older import rounded the user's own values, and so may have joined two classes.
        values = encoded.dataset.factors[encoded.rows, encoded.dataset.factor_names.index(name)].astype(float)
        continuous = name in encoded.dataset.continuous_factors
        return relabel(cut_into_bins(values, CODE_BINS) if continuous else values)

    entropies = Entropies.count(
        np.stack([classes(name) for name in encoded.factors]),
        np.stack([cut_into_bins(code, CODE_BINS) for code in encoded.codes.T]),
    )
    return divide(entropies.mutual, entropies.factors)
