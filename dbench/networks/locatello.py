"""The networks of disentanglement_lib."""

import itertools
import math

from torch import nn

from dbench.networks.family import Canvas, Networks
from dbench.networks.layers import Conv2d, ConvTranspose2d, Linear
from dbench.registry import register_networks

_CHANNELS = (32, 32, 64, 64)
# The released code and models have these, though the publication says 4 throughout.
_ENCODER_KERNELS = (4, 4, 2, 2)
_HIDDEN = 256


@register_networks("locatello")
class LocatelloNetworks(Networks):
    """disentanglement_lib's four ReLU convolutions, with no normalisation (Locatello et al. 2019).

    Weights start Glorot-uniform and biases at zero. The mean and log variance come from one layer, where
    the original has a head for each, which narrows that layer's initial range by 2% at ten latents.
    """

    def __init__(self, image_shape: tuple[int, int, int]) -> None:
        super().__init__(image_shape)
        self._canvas = Canvas(image_shape[1:], len(_CHANNELS), 4, 2, 1)
        self._features = (_CHANNELS[-1], *self._canvas.features)

    def encoder(self, outputs: int) -> nn.Module:
        layers = self._canvas.pad()
        widths = itertools.pairwise((self.image_shape[0], *_CHANNELS))
        for (before, after), kernel in zip(widths, _ENCODER_KERNELS, strict=True):
            layers += [Conv2d(before, after, kernel, 2, kernel // 2 - 1), nn.ReLU(inplace=True)]
        layers += [nn.Flatten(), Linear(math.prod(self._features), _HIDDEN), nn.ReLU(inplace=True)]
        return _initialised(*layers, Linear(_HIDDEN, outputs))

    def decoder(self, inputs: int, channels: int | None = None) -> nn.Module:
        layers: list[nn.Module] = []
        for before, after in itertools.pairwise((inputs, _HIDDEN, math.prod(self._features))):
            layers += [Linear(before, after), nn.ReLU(inplace=True)]
        layers.append(nn.Unflatten(1, self._features))
        for before, after in itertools.pairwise((*reversed(_CHANNELS), channels or self.image_shape[0])):
            layers += [ConvTranspose2d(before, after, 4, 2, 1), nn.ReLU(inplace=True)]
        return _initialised(*layers[:-1], *self._canvas.crop())


def _initialised(*layers: nn.Module) -> nn.Sequential:
    for layer in layers:
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            assert layer.bias is not None
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers)
