"""Large dense layers through oneDNN, since PyTorch's default library may not use the widest vectors."""

from typing import Any

import torch
from torch import Tensor, nn

from dbench.networks.dispatch import refuse_second_derivatives, runs_fast

_LARGE = 2**17  # weights; below this, the call costs more than it saves
_HAS_KERNEL = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class Linear(nn.Linear):
    """`nn.Linear`, faster on a CPU."""

    def forward(self, features: Tensor) -> Tensor:
        pays = _HAS_KERNEL and self.weight.numel() >= _LARGE
        if pays and runs_fast(features, self.weight) and features.shape[1:] == (self.in_features,):
            return _Linear.apply(features, self.weight, self.bias)
        return super().forward(features)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        features = features.contiguous()
        ctx.save_for_backward(features, weight)
        return _linear(features, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        features, weight = ctx.saved_tensors
        gradient = gradient.contiguous()
        return (
            _linear(gradient, weight.T) if ctx.needs_input_grad[0] else None,
            _linear(gradient.T, features.T) if ctx.needs_input_grad[1] else None,
            gradient.sum(0) if ctx.needs_input_grad[2] else None,
        )


def _linear(features: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(features, weight, bias, "none", [], "")
