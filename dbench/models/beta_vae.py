from torch import Tensor

from dbench.models.contract import Context
from dbench.models.vae import VAE, Posterior
from dbench.registry import register_model
from dbench.settings import NonNegativeFloat


@register_model("beta_vae", version=1)
class BetaVAE(VAE):
    """β-VAE: a VAE with a heavier KL term (Higgins et al. 2017).

    Loss = R + β·KL.
    """

    replayable = True

    def __init__(self, context: Context, *, beta: NonNegativeFloat = 4.0) -> None:
        super().__init__(context)
        self.beta = beta

    def regulariser(self, posterior: Posterior, step: Tensor) -> Tensor:
        return self.beta * posterior.kl()
