import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from dbench.models.contract import Context, Losses
from dbench.models.vae import VAE
from dbench.networks.layers import Linear
from dbench.registry import register_model
from dbench.settings import NonNegativeFloat, PositiveFloat, PositiveInt


@register_model("factor_vae", version=1)
class FactorVAE(VAE):
    """FactorVAE: a VAE whose total correlation is estimated by a discriminator (Kim and Mnih 2018).

    Loss = R + KL + γ·mean(D(z)₀ − D(z)₁). D has its own Adam, and learns to tell the batch's codes (class 0)
    from the same codes with each column shuffled (class 1).
    """

    replayable = True

    def __init__(
        self,
        context: Context,
        *,
        gamma: NonNegativeFloat = 10.0,
        discriminator_width: PositiveInt = 1000,
        discriminator_depth: PositiveInt = 6,
        discriminator_learning_rate: PositiveFloat = 1e-4,
    ) -> None:
        super().__init__(context)
        self.gamma, self.discriminator_learning_rate = gamma, discriminator_learning_rate
        self.discriminator = nn.Sequential()
        for inputs in (context.latent_size, *[discriminator_width] * (discriminator_depth - 1)):
            self.discriminator.extend([Linear(inputs, discriminator_width), nn.LeakyReLU(0.2)])
        self.discriminator.append(nn.Linear(discriminator_width, 2))

    def optimizers(self) -> list[torch.optim.Optimizer]:
        rate = self.discriminator_learning_rate
        return [
            self.context.adam([*self.encoder.parameters(), *self.decoder.parameters()]),
            self.context.adam(self.discriminator.parameters(), lr=rate, betas=(0.5, 0.9), weight_decay=0.0),
        ]

    def loss(self, batch: Tensor, step: Tensor) -> Losses:
        posterior = self.posterior(batch)
        vae = self.loss_given(posterior, batch, step)
        # One pass serves both objectives, since each reaches only its own optimiser's parameters.
        real = self._log_ratio(posterior.sample)
        shuffled = self._log_ratio(shuffle_columns(posterior.sample.detach()))
        telling_apart = 0.5 * (softplus(-real).mean() + softplus(shuffled).mean())
        objective = vae.objectives[0] + self.gamma * real.mean()
        return Losses(objective, telling_apart, **vae.logged, total_correlation=real.mean())

    def _log_ratio(self, codes: Tensor) -> Tensor:
        logits = self.discriminator(codes)
        return logits[:, 0] - logits[:, 1]


def shuffle_columns(codes: Tensor) -> Tensor:
    """Each column permuted across the batch, independently of the others."""
    return codes.gather(0, torch.rand_like(codes).argsort(0))
