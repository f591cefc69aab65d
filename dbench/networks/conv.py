"""The networks of Cha and Thiyagalingam, "Disentangling Autoencoders", Tables 16 to 20."""

import functools
import itertools
import math
from typing import Literal

from torch import nn

from dbench.errors import InputError
from dbench.networks.family import Canvas, Networks, Widths
from dbench.networks.layers import BatchNorm2d, Conv2d, ConvTranspose2d, Linear
from dbench.registry import register_networks
from dbench.settings import Fraction, NonNegativeInt, PositiveInt


@register_networks("conv")
class ConvNetworks(Networks):
    """Strided convolutions with batch norm, and their mirror image; the defaults are for 3D Shapes.

    The encoder ends in two dense layers with no activation between them, and the decoder in a 3x3
    convolution. An image whose size the strides do not fit is centred on the smallest canvas that they do:
    the encoder pads it with zeros and the decoder crops. Layers that feed a batch norm have no bias, which
    it would cancel.

    The paper gives no slope for its leaky ReLUs. With PyTorch's 0.01, the DAE's last latent often ends as a
    copy of another, which we have not seen with 0.3.
    """

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        *,
        channels: Widths = (32, 32, 64, 64),
        kernel_size: PositiveInt = 4,
        stride: PositiveInt = 2,
        padding: NonNegativeInt = 1,
        hidden: PositiveInt = 256,
        activation: Literal["leaky_relu", "relu"] = "leaky_relu",
        negative_slope: Fraction = 0.3,
    ) -> None:
        super().__init__(image_shape)
        if kernel_size - 2 * padding < stride:
            raise InputError(
                f"conv.kernel_size must be at least conv.stride + 2 * conv.padding = {stride + 2 * padding}, "
                f"not {kernel_size}. Enlarge the kernel, or lower the stride or the padding."
            )
        self._channels = channels
        self._geometry = (kernel_size, stride, padding)
        self._hidden = hidden
        self._leaky = functools.partial(nn.LeakyReLU, negative_slope)
        self._activation = self._leaky if activation == "leaky_relu" else nn.ReLU
        self._canvas = Canvas(image_shape[1:], len(channels), *self._geometry)
        self._features = (channels[-1], *self._canvas.features)

    def encoder(self, outputs: int) -> nn.Module:
        layers = self._canvas.pad()
        for before, after in itertools.pairwise((self.image_shape[0], *self._channels)):
            layers += self._block(Conv2d(before, after, *self._geometry, bias=False), after)
        return nn.Sequential(
            *layers,
            nn.Flatten(),
            Linear(math.prod(self._features), self._hidden),
            Linear(self._hidden, outputs),
        )

    def decoder(self, inputs: int, channels: int | None = None) -> nn.Module:
        channels = channels or self.image_shape[0]
        layers: list[nn.Module] = [
            Linear(inputs, self._hidden),
            self._leaky(inplace=True),
            Linear(self._hidden, math.prod(self._features)),
            self._leaky(inplace=True),
            nn.Unflatten(1, self._features),
        ]
        for before, after in itertools.pairwise((*reversed(self._channels), channels)):
            layers += self._block(ConvTranspose2d(before, after, *self._geometry, bias=False), after)
        return nn.Sequential(*layers, Conv2d(channels, channels, 3, 1, 1), *self._canvas.crop())

    def _block(self, convolution: nn.Module, channels: int) -> list[nn.Module]:
        return [convolution, BatchNorm2d(channels), self._activation(inplace=True)]
