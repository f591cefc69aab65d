from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dbench.errors import InputError
from dbench.models.contract import Context
from dbench.models.non_additive import NonAdditive
from dbench.registry import register_model
from dbench.settings import Fraction, NonNegativeFloat, NonNegativeInt, PositiveFloat

Partition = tuple[tuple[NonNegativeInt, ...], ...]


class AdditiveDecoder(nn.Module):
    """f(z) = Σ_B f_B(z_B), with one network for each block."""

    order: Tensor

    def __init__(self, blocks: Partition, networks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self._sizes = [len(block) for block in blocks]
        self.register_buffer("order", torch.tensor([latent for block in blocks for latent in block]))

    def parts(self, codes: Tensor) -> list[Tensor]:
        """The terms of the sum."""
        blocks = codes.index_select(1, self.order).split(self._sizes, dim=1)
        return [network(block) for network, block in zip(self.networks, blocks, strict=True)]

    def forward(self, codes: Tensor) -> Tensor:
        first, *others = self.parts(codes)
        return sum(others, first)


@register_model("additive", version=1)
class Additive(NonAdditive):
    """Autoencoder whose image is a sum of one decoder for each block of latents (Lachapelle et al. 2023).

    `blocks` is any partition of the latents, such as [[0, 1], [2]]; None gives each its own block. All else
    is as in `non_additive`.
    """

    replayable = True
    decoder: AdditiveDecoder
    latent_blocks: Partition

    def __init__(
        self,
        context: Context,
        *,
        blocks: Partition | None = None,
        pixel_scale: PositiveFloat = 1.0,
        background: Fraction = 0.0,
        blur: NonNegativeFloat = 0.0,
        code_noise: NonNegativeFloat = 0.0,
    ) -> None:
        latents = list(range(context.latent_size))
        self.latent_blocks = tuple((latent,) for latent in latents) if blocks is None else blocks
        if not all(self.latent_blocks) or sorted(sum(self.latent_blocks, ())) != latents:
            raise InputError(
                f"Its blocks {[list(block) for block in self.latent_blocks]} must hold each of the latents 0 to "
                f"{latents[-1]} once. Bind other blocks, or None for one block a latent."
            )
        super().__init__(
            context, pixel_scale=pixel_scale, background=background, blur=blur, code_noise=code_noise
        )

    def make_decoder(self) -> AdditiveDecoder:
        networks = [self.context.networks.decoder(len(block)) for block in self.latent_blocks]
        return AdditiveDecoder(self.latent_blocks, networks)

    def block_images(self, codes: Tensor) -> Tensor:
        """B x blocks x C x H x W. Up to a constant image, such as `background`, they sum to `decode(codes)`."""
        parts = [self.context.observation.restore_difference(part) for part in self.decoder.parts(codes)]
        return torch.stack(parts, dim=1) / self.pixel_scale
