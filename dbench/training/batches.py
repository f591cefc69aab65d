"""Training images as batches on a device."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dbench.datasets.cache import cached_array
from dbench.datasets.dataset import Dataset
from dbench.datasets.groupings import Grid, Grouping
from dbench.hashing import digest, stream_seed
from dbench.models.contract import Groups
from dbench.networks.observation import Components, Observation
from dbench.networks.pixels import to_unit_range
from dbench.training import projection
from dbench.training.devices import has_room_for

_UPLOAD_BYTES = 2**26


class DeviceImages:
    """Some rows of a dataset, without their factors. They stay as stored, and on the device if they fit there."""

    def __init__(self, dataset: Dataset, rows: np.ndarray, device: torch.device) -> None:
        self._dataset, self._rows, self.device = dataset, rows, device
        self._projected: dict[str, DeviceImages] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def fit(self, observation: Observation) -> None:
        if isinstance(observation, Components):
            projection.fit(observation, self._dataset)

    def observed(self, observation: Observation) -> "DeviceImages":
        """The same rows, as a fitted `observation` has them. Runs with one projection share one copy."""
        if not isinstance(observation, Components):
            return self
        if (key := projection.identity(observation, self._dataset)) not in self._projected:
            coefficients = projection.coefficients(observation, self._dataset)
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
