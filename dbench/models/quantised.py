"""What QLAE and Tripod share."""

import math

import torch
from torch import Tensor

from dbench.models.contract import Context, Model


class QuantisedAutoencoder(Model):
    """A deterministic autoencoder with `latent_multiple` times the protocol's latents."""

    def __init__(self, context: Context, latent_multiple: int) -> None:
        super().__init__(context)
        self.size = latent_multiple * context.latent_size
        self.encoder = context.networks.encoder(self.size)
        self.decoder = context.networks.decoder(self.size)

    def decode(self, codes: Tensor) -> Tensor:
        return self.context.to_images(self.decoder(codes))

    def reconstruction(self, codes: Tensor, images: Tensor, step: Tensor) -> Tensor:
        """R as a mean over pixels, which these methods' weights assume."""
        return self.context.reconstruction(self.decoder(codes), images, step) / math.prod(images.shape[1:])


def straight_through(continuous: Tensor, quantised: Tensor) -> Tensor:
    """Exactly the value of `quantised`, with the gradient of `continuous`."""
    return quantised.detach() + (continuous - continuous.detach())


def clipping(optimizer: torch.optim.Optimizer) -> torch.optim.Optimizer:
    """`optimizer`, clipping each gradient entry to ±1 before it steps."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    optimizer.register_step_pre_hook(lambda *_: torch.nn.utils.clip_grad_value_(parameters, 1.0))
    return optimizer
