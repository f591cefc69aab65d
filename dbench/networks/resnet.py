"""The networks of Lachapelle et al., "Additive Decoders", appendix B.1."""

import itertools
import math

from torch import Tensor, nn

from dbench.networks.family import Canvas, Networks, dense_blocks
from dbench.networks.layers import ConvTranspose2d, Linear
from dbench.registry import register_networks
from dbench.settings import PositiveInt

_STAGES = (64, 128, 256, 512)
_DECODER_CHANNELS = (64, 64, 32, 32)
_UPSAMPLING = (4, 2, 1)  # kernel size, stride, padding


@register_networks("resnet")
class ResNetNetworks(Networks):
    """A ResNet-18 encoder, not pretrained, and a decoder of dense layers and transposed convolutions.

    Each has `depth` dense blocks of width `hidden`. The decoder has one more, which fills the first feature
    map (64 x 4 x 4 for 64x64 images). Sides that 16 does not divide are decoded larger and cropped.
    """

    def __init__(
        self, image_shape: tuple[int, int, int], *, hidden: PositiveInt = 512, depth: PositiveInt = 5
    ) -> None:
        super().__init__(image_shape)
        self._hidden = (hidden,) * depth

    def encoder(self, outputs: int) -> nn.Module:
        return nn.Sequential(
            _resnet18(self.image_shape[0]),
            *dense_blocks(_STAGES[-1], *self._hidden),
            Linear(self._hidden[-1], outputs),
        )

    def decoder(self, inputs: int, channels: int | None = None) -> nn.Module:
        canvas = Canvas(self.image_shape[1:], len(_DECODER_CHANNELS), *_UPSAMPLING)
        features = (_DECODER_CHANNELS[0], *canvas.features)
        layers = [*dense_blocks(inputs, *self._hidden, math.prod(features)), nn.Unflatten(1, features)]
        for before, after in itertools.pairwise(_DECODER_CHANNELS):
            layers += [ConvTranspose2d(before, after, *_UPSAMPLING), nn.LeakyReLU(inplace=True)]
        last = ConvTranspose2d(_DECODER_CHANNELS[-1], channels or self.image_shape[0], *_UPSAMPLING)
        return nn.Sequential(*layers, last, *canvas.crop())


def _resnet18(channels: int) -> nn.Module:
    """He et al. 2016, Table 1, without the classifier: images to 512 features."""
    layers = [_normalised(channels, _STAGES[0], 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for before, after in itertools.pairwise((_STAGES[0], *_STAGES)):
        layers += [_Residual(before, after), _Residual(after, after)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class _Residual(nn.Module):
    """Two 3x3 convolutions beside a shortcut. A block that adds channels halves the resolution."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = 1 if before == after else 2
        self.branch = nn.Sequential(
            _normalised(before, after, 3, stride), nn.ReLU(inplace=True), _normalised(after, after, 3, 1)
        )
        self.shortcut = nn.Identity() if before == after else _normalised(before, after, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        return (self.branch(features) + self.shortcut(features)).relu_()


def _normalised(before: int, after: int, kernel_size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(before, after, kernel_size, stride, kernel_size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    return nn.Sequential(convolution, nn.BatchNorm2d(after))
