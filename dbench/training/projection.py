"""Fitting a dataset's principal components and projecting its images, each once for all runs."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from dbench.datasets.cache import cached_array, cached_images
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.hashing import digest
from dbench.networks.observation import TOTAL_VARIANCE, Components
from dbench.networks.pca import READINGS, principal_axes
from dbench.networks.pixels import to_unit_range

# Raise it when the same images would give another projection.
_VERSION = 1
_FITTED_IMAGES = 20_000
_BATCH_VALUES = 2**22
_MAX_AXES_VALUES = 2**27


def component_count(dataset: Dataset, wanted: int) -> int:
    """`wanted`, or as many as the training images can span."""
    pixels = math.prod(dataset.image_shape)
    count = max(1, min(wanted, pixels, min(len(dataset.training_rows), _FITTED_IMAGES) - 1))
    if count * pixels > _MAX_AXES_VALUES:
        raise InputError(
            f"{count} components of {pixels:,} values each pass the limit of {_MAX_AXES_VALUES:,} values in all. "
            "Make the images smaller, as with `dbench data import --resize 256`."
        )
    return count


def fit(components: Components, dataset: Dataset) -> None:
    """Give `components` the projection of the training images. No factor is read, and no seed has a say."""
    rows = np.sort(np.random.default_rng(0).permutation(dataset.training_rows)[:_FITTED_IMAGES])
    fitted_on = digest([dataset.fingerprint, rows.tolist(), components.count])
    key = f"{dataset.name}-axes-v{_VERSION}-{fitted_on[:16]}"
    stored = torch.from_numpy(cached_array(key, lambda: _fitted(dataset, rows, components.count)))
    components.adopt(mean=stored[0, 1:], axes=stored[1:, 1:], unit=stored[0, 0], variances=stored[1:, 0])


def identity(components: Components, dataset: Dataset) -> str:
    """By the axes themselves, so that a run resumed on another machine goes on with its own."""
    axes = hashlib.sha256(components.axes.cpu().numpy().data).hexdigest()
    return digest([dataset.fingerprint, axes, components.unit.item()])


def coefficients(components: Components, dataset: Dataset) -> np.ndarray:
    """Every image of `dataset` as `components` observes it: a memory map that all workers share."""
    on_cpu = Components(components.image_shape, components.count, steps=1)
    on_cpu.load_state_dict(components.state_dict())

    def slabs() -> Iterator[np.ndarray]:
        with _one_thread():
            for images in _batches(dataset, np.arange(len(dataset))):
                yield on_cpu.observe(images).numpy().view(np.uint8)

    key = f"{dataset.name}-components-v{_VERSION}-{identity(on_cpu, dataset)[:16]}"
    return np.asarray(cached_images(key, (len(dataset), 1, 4 * components.count), slabs)).view(np.float32)


def _fitted(dataset: Dataset, rows: np.ndarray, count: int) -> np.ndarray:
    """One array, as the cache wants: the unit beside the mean, then each variance beside its axis."""
    title, total = f"Fitting {count} components", (READINGS + 2) * len(rows)
    with _one_thread(), tqdm(total=total, desc=title, unit=" images", delay=1) as progress:

        def batches() -> Iterator[Tensor]:
            for images in _batches(dataset, rows):
                yield images.permute(0, 2, 3, 1).flatten(1)
                progress.update(len(images))

        # In float64, as real values may be of any size.
        mean = sum((batch.sum(0, dtype=torch.float64) for batch in batches()), torch.zeros(())) / len(rows)
        variance = sum((batch - mean).square().sum().item() for batch in batches()) / len(rows)
        if not variance:
            raise InputError(
                f"The training images of {dataset.name} are all the same, so they have no components. "
                "Check them with `dbench data info`."
            )
        centre, unit = mean.float(), math.sqrt(variance / TOTAL_VARIANCE)
        axes, squares = principal_axes(lambda: (batch.sub_(centre).div_(unit) for batch in batches()), count)
    return np.block([[unit, mean.numpy()], [squares.numpy()[:, None] / len(rows), axes.numpy()]]).astype("f4")


def _batches(dataset: Dataset, rows: np.ndarray) -> Iterator[Tensor]:
    size = max(16, _BATCH_VALUES // math.prod(dataset.image_shape))
    for start in range(0, len(rows), size):
        yield to_unit_range(torch.from_numpy(dataset.images(rows[start : start + size])))


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums round differently at another thread count, and every run's weights would follow."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
