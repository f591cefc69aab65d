"""The larger networks of QLAE and Tripod, whose decoders take the code by adaptive instance norm (AdaIN).

They follow the papers' descriptions, and have not been compared with the authors' code layer by layer.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from dbench.networks.family import Canvas, Networks, Widths
from dbench.registry import register_networks
from dbench.settings import PositiveInt

Activation = Callable[[Tensor], Tensor]


class _Unit(nn.Module):
    """A convolution, instance norm and an activation. Given a style, that sets the norm's scale and shift."""

    def __init__(
        self, convolution: nn.Module, channels: int, activation: Activation, style_size: int = 0
    ) -> None:
        super().__init__()
        self.convolution, self.activation = convolution, activation
        self.modulation = nn.Linear(style_size, 2 * channels) if style_size else None

    def forward(self, features: Tensor, style: Tensor | None) -> Tensor:
        features = self.convolution(features)
        if math.prod(features.shape[2:]) > 1:  # a lone pixel would be normalised to nothing
            features = functional.instance_norm(features)
        if self.modulation is not None:
            scale, shift = self.modulation(style)[:, :, None, None].chunk(2, dim=1)
            features = features * (1 + scale) + shift
        return self.activation(features)


class _Chain(nn.Module):
    def __init__(self, units: Sequence[nn.Module], residual: bool = False) -> None:
        super().__init__()
        self.units, self.residual = nn.ModuleList(units), residual

    def forward(self, features: Tensor, style: Tensor | None = None) -> Tensor:
        result = features
        for unit in self.units:
            result = unit(result, style)
        return features + result if self.residual else result


class _Decoder(nn.Module):
    def __init__(
        self, mapping: nn.Module, start: tuple[int, ...], stages: Sequence[_Chain], head: Sequence[nn.Module]
    ) -> None:
        super().__init__()
        self.mapping, self.stages, self.head = mapping, nn.ModuleList(stages), nn.Sequential(*head)
        self.start = nn.Parameter(torch.randn(start))

    def activations(self, codes: Tensor) -> Iterator[Tensor]:
        """The style, then each stage's output."""
        yield (style := self.mapping(codes))
        features = self.start.expand(len(codes), *self.start.shape)
        for stage in self.stages:
            yield (features := stage(features, style))

    def forward(self, codes: Tensor) -> Tensor:
        *_, features = self.activations(codes)
        return self.head(features)


class _StyledNetworks(Networks):
    def __init__(self, image_shape: tuple[int, int, int], channels: Sequence[int], hidden: int) -> None:
        super().__init__(image_shape)
        self._channels, self._hidden = channels, hidden
        self._canvas = Canvas(image_shape[1:], len(channels), 4, 2, 1)

    def hidden_activations(self, decoder: nn.Module, codes: Tensor) -> list[Tensor]:
        assert isinstance(decoder, _Decoder)
        return list(itertools.islice(decoder.activations(codes), len(self._channels)))

    def _decoder(
        self, inputs: int, widths: Sequence[int], stages: Sequence[_Chain], channels: int | None
    ) -> _Decoder:
        size = self._hidden
        mapping = nn.Sequential(
            nn.Linear(inputs, size), nn.LeakyReLU(), nn.Linear(size, size), nn.LeakyReLU()
        )
        head = [nn.Conv2d(widths[-1], channels or self.image_shape[0], 1), *self._canvas.crop()]
        return _Decoder(mapping, (widths[0], *self._canvas.features), stages, head)


@register_networks("adain")
class AdaINNetworks(_StyledNetworks):
    """QLAE's networks: stages of two 3x3 convolutions and a strided 4x4 one (Hsu et al. 2023)."""

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        *,
        channels: Widths = (32, 64, 128, 256),
        hidden: PositiveInt = 256,
    ) -> None:
        super().__init__(image_shape, channels, hidden)

    def encoder(self, outputs: int) -> nn.Module:
        widths = itertools.pairwise((self.image_shape[0], *self._channels))
        return nn.Sequential(
            *self._canvas.pad(),
            *(self._stage(before, after, nn.Conv2d, 0) for before, after in widths),
            nn.Flatten(),
            nn.Linear(self._channels[-1] * math.prod(self._canvas.features), self._hidden),
            nn.LeakyReLU(),
            nn.Linear(self._hidden, self._hidden),
            nn.LeakyReLU(),
            nn.Linear(self._hidden, outputs),
        )

    def decoder(self, inputs: int, channels: int | None = None) -> nn.Module:
        widths = (self._channels[-1], *reversed(self._channels))
        stages = [self._stage(*pair, nn.ConvTranspose2d, self._hidden) for pair in itertools.pairwise(widths)]
        return self._decoder(inputs, widths, stages, channels)

    def _stage(self, before: int, after: int, strided: Callable[..., nn.Module], style_size: int) -> _Chain:
        convolutions = (
            _same_size(before, after),
            _same_size(after, after),
            strided(after, after, 4, 2, 1, bias=False),
        )
        return _Chain([_Unit(one, after, functional.leaky_relu, style_size) for one in convolutions])


@register_networks("adain_residual")
class ResidualAdaINNetworks(_StyledNetworks):
    """Tripod's networks: stages of two residual blocks, each stage doubling or halving the width (Hsu et al. 2024)."""

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        *,
        channels: Widths = (32, 64, 128, 256),
        hidden: PositiveInt = 512,
    ) -> None:
        super().__init__(image_shape, channels, hidden)
        self._widths = (*channels, 2 * channels[-1])

    def encoder(self, outputs: int) -> nn.Module:
        layers = [*self._canvas.pad(), nn.Conv2d(self.image_shape[0], self._widths[0], 3, 1, 1)]
        for before, after in itertools.pairwise(self._widths):
            layers += [_Chain(self._blocks(before, 0)), nn.Conv2d(before, after, 4, 2, 1)]
        layers += [
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(self._widths[-1], self._hidden),
            nn.GELU(),
        ]
        return nn.Sequential(*layers, nn.Linear(self._hidden, outputs))

    def decoder(self, inputs: int, channels: int | None = None) -> nn.Module:
        widths, stages = self._widths[::-1], []
        for before, after in itertools.pairwise(widths):
            upsampling = nn.Sequential(nn.Upsample(scale_factor=2), _same_size(before, after))
            last = _Unit(upsampling, after, functional.gelu, self._hidden)
            stages.append(_Chain([*self._blocks(before, self._hidden), last]))
        return self._decoder(inputs, widths, stages, channels)

    def _blocks(self, width: int, style_size: int) -> list[_Chain]:
        def unit() -> _Unit:
            return _Unit(_same_size(width, width), width, functional.gelu, style_size)

        return [_Chain([unit(), unit()], residual=True) for _ in range(2)]


def _same_size(before: int, after: int) -> nn.Module:
    return nn.Conv2d(before, after, 3, 1, 1, bias=False)  # the norm would cancel a bias
