"""PCA or ICA as a layer, so that it is saved, moved and exported with its model."""

from typing import Any

import torch
from torch import Tensor, nn

from dbench.metrics.reduction import Method, fit_map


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
