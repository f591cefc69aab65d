"""Pixels on their way into a network and out of it."""

import torch
from torch import Tensor
from torch.nn import functional


def to_unit_range(images: Tensor) -> Tensor:
    """uint8 B x H x W x C as float32 B x C x H x W in [0, 1]. The memory stays channels-last."""
    return images.permute(0, 3, 1, 2).to(torch.float32).div_(255)


def cross_entropy(logits: Tensor, images: Tensor) -> Tensor:
    """Bernoulli cross-entropy, softplus(l) - l x: summed over pixels and channels, mean over the batch."""
    return functional.binary_cross_entropy_with_logits(logits, images, reduction="sum") / len(images)
