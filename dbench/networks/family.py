"""What a protocol gives a model to build with, and the parts that the families share."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

from torch import Tensor, nn

from dbench.networks.layers import Linear
from dbench.settings import Bound, PositiveInt


class Networks:
    """A family of encoders and decoders. A subclass's keyword-only parameters are its gin settings.

    Every model under one protocol builds from the same family, so rows of a table differ in method alone.
    """

    nonlinearities: tuple[type[nn.Module], ...] = (nn.ReLU, nn.LeakyReLU)

    def __init__(self, image_shape: tuple[int, int, int]) -> None:
        self.image_shape = image_shape  # channels, height, width

    def encoder(self, outputs: int) -> nn.Module:
        """A fresh network from B x C x H x W images in [0, 1] to B x `outputs`."""
        raise NotImplementedError

    def decoder(self, inputs: int, channels: int | None = None) -> nn.Module:
        """A fresh network from B x `inputs` to B x `channels` x H x W, with no output activation.

        `channels` defaults to the image's.
        """
        raise NotImplementedError

    def hidden_activations(self, decoder: nn.Module, codes: Tensor) -> list[Tensor]:
        """What a curvature penalty acts on: the output of each nonlinearity of `decoder` but the last.

        A decoder that is no plain sequence of layers gives its own output instead.
        """
        layers = list(decoder) if isinstance(decoder, nn.Sequential) else [decoder]
        ends = [index for index, layer in enumerate(layers) if isinstance(layer, self.nonlinearities)][:-1]
        ends = ends or [len(layers) - 1]
        activations = []
        with _running_statistics(decoder):
            for index, layer in enumerate(layers[: ends[-1] + 1]):
                codes = layer(codes)
                if index in ends:
                    activations.append(codes)
        return activations


@contextmanager
def _running_statistics(network: nn.Module) -> Iterator[None]:
    """With batch statistics, one image's activations would depend on the other images' codes."""
    training = network.training
    network.eval()
    try:
        yield
    finally:
        network.train(training)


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
