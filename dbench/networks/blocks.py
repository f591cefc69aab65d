"""Parts that the families share."""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated

from torch import nn

from dbench.networks.linear import Linear
from dbench.settings import Bound, PositiveInt

Widths = Annotated[tuple[PositiveInt, ...], Bound("with at least one item", lambda value: len(value) >= 1)]


class Canvas:
    """The smallest picture that holds an image, centred, and that `depth` strided layers fit exactly."""

    def __init__(self, size: Sequence[int], depth: int, kernel_size: int, stride: int, padding: int) -> None:
        growth = (
            kernel_size - 2 * padding - stride
        )  # a transposed layer turns n pixels into stride n + growth
        area = stride**depth
        border = sum(growth * stride**level for level in range(depth))
        rows, columns = (max(1, math.ceil((pixels - border) / area)) for pixels in size)
        self.features = (rows, columns)  # the innermost feature map
        tall, wide = rows * area + border - size[0], columns * area + border - size[1]
        self._margins = (wide // 2, wide - wide // 2, tall // 2, tall - tall // 2)

    def pad(self) -> list[nn.Module]:
        """The layers, if any, from image to canvas."""
        return [nn.ZeroPad2d(self._margins)] if any(self._margins) else []

    def crop(self) -> list[nn.Module]:
        """The layers, if any, from canvas to image."""
        left, right, top, bottom = self._margins
        return [nn.ZeroPad2d((-left, -right, -top, -bottom))] if any(self._margins) else []


def dense_blocks(*widths: int) -> list[nn.Module]:
    """From the first width to each of the others in turn: a dense layer, batch norm and leaky ReLU."""
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise(widths):
        layers += [Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.LeakyReLU(inplace=True)]
    return layers
