"""The DAE paper's kind of encoder, with a decoder of dense layers."""

from torch import nn

from dbench.networks.blocks import Widths
from dbench.networks.conv import ConvNetworks
from dbench.networks.dense import DenseNetworks
from dbench.networks.family import Networks
from dbench.registry import register_networks
from dbench.settings import PositiveInt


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
