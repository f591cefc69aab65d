"""Training data as batches on a device: images, or their principal components, each fitted and projected once."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dbench.datasets.cache import cached_array, cached_images
from dbench.datasets.dataset import Dataset
from dbench.datasets.groupings import Grid, Grouping
from dbench.datasets.torch_rows import to_unit_range
from dbench.errors import InputError
from dbench.hashing import digest, stream_seed
from dbench.models.contract import Context, Groups, Labelled
from dbench.networks.observation import TOTAL_VARIANCE, Components, Observation
from dbench.networks.pca import READINGS, principal_axes
from dbench.progress import progress_bar
from dbench.training.devices import has_room_for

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


def fit_components(components: Components, dataset: Dataset) -> None:
    """Give `components` the projection of the training images. No factor is read, and no seed has a say."""
    rows = np.sort(np.random.default_rng(0).permutation(dataset.training_rows)[:_FITTED_IMAGES])
    fitted_on = digest([dataset.fingerprint, rows.tolist(), components.count])
    key = f"{dataset.name}-axes-v{_VERSION}-{fitted_on[:16]}"
    stored = torch.from_numpy(cached_array(key, lambda: _fitted(dataset, rows, components.count)))
    components.adopt(mean=stored[0, 1:], axes=stored[1:, 1:], unit=stored[0, 0], variances=stored[1:, 0])


def _projection_key(components: Components, dataset: Dataset) -> str:
    """By the axes themselves, so that a run resumed on another machine goes on with its own."""
    axes = hashlib.sha256(components.axes.cpu().numpy().data).hexdigest()
    return digest([dataset.fingerprint, axes, components.unit.item()])


def project(components: Components, dataset: Dataset) -> np.ndarray:
    """Every image of `dataset` as `components` observes it: a memory map that all workers share."""
    on_cpu = Components(components.image_shape, components.count, steps=1)
    on_cpu.load_state_dict(components.state_dict())

    def slabs() -> Iterator[np.ndarray]:
        with _one_thread():
            for images in _batches(dataset, np.arange(len(dataset))):
                yield on_cpu.observe(images).numpy().view(np.uint8)

    key = f"{dataset.name}-components-v{_VERSION}-{_projection_key(on_cpu, dataset)[:16]}"
    return np.asarray(cached_images(key, (len(dataset), 1, 4 * components.count), slabs)).view(np.float32)


def _fitted(dataset: Dataset, rows: np.ndarray, count: int) -> np.ndarray:
    """One array, as the cache wants: the unit beside the mean, then each variance beside its axis."""
    title, total = f"Fitting {count} components", (READINGS + 2) * len(rows)
    with _one_thread(), progress_bar(title, total, " images") as progress:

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


_UPLOAD_BYTES = 2**26
# Labelled images are drawn for this many steps at once, so that a step sends nothing to the device.
_LABELLED_STEPS = 256


class DeviceImages:
    """Some rows of a dataset, without their factors. They stay as stored, and on the device if they fit there."""

    def __init__(self, dataset: Dataset, rows: np.ndarray, device: torch.device) -> None:
        self._dataset, self._rows, self.device = dataset, rows, device
        self._projected: dict[str, DeviceImages] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def fit(self, observation: Observation) -> None:
        if isinstance(observation, Components):
            fit_components(observation, self._dataset)

    def observed(self, observation: Observation) -> "DeviceImages":
        """The same rows, as a fitted `observation` has them. Runs with one projection share one copy."""
        if not isinstance(observation, Components):
            return self
        if (key := _projection_key(observation, self._dataset)) not in self._projected:
            coefficients = project(observation, self._dataset)
            self._projected[key] = _DeviceCoefficients(self._dataset, self._rows, self.device, coefficients)
        return self._projected[key]

    def shuffled(self, batch_size: int, seed: int, first_step: int = 0) -> Iterator[Tensor]:
        """Endless full batches. Each epoch's order follows from the seed, so resuming needs no state."""
        per_epoch = len(self) // batch_size
        epoch, skipped = divmod(first_step, per_epoch)
        while True:
            order = np.random.default_rng([stream_seed(seed, "batches"), epoch]).permutation(len(self))
            yield from self._batches(order[skipped * batch_size : per_epoch * batch_size], batch_size)
            epoch, skipped = epoch + 1, 0

    def grouped(
        self, grouping: Grouping, batch_size: int, seed: int, first_step: int = 0
    ) -> Iterator[Tensor | Groups]:
        grid = Grid(self._dataset, self._rows)
        for positions, offsets in grouping.draws(grid, batch_size, stream_seed(seed, "batches"), first_step):
            images = next(self._batches(positions.ravel(), positions.size))
            angles = None if offsets is None else _send(offsets.astype(np.float32), self.device)
            yield Groups(images.unflatten(0, positions.shape), angles) if positions.ndim == 2 else images

    def with_labels(
        self, batches: Iterator[Tensor], context: Context, seed: int, first_step: int = 0
    ) -> Iterator[Tensor | Labelled]:
        """`batches`, each with a batch of the labelled subset if the model is to see one."""
        if not context.factors:
            return batches
        draws = self._labelled(context, stream_seed(seed, "labels"), first_step)
        return (Labelled(batch, *draw) for batch, draw in zip(batches, draws, strict=False))

    def _labelled(self, context: Context, seed: int, first_step: int) -> Iterator[tuple[Tensor, Tensor]]:
        positions = np.flatnonzero(np.isin(self._rows, self._dataset.label_rows(context.method["labels"])))
        low, span = np.array([(factor.low, factor.span) for factor in context.factors]).T
        shares = ((self._dataset.factors[self._rows[positions]] - low) / span).astype(np.float32)
        size = context.training.batch_size
        first, skipped = divmod(first_step, _LABELLED_STEPS)
        for block in itertools.count(first):
            drawn = np.random.default_rng([seed, block]).integers(len(positions), size=_LABELLED_STEPS * size)
            drawn, skipped = drawn[skipped * size :], 0
            labels = _send(shares[drawn], self.device).split(size)
            yield from zip(self._batches(positions[drawn], size), labels, strict=True)

    def sample(self, count: int, batch_size: int) -> Iterator[Tensor]:
        return self._batches(np.random.default_rng(0).permutation(len(self))[:count], batch_size)

    def cached(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        return cached_array(
            f"{name}-{digest([self._dataset.fingerprint, self._rows.tolist()])[:16]}", compute
        )

    def _read(self, rows: np.ndarray) -> np.ndarray:
        return self._dataset.images(rows)

    def _as_batch(self, stored: Tensor) -> Tensor:
        return to_unit_range(stored)

    def _batches(self, positions: np.ndarray, batch_size: int) -> Iterator[Tensor]:
        parts = (slice(start, start + batch_size) for start in range(0, len(positions), batch_size))
        if self._resident is not None:
            on_device = _send(positions, self.device)
            for part in parts:
                yield self._as_batch(self._resident[on_device[part]])
        else:
            for part in parts:
                yield self._as_batch(_send(self._read(self._rows[positions[part]]), self.device))

    @cached_property
    def _resident(self) -> Tensor | None:
        first = torch.from_numpy(self._read(self._rows[:1]))
        if not has_room_for(self.device, len(self) * first.nbytes):
            return None
        try:
            resident = first.new_empty((len(self), *first.shape[1:]), device=self.device)
        except torch.OutOfMemoryError:  # another worker took the room meanwhile
            return None
        size = max(1, _UPLOAD_BYTES // first.nbytes)
        for start in range(0, len(self), size):
            resident[start : start + size] = torch.from_numpy(self._read(self._rows[start : start + size]))
        return resident


class _DeviceCoefficients(DeviceImages):
    def __init__(self, dataset: Dataset, rows: np.ndarray, device: torch.device, values: np.ndarray) -> None:
        super().__init__(dataset, rows, device)
        self._values = values

    def cached(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        return super().cached(f"{name}-of-{self._values.shape[-1]}-components", compute)

    def _read(self, rows: np.ndarray) -> np.ndarray:
        return self._values[rows]

    def _as_batch(self, stored: Tensor) -> Tensor:
        return stored


def read_images(dataset: Dataset, rows: np.ndarray, device: torch.device) -> Tensor:
    """Those rows as a model takes them."""
    return to_unit_range(_send(dataset.images(rows), device))


def _send(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a GPU does not wait for the work queued there."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
