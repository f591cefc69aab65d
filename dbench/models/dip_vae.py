import torch
from torch import Tensor

from dbench.models.contract import Context
from dbench.models.vae import VAE, Posterior
from dbench.registry import register_model
from dbench.settings import NonNegativeFloat


@register_model("dip_vae_i", version=1)
class DIPVAEI(VAE):
    """DIP-VAE-I: a VAE that pulls the covariance of the posterior means to the identity (Kumar et al. 2018).

    Loss = R + KL + λ·Σ_{j≠k} S_jk² + `diagonal_factor`·λ·Σ_j (S_jj − 1)², with S = Cov(μ) over the batch.
    """

    replayable = True

    def __init__(
        self, context: Context, *, weight: NonNegativeFloat = 10.0, diagonal_factor: NonNegativeFloat = 10.0
    ) -> None:
        super().__init__(context)
        self.weight, self.diagonal_factor = weight, diagonal_factor

    def covariance(self, posterior: Posterior) -> Tensor:
        centred = posterior.mean - posterior.mean.mean(0)
        return centred.T @ centred / len(centred)

    def regulariser(self, posterior: Posterior, step: Tensor) -> Tensor:
        covariance = self.covariance(posterior)
        diagonal = covariance.diagonal()
        off_diagonal = (covariance - torch.diag(diagonal)).square().sum()
        return posterior.kl() + self.weight * (
            off_diagonal + self.diagonal_factor * (diagonal - 1).square().sum()
        )


@register_model("dip_vae_ii", version=1)
class DIPVAEII(DIPVAEI):
    """DIP-VAE-II: the same pull on the covariance of the aggregate posterior (Kumar et al. 2018).

    S = Cov(μ) + diag(mean posterior variance).
    """

    replayable = True

    def __init__(
        self, context: Context, *, weight: NonNegativeFloat = 10.0, diagonal_factor: NonNegativeFloat = 1.0
    ) -> None:
        super().__init__(context, weight=weight, diagonal_factor=diagonal_factor)

    def covariance(self, posterior: Posterior) -> Tensor:
        return super().covariance(posterior) + torch.diag(posterior.log_variance.exp().mean(0))
