"""A dataset's rows as the tensors that networks take, in our loop or in a user's own DataLoader."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dbench.registry import DATASETS


def to_unit_range(images: Tensor) -> Tensor:
    """uint8 B x H x W x C as float32 B x C x H x W in [0, 1]. On a CPU the memory stays channels-last.

    Real values, which come as floats, keep their own range.
    """
    # cuDNN's float32 kernels are faster in NCHW, and on MPS batch norm's gradients have been wrong without it.
    layout = torch.preserve_format if images.device.type == "cpu" else torch.contiguous_format
    floats = images.permute(0, 3, 1, 2).to(torch.float32, copy=True, memory_format=layout)
    return floats if images.is_floating_point() else floats.div_(255)


class TorchRows(torch.utils.data.Dataset[Tensor | tuple[Tensor, Tensor]]):
    """What `Dataset.torch` returns. Item i is the dataset's row `rows[i]`."""

    def __init__(self, dataset: Any, rows: NDArray[np.intp], with_factors: bool) -> None:
        self.rows, self._with_factors = rows, with_factors
        self._dataset, self._reload = dataset, dataset.reload

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Tensor | tuple[Tensor, Tensor]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[int]) -> list[Any]:
        """A DataLoader asks for a batch at once, which is faster where images are drawn on demand."""
        if self._dataset is None:
            self._dataset = self._reload()
        rows = self.rows[np.asarray(indices, dtype=np.intp)]
        images = to_unit_range(torch.from_numpy(self._dataset.images(rows))).contiguous()
        if not self._with_factors:
            return list(images)
        factors = torch.from_numpy(self._dataset.factors[rows])
        return list(
            zip(images, factors.float() if self._dataset.continuous_factors else factors.long(), strict=True)
        )

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker opens the data again if it can. Pickled, a memory map would be copied whole."""
        source = self._reload and self._reload.args[0]
        is_portable = source and (source not in DATASETS or DATASETS.is_installed(DATASETS.spell(source)))
        return vars(self) | ({"_dataset": None} if is_portable else {})
