"""A plugin whose latents are known exactly. An image has three bands, each of one brightness, and so has a curve."""

import math

import torch

from dbench import Model, register_model


def bands(images):
    return images.mean((1, 2)).unflatten(1, (3, -1)).mean(2)


@register_model("blind")
class Blind(Model):
    """The first band; the second, on a tiny scale; a constant; the third band."""

    takes_steps = False

    def encode(self, images):
        first, second, third = bands(images).T
        return torch.stack([first, -1e-4 * second, torch.ones_like(first), third], dim=1)


@register_model("exact")
class Exact(Blind):
    """Its decoder ignores the third band."""

    def decode(self, codes):
        return self.painted(codes[:, 0], -1e4 * codes[:, 1])

    def painted(self, first, second):
        channels, height, width = self.context.image_shape
        line = torch.stack([first, second, torch.zeros_like(first)], dim=1).repeat_interleave(width // 3, 1)
        return line[:, None, None].expand(-1, channels, height, -1)


@register_model("vectors")
class Vectors(Exact):
    """The first band along a diagonal, and the second round a circle."""

    def encode(self, images):
        first, second, _ = bands(images).T
        angle = 2 * math.pi * 0.9 * second
        return torch.stack([first, first + 1, angle.cos(), angle.sin()], dim=1).unflatten(1, (2, 2))

    def decode(self, codes):
        turns = (torch.atan2(codes[:, 1, 1], codes[:, 1, 0]) / (2 * math.pi) + 0.05) % 1 - 0.05
        return self.painted((codes[:, 0].sum(1) - 1) / 2, turns / 0.9)
