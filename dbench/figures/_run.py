"""What figures are drawn from. Each part is loaded when a figure first needs it."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dbench.config.spec import RunSpec
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.representations import in_batches, scored_rows
from dbench.evaluation.trained import Unfinished, dataset_of, load_weights, require_same_code
from dbench.metrics.columns import Floats, cut_into_bins, divide, relabel
from dbench.metrics.contract import NotApplicable
from dbench.metrics.information import Entropies
from dbench.models.contract import Model
from dbench.networks.features import sharing_features
from dbench.networks.pixels import to_unit_range
from dbench.results.record import Record
from dbench.results.store import RunFolder
from dbench.training.devices import device_of
from dbench.training.history import SCORED_ROWS

_ROWS = 5000
_TAIL = 0.005
CODE_BINS = 20


class Encoded:
    """A model with its codes for some images of a dataset.

    Decoded images are N x H x W x C in [0, 1]. Rows of real values are N x 1 x D x 1, in their own range.
    """

    def __init__(self, model: Model, dataset: Dataset, split: str = "test") -> None:
        self.model, self.dataset = model.eval(), dataset
        self.rows = scored_rows(dataset, _ROWS, split)
        self._device = device_of(model)

    @cached_property
    def codes(self) -> Floats:
        return np.concatenate([self.encode(self.dataset.images(rows)) for rows in in_batches(self.rows)])

    @cached_property
    def ranges(self) -> Floats:
        """L x 2: the central 99% of each latent, so that one stray code cannot stretch a figure."""
        return np.quantile(self.codes, [_TAIL, 1 - _TAIL], axis=0).T

    @cached_property
    def factors(self) -> dict[str, Floats]:
        """Those that vary, by name."""
        columns = np.asarray(self.dataset.factors[self.rows], dtype=np.float64).T
        return {
            name: one for name, one in zip(self.dataset.factor_names, columns, strict=True) if np.ptp(one)
        }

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
    def encode(self, pixels: np.ndarray) -> Floats:
        codes = self._call(self.model.encode, to_unit_range(torch.tensor(pixels)))
        if codes.ndim > 2:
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

    def classes(name: str, values: Floats) -> np.ndarray:
        continuous = name in encoded.dataset.continuous_factors
        return relabel(cut_into_bins(values, CODE_BINS) if continuous else values)

    entropies = Entropies.count(
        np.stack([classes(name, values) for name, values in encoded.factors.items()]),
        np.stack([cut_into_bins(code, CODE_BINS) for code in encoded.codes.T]),
    )
    return divide(entropies.mutual, entropies.factors)
