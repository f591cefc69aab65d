"""Dense networks, for inputs that have no spatial order."""

import itertools
import math
from collections.abc import Sequence

from torch import nn

from dbench.networks.blocks import Widths
from dbench.networks.family import Networks
from dbench.networks.linear import Linear
from dbench.registry import register_networks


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
