import math

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from dbench.models.contract import Context, Losses, Model
from dbench.registry import register_model
from dbench.settings import AtLeastTwo, NonNegativeFloat, PositiveInt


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


@register_model("qlae", version=1)
class QLAE(QuantisedAutoencoder):
    """Quantised-latent autoencoder: each latent takes one of a few learnt values (Hsu et al. 2023).

    The code q_j is the value nearest to the encoder's output e_j. Loss = R per pixel +
    w·mean (sg(e) − q)² + w·mean (e − sg(q))². Decoupled `weight_decay` on the weight matrices is part of the method.
    """

    replayable = True

    def __init__(
        self,
        context: Context,
        *,
        latent_multiple: PositiveInt = 2,
        levels: AtLeastTwo = 10,
        commitment: NonNegativeFloat = 0.01,
        weight_decay: NonNegativeFloat = 0.1,
    ) -> None:
        super().__init__(context, latent_multiple)
        self.commitment, self.weight_decay = commitment, weight_decay
        self.values = nn.Parameter(torch.linspace(-0.5, 0.5, levels).repeat(self.size, 1))

    def quantise(self, outputs: Tensor) -> Tensor:
        nearest = (outputs.detach()[:, :, None] - self.values.detach()).abs().argmin(2)
        return self.values.gather(1, nearest.T).T

    def encode(self, images: Tensor) -> Tensor:
        return self.quantise(self.encoder(images))

    def loss(self, batch: Tensor, step: Tensor) -> Losses:
        outputs = self.encoder(batch)
        codes = self.quantise(outputs)
        reconstruction = self.reconstruction(straight_through(outputs, codes), batch, step)
        pulls = mse_loss(codes, outputs.detach()) + mse_loss(outputs, codes.detach())
        return Losses(
            reconstruction + self.commitment * pulls, reconstruction=reconstruction, quantisation=pulls
        )

    def optimizers(self) -> list[torch.optim.Optimizer]:
        weights = [*self.encoder.parameters(), *self.decoder.parameters()]
        optimizer = self.context.adam([self.values, *(one for one in weights if one.ndim < 2)])
        matrices = [one for one in weights if one.ndim >= 2]
        optimizer.add_param_group(
            {"params": matrices, "weight_decay": self.weight_decay, "decoupled_weight_decay": True}
        )
        return [clipping(optimizer)]
