"""The families with dense decoders: for inputs with no spatial order, and for small images on a CPU."""

import itertools
import math
from collections.abc import Sequence

from torch import Tensor, nn

from dbench.networks.conv import ConvNetworks
from dbench.networks.family import Canvas, Networks, Widths, dense_blocks
from dbench.networks.layers import Conv2d, Linear
from dbench.registry import register_networks
from dbench.settings import PositiveInt


@register_networks("mlp")
class MLPNetworks(Networks):
    """Dense layers with SiLU, and no normalisation."""

    nonlinearities = (nn.SiLU,)

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        *,
        encoder_hidden: Widths = (128, 128),
        decoder_hidden: Widths = (128, 128, 128),
    ) -> None:
        super().__init__(image_shape)
        self._encoder_hidden, self._decoder_hidden = encoder_hidden, decoder_hidden

    def encoder(self, outputs: int) -> nn.Module:
        return nn.Sequential(
            nn.Flatten(), *_layers(math.prod(self.image_shape), *self._encoder_hidden, outputs)
        )

    def decoder(self, inputs: int, channels: int | None = None) -> nn.Module:
        shape = (channels or self.image_shape[0], *self.image_shape[1:])
        return nn.Sequential(
            *_layers(inputs, *self._decoder_hidden, math.prod(shape)), nn.Unflatten(1, shape)
        )


def _layers(*widths: int) -> Sequence[nn.Module]:
    return [layer for pair in itertools.pairwise(widths) for layer in (Linear(*pair), nn.SiLU())][:-1]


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


@register_networks("conv_dense")
class ConvDenseNetworks(Networks):
    """The encoder of `conv`, over 4x4 patches, and the decoder of `dense`.

    In a short run on the arrows, the decoder of `conv` often stays grey or learns one colour axis, and the
    encoder of `dense` mixes hue into the rotation latent.
    """

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        *,
        channels: Widths = (16, 32),
        encoder_hidden: PositiveInt = 128,
        decoder_hidden: Widths = (256, 256, 64),
    ) -> None:
        super().__init__(image_shape)
        self._conv = ConvNetworks(
            image_shape,
            channels=channels,
            kernel_size=4,
            stride=4,
            padding=0,
            hidden=encoder_hidden,
            negative_slope=0.01,
        )
        self._dense = DenseNetworks(image_shape, decoder_hidden=decoder_hidden)

    def encoder(self, outputs: int) -> nn.Module:
        return self._conv.encoder(outputs)

    def decoder(self, inputs: int, channels: int | None = None) -> nn.Module:
        return self._dense.decoder(inputs, channels)
