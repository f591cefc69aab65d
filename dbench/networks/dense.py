"""Networks small enough to train additive decoders on a CPU."""

import itertools
import math

from torch import Tensor, nn

from dbench.networks.blocks import Canvas, Widths, dense_blocks
from dbench.networks.convolution import Conv2d
from dbench.networks.family import Networks
from dbench.networks.linear import Linear
from dbench.registry import register_networks

_PATCH = 4


@register_networks("dense")
class DenseNetworks(Networks):
    """Convolutions over 4x4 patches and dense layers, with a decoder of dense layers alone."""

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        *,
        channels: Widths = (16, 32),
        encoder_hidden: Widths = (128, 128),
        decoder_hidden: Widths = (128, 128, 64),
    ) -> None:
        super().__init__(image_shape)
        self._channels = channels
        self._encoder_hidden = encoder_hidden
        self._decoder_hidden = decoder_hidden

    def encoder(self, outputs: int) -> nn.Module:
        canvas = Canvas(self.image_shape[1:], len(self._channels), _PATCH, _PATCH, 0)
        layers = canvas.pad()
        for before, after in itertools.pairwise((self.image_shape[0], *self._channels)):
            layers += [Conv2d(before, after, _PATCH, _PATCH, 0), nn.LeakyReLU(inplace=True)]
        return nn.Sequential(
            *layers,
            nn.Flatten(),
            *dense_blocks(self._channels[-1] * math.prod(canvas.features), *self._encoder_hidden),
            Linear(self._encoder_hidden[-1], outputs),
        )

    def decoder(self, inputs: int, channels: int | None = None) -> nn.Module:
        shape = (*self.image_shape[1:], channels or self.image_shape[0])
        return nn.Sequential(
            *dense_blocks(inputs, *self._decoder_hidden),
            Linear(self._decoder_hidden[-1], math.prod(shape)),
            nn.Unflatten(1, shape),
            _ChannelsFirst(),
        )


class _ChannelsFirst(nn.Module):
    """B x H x W x C seen as B x C x H x W, so that decoded images lie in memory as the data does."""

    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 3, 1, 2)
