import torch
from torch import Tensor

from dbench.models.additive import Additive, AdditiveDecoder
from dbench.registry import register_model


class MaskedDecoder(AdditiveDecoder):
    """Each network's last channel is its mask's logit."""

    def parts(self, codes: Tensor) -> list[Tensor]:
        outputs = super().parts(codes)
        masks = torch.stack([output[:, -1:] for output in outputs]).softmax(0)
        return [mask * output[:, :-1] for mask, output in zip(masks, outputs, strict=True)]


@register_model("masked", version=1)
class Masked(Additive):
    """Autoencoder whose blocks compete for each pixel, so that one object can hide another.

    f(z) = Σ_B m_B(z) ⊙ f_B(z_B), with m = softmax over blocks of a_B(z_B): equation 1 of Lachapelle et al. 2023.
    """

    replayable = True

    def make_decoder(self) -> MaskedDecoder:
        channels = self.context.image_shape[0] + 1
        networks = [self.context.networks.decoder(len(block), channels) for block in self.latent_blocks]
        return MaskedDecoder(self.latent_blocks, networks)
