"""Training images as batches on a device."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from dbench.datasets.cache import cached_array
from dbench.datasets.dataset import Dataset
from dbench.datasets.groupings import Grid, Grouping
from dbench.hashing import digest, stream_seed
from dbench.models.contract import Groups
from dbench.networks.pixels import to_unit_range
from dbench.training.devices import has_room_for

_UPLOAD_BYTES = 2**26


class DeviceImages:
    """Some rows of a dataset, without their factors. They stay uint8: on the device if they fit there."""

    def __init__(self, dataset: Dataset, rows: np.ndarray, device: torch.device) -> None:
        self._dataset, self._rows, self._device = dataset, rows, device
        fits = has_room_for(device, len(rows) * math.prod(dataset.image_shape))
        self._resident = self._upload() if fits else None

    def __len__(self) -> int:
        return len(self._rows)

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
            angles = None if offsets is None else _send(offsets.astype(np.float32), self._device)
            yield Groups(images.unflatten(0, positions.shape), angles) if positions.ndim == 2 else images

    def sample(self, count: int, batch_size: int) -> Iterator[Tensor]:
        return self._batches(np.random.default_rng(0).permutation(len(self))[:count], batch_size)

    def cached(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        return cached_array(
            f"{name}-{digest([self._dataset.fingerprint, self._rows.tolist()])[:16]}", compute
        )

    def _batches(self, positions: np.ndarray, batch_size: int) -> Iterator[Tensor]:
        starts = range(0, len(positions), batch_size)
        if self._resident is not None:
            on_device = _send(positions, self._device)
            for start in starts:
                yield to_unit_range(self._resident[on_device[start : start + batch_size]])
        else:
            for start in starts:
                yield read_images(
                    self._dataset, self._rows[positions[start : start + batch_size]], self._device
                )

    def _upload(self) -> Tensor | None:
        shape = self._dataset.image_shape
        try:
            resident = torch.empty((len(self), *shape), dtype=torch.uint8, device=self._device)
        except torch.OutOfMemoryError:  # another worker took the room meanwhile
            return None
        size = max(1, _UPLOAD_BYTES // math.prod(shape))
        for start in range(0, len(self), size):
            resident[start : start + size] = torch.from_numpy(
                self._dataset.images(self._rows[start : start + size])
            )
        return resident


def read_images(dataset: Dataset, rows: np.ndarray, device: torch.device) -> Tensor:
    """Those rows as a model takes them."""
    return to_unit_range(_send(dataset.images(rows), device))


def _send(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a GPU does not wait for the work queued there."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
