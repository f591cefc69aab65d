"""Pixels on their way into a network and out of it."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dbench.networks.dispatch import refuse_second_derivatives, runs_fast

_FACTORS = 32  # a product of this many numbers in [1/2, 1] is far from underflow


def to_unit_range(images: Tensor) -> Tensor:
    """uint8 B x H x W x C as float32 B x C x H x W in [0, 1]. On a CPU the memory stays channels-last.

    Real values, which come as floats, keep their own range.
    """
    # cuDNN's float32 kernels are faster in NCHW, and on MPS batch norm's gradients have been wrong without it.
    layout = torch.preserve_format if images.device.type == "cpu" else torch.contiguous_format
    floats = images.permute(0, 3, 1, 2).to(torch.float32, copy=True, memory_format=layout)
    return floats if images.is_floating_point() else floats.div_(255)


def cross_entropy(logits: Tensor, images: Tensor) -> Tensor:
    """Bernoulli cross-entropy, softplus(l) - l x: summed over pixels and channels, mean over the batch."""
    if runs_fast(logits, images) and logits.shape == images.shape and not images.requires_grad:
        return _CrossEntropy.apply(logits, images)
    return functional.binary_cross_entropy_with_logits(logits, images, reduction="sum") / len(images)


class _CrossEntropy(torch.autograd.Function):
    """softplus(l) = max(l, 0) - log max(p, 1 - p) with p = sigmoid(l), which the gradient p - x needs anyway.

    Logarithms are the costly part, so there is one for each product of many pixels.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, images: Tensor) -> Tensor:
        chances = logits.sigmoid()
        scratch = 1 - chances
        torch.maximum(scratch, chances, out=scratch)
        in_memory_order = scratch.as_strided((scratch.numel(),), (1,))
        logarithms = in_memory_order.view(math.gcd(scratch.numel(), _FACTORS), -1).prod(0).log_().sum()
        linear = torch.clamp(logits, min=0, out=scratch).addcmul_(logits, images, value=-1).sum()
        ctx.save_for_backward(chances.sub_(images))
        return (linear - logarithms) / len(images)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        refuse_second_derivatives()
        (errors,) = ctx.saved_tensors
        return errors * (gradient / len(errors)), None
