import torch
from torch import Tensor

from dbench.models.contract import Context
from dbench.models.penalties import Kernel, mmd
from dbench.models.vae import VAE, Posterior
from dbench.registry import register_model
from dbench.settings import NonNegativeFloat


@register_model("info_vae", version=1)
class InfoVAE(VAE):
    """InfoVAE: a VAE that also matches the aggregate posterior to the prior (Zhao et al. 2019).

    Loss = R + KL + λ·MMD(samples, draws from the prior), the form in Table 3 of Cha and Thiyagalingam.
    """

    replayable = True

    def __init__(
        self, context: Context, *, mmd_weight: NonNegativeFloat = 100.0, kernel: Kernel = "rbf"
    ) -> None:
        super().__init__(context)
        self.mmd_weight, self.kernel = mmd_weight, kernel

    def regulariser(self, posterior: Posterior, step: Tensor) -> Tensor:
        prior = torch.randn_like(posterior.sample)
        return posterior.kl() + self.mmd_weight * mmd(posterior.sample, prior, self.kernel)
