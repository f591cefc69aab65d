"""Batch norm that fills the CPU's vectors however few channels there are."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from dbench.networks.dispatch import refuse_second_derivatives, runs_fast

_FEW = 8  # from this many channels up, the stock kernel is as fast
_ROW = 256  # about how many values to put in a row


class BatchNorm2d(nn.BatchNorm2d):
    """`nn.BatchNorm2d` at its default settings, faster to train on a CPU."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)

    def forward(self, images: Tensor) -> Tensor:
        has_spread = images.ndim == 4 and images.numel() > self.num_features == images.shape[1]
        pays = self.training and self.num_features < _FEW
        if not (pays and self.momentum and runs_fast(images, self.weight) and has_spread):
            return super().forward(images)
        assert self.running_mean is not None and self.running_var is not None
        assert self.num_batches_tracked is not None
        result, mean, variance = _BatchNorm.apply(images, self.weight, self.bias, self.eps)
        count = images.numel() // self.num_features
        # Through `data`, as in the stock kernel: a graph built in eval mode may still hold these buffers.
        self.running_mean.data.lerp_(mean, self.momentum)
        self.running_var.data.lerp_(variance * (count / (count - 1)), self.momentum)
        self.num_batches_tracked.add_(1)
        return result


class _BatchNorm(torch.autograd.Function):
    """y = weight (x - mean) / sd + bias, on rows of many pixels: a channel is several columns."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, ...]:
        rows = _rows(images)
        channels = len(weight)
        means, variances = (
            column.view(-1, channels) for column in torch.batch_norm_update_stats(rows, None, None, 0.0)
        )
        mean = means.mean(0)
        variance = (means - mean).square_().add_(variances).mean(0)
        inverse_sd = (variance + eps).rsqrt_()
        scale = weight * inverse_sd
        # One tensor for all, since each small operation costs as much as thousands of pixels.
        columns = torch.stack([mean, inverse_sd, scale, bias - mean * scale]).repeat(1, len(means))
        ctx.save_for_backward(rows, columns)
        ctx.mark_non_differentiable(mean, variance)
        return _images(torch.addcmul(columns[3], rows, columns[2]), images.shape).detach(), mean, variance

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        rows, (mean, inverse_sd, scale, _shift) = ctx.saved_tensors
        channels = gradient.shape[1]
        incoming = _rows(gradient)
        sums = torch.ops.aten.native_batch_norm_backward(
            incoming, rows, scale, None, None, mean, inverse_sd, True, 0.0, [False, True, True]
        )
        sums = torch.stack(sums[1:]).view(2, -1, channels).sum(1)
        # dx = scale (dy - mean(dy) - x̂ mean(dy x̂)), gathered as a dy + b x + c.
        along, level = sums.repeat(1, len(mean) // channels).mul_(scale).mul_(-channels / rows.numel())
        slope = along * inverse_sd
        result = torch.addcmul(level - slope * mean, rows, slope).addcmul_(incoming, scale)
        return _images(result, gradient.shape), sums[0], sums[1], None


def _rows(images: Tensor) -> Tensor:
    channels = images.shape[1]
    pixels = math.gcd(images.numel() // channels, 1 << (_ROW // channels).bit_length())
    return images.permute(0, 2, 3, 1).contiguous().view(-1, pixels * channels)


def _images(rows: Tensor, shape: torch.Size) -> Tensor:
    count, channels, height, width = shape
    return rows.view(count, height, width, channels).permute(0, 3, 1, 2)
