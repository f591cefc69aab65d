from functools import partial

import torch
from torch import Tensor

from dbench.models.contract import Context
from dbench.models.penalties import directional_variances, random_signs
from dbench.models.vae import VAE, Posterior
from dbench.registry import register_model
from dbench.settings import NonNegativeFloat


@register_model("hessian_vae", version=1)
class HessianVAE(VAE):
    """A VAE with the Hessian penalty, the soft form of an additive decoder (Peebles et al. 2020).

    Loss = R + KL + λ·Σ_layers mean over images and units of 2·Σ_{j≠k} H_jk², on the decoder's hidden activations.
    """

    replayable = True

    def __init__(self, context: Context, *, weight: NonNegativeFloat = 10.0) -> None:
        super().__init__(context)
        self.weight = weight

    def regulariser(self, posterior: Posterior, step: Tensor) -> Tensor:
        activations = partial(self.context.networks.hidden_activations, self.decoder)
        variances = directional_variances(
            activations, posterior.sample, random_signs(posterior.sample, 2)[None]
        )
        return posterior.kl() + self.weight * torch.stack(variances).sum(0).mean()
