from typing import Any, NamedTuple

import torch
from torch import Tensor

from dbench.models.contract import Context, Losses, Model
from dbench.registry import register_model


class Posterior(NamedTuple):
    """A diagonal Gaussian for each image, with one draw from it. All are B x L."""

    mean: Tensor
    log_variance: Tensor
    sample: Tensor

    @classmethod
    def drawn(cls, mean: Tensor, log_variance: Tensor) -> "Posterior":
        return cls(mean, log_variance, mean + (0.5 * log_variance).exp() * torch.randn_like(mean))

    def kl(self) -> Tensor:
        """KL to the standard normal: ½ Σ_j (μ_j² + v_j − log v_j − 1), averaged over the batch."""
        return 0.5 * (self.mean.square() + self.log_variance.exp() - self.log_variance - 1).sum(1).mean()


@register_model("vae", version=1)
class VAE(Model):
    """Variational autoencoder (Kingma and Welling 2014).

    Loss = R + KL, with R the protocol's reconstruction loss. The code is the posterior mean.
    A variant overrides `regulariser`.
    """

    replayable = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.encoder = context.networks.encoder(2 * context.latent_size)
        self.decoder = context.networks.decoder(context.latent_size)

    def encode(self, images: Tensor) -> Tensor:
        return self.encoder(images)[:, : self.context.latent_size]

    def decode(self, codes: Tensor) -> Tensor:
        return self.context.to_images(self.decoder(codes))

    def posterior(self, images: Tensor) -> Posterior:
        return Posterior.drawn(*self.encoder(images).chunk(2, dim=1))

    def regulariser(self, posterior: Posterior, step: Tensor) -> Tensor:
        return posterior.kl()

    def loss(self, batch: Any, step: Tensor) -> Losses:
        return self.loss_given(self.posterior(batch), batch, step)

    def loss_given(self, posterior: Posterior, batch: Tensor, step: Tensor) -> Losses:
        reconstruction = self.context.reconstruction(self.decoder(posterior.sample), batch, step)
        regulariser = self.regulariser(posterior, step)
        return Losses(reconstruction + regulariser, reconstruction=reconstruction, kl=posterior.kl())
