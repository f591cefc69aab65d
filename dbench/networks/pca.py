"""Principal components of more images than memory holds, and PCA or ICA as a layer of a model."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dbench.metrics.reduction import Method, fit_map

_OVERSAMPLING = 24
_PASSES = 6
# How often `principal_axes` goes through its batches.
READINGS = _PASSES + 1


def principal_axes(batches: Callable[[], Iterable[Tensor]], count: int) -> tuple[Tensor, Tensor]:
    """The `count` leading axes of the centred images (count x pixels), and the sum of squares along each.

    By subspace iteration (Halko et al. 2011). The starting subspace is fixed, so no run's seed has any say.
    """
    images, total = 0, torch.zeros((), dtype=torch.float64)
    for batch in batches():
        images += len(batch)
        total = total + batch.cpu().flatten(1).sum(0).double()
    mean = (total / images).float()
    start = np.random.default_rng(0).standard_normal((len(mean), min(count + _OVERSAMPLING, len(mean))))
    product = torch.from_numpy(start)
    for _ in range(_PASSES):
        basis = torch.linalg.qr(product).Q
        product, narrow = torch.zeros_like(basis), basis.float()
        for batch in batches():
            centred = batch.cpu().flatten(1) - mean
            product += centred.T @ (centred @ narrow)
    squares, turns = torch.linalg.eigh(basis.T @ product)
    axes = (basis @ turns.flip(1)[:, :count]).T
    signs = axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()
    return axes * signs, squares.flip(0)[:count].clamp(min=0)


def singular_values(batches: Callable[[], Iterable[Tensor]], count: int) -> np.ndarray:
    """The `count` largest singular values of the centred images."""
    squares = principal_axes(batches, count)[1]
    return np.pad(squares.sqrt().numpy(), (0, count - len(squares)))


class Reducer(nn.Module):
    converged: Tensor

    def __init__(self, method: Method, inputs: int, outputs: int) -> None:
        super().__init__()
        self.method, self._seed = method, int(torch.randint(2**62, ()))
        self.mean = nn.Parameter(torch.zeros(inputs), requires_grad=False)
        self.matrix = nn.Parameter(torch.zeros(inputs, outputs), requires_grad=False)
        self.register_buffer("converged", torch.tensor(True))

    def fit(self, values: Tensor) -> None:
        fitted = fit_map(values.cpu().double().numpy(), self.method, self.matrix.shape[1], self._seed)
        self.mean.copy_(torch.from_numpy(fitted.mean))
        self.matrix.copy_(torch.from_numpy(fitted.matrix))
        self.converged.fill_(fitted.converged)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) @ self.matrix

    def facts(self) -> dict[str, Any]:
        return {"ica_converged": bool(self.converged)} if self.method == "ica" else {}
