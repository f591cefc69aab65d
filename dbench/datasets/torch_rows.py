"""Some rows of a dataset, for a user's own DataLoader."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dbench.networks.pixels import to_unit_range
from dbench.registry import DATASETS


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
