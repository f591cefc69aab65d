"""An encoder and a dataset to a Representation."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from dbench.datasets.dataset import Dataset
from dbench.datasets.storage import UserDataset
from dbench.errors import InputError
from dbench.metrics.reduction import Reduction, reduced
from dbench.metrics.representation import Origin, Representation, Transfer
from dbench.models.contract import Model
from dbench.networks.features import sharing_features
from dbench.training.batches import read_images
from dbench.training.devices import device_of

BATCH_SIZE = 256
_BATCH_BYTES = BATCH_SIZE * 128 * 128 * 3

Encoded = dict[str, torch.Tensor]


class NonFiniteOutput(InputError):
    pass


def scored_rows(dataset: Dataset, limit: int, split: str = "test") -> np.ndarray:
    """At most `limit` labelled rows of `split`, else of the training set. They are the same for every run."""
    rows = (
        dataset.scorable_rows
        if split == "test"
        else dataset.labelled(dataset.splits.get(split, dataset.training_rows))
    )
    return np.sort(np.random.default_rng(0).permutation(rows)[:limit])


def batch_size_for(dataset: Dataset) -> int:
    """Fewer of larger images. Grey ones count as colour, since the networks' layers are as large for them."""
    height, width, channels = dataset.image_shape
    return max(1, min(BATCH_SIZE, _BATCH_BYTES // (height * width * max(channels, 3))))


def in_batches(rows: np.ndarray, size: int = BATCH_SIZE) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def factor_kinds(dataset: Dataset) -> dict[str, Any]:
    """Under the names that `Representation` and `dbench.score` share."""
    categories = dataset.categorical_factors if isinstance(dataset, UserDataset) else ()
    return {
        "factor_names": dataset.factor_names,
        "continuous_factors": dataset.continuous_factors,
        "cyclic_factors": dataset.cyclic_factors,
        "categorical_factors": tuple(name for name in categories if name not in dataset.cyclic_factors),
        "factor_blocks": dataset.factor_blocks,
    }


def represent(
    dataset: Dataset,
    rows: np.ndarray,
    codes: np.ndarray,
    reduce: Callable[..., dict[str, Any]] = reduced,
    training: tuple[np.ndarray, np.ndarray] | None = None,
    **extras: Any,
) -> Representation:
    """`reduce` is `reduced` with its options. Held-out `rows` come with some `training` rows and their codes."""
    transfer = None
    if training:
        count = len(training[0])
        both = reduce(np.concatenate([training[1], codes]), fitted_rows=count)["codes"]
        transfer = Transfer(both[:count], dataset.factors[training[0]], both[count:], dataset.factors[rows])
    names = dataset.factor_names, dataset.cyclic_factors, dataset.unordered_factors
    origin = Origin(dataset.factors, *names, transfer)
    return Representation(
        factors=dataset.factors[rows], origin=origin, **factor_kinds(dataset), **reduce(codes) | extras
    )


@torch.no_grad()
@sharing_features()
def encode_rows(model: Model, dataset: Dataset, rows: np.ndarray) -> Encoded:
    """On the model's device, with each row's squared error if the model decodes. The rest of scoring needs none."""
    device = device_of(model.eval())
    parts: dict[str, list[torch.Tensor]] = {"codes": [], "raw_codes": [], "squared_errors": []}
    for batch in in_batches(rows, batch_size_for(dataset)):
        images = read_images(dataset, batch, device)
        codes = model.encode(images)
        parts["codes"].append(codes)
        if (raw := model.raw_codes(images)) is not None:
            parts["raw_codes"].append(raw)
        if model.can_decode:
            decoded = model.decode(codes)
            if decoded.shape != images.shape:
                raise ValueError(
                    f"decode() gave shape {tuple(decoded.shape)} for images of {tuple(images.shape)}"
                )
            # Real values have no black or white, and their squares may pass the range of float32.
            errors = (
                decoded.clamp(0, 1) - images if dataset.holds_images else (decoded - images).cpu().double()
            )
            parts["squared_errors"].append(errors.square().mean((1, 2, 3)))
    return {name: torch.cat(part).cpu() for name, part in parts.items() if part}


def represent_model(
    model: Model,
    dataset: Dataset,
    rows: np.ndarray,
    reduction: Reduction | None = None,
    encoded: Encoded | None = None,
    training: tuple[np.ndarray, Encoded] | None = None,
) -> Representation:
    """`rows` are encoded here, unless they come `encoded`."""
    arrays = _finite(encoded or encode_rows(model, dataset, rows))
    size = model.context.latent_size
    reduce = partial(reduced, blocks=model.latent_blocks, method=reduction, usual_size=size)
    known = training and (training[0], _finite(training[1])["codes"])
    return represent(dataset, rows, arrays.pop("codes"), reduce, known, **arrays)


def _finite(encoded: Encoded) -> dict[str, Any]:
    for name, values in encoded.items():
        if not values.isfinite().all():
            raise NonFiniteOutput(f"diverged: the trained model's {name.replace('_', ' ')} are not finite")
    return {name: values.double().numpy() for name, values in encoded.items()}
