import math
from typing import Literal

import torch
from torch import Tensor

from dbench.models.contract import Context
from dbench.models.penalties import log_densities, total_correlation
from dbench.models.vae import VAE, Posterior
from dbench.registry import register_model
from dbench.settings import NonNegativeFloat


@register_model("beta_tcvae", version=1)
class BetaTCVAE(VAE):
    """β-TCVAE: a VAE that penalises the codes' total correlation (Chen et al. 2018).

    Loss = R + KL + (β − 1)·TC. TC is estimated within the batch, with equal weights (the gradients of Chen's
    weighted sampling and of disentanglement_lib) or with `stratified` ones.
    """

    replayable = True

    def __init__(
        self,
        context: Context,
        *,
        beta: NonNegativeFloat = 6.0,
        sampling: Literal["weighted", "stratified"] = "weighted",
    ) -> None:
        super().__init__(context)
        self.beta, self.sampling = beta, sampling

    def regulariser(self, posterior: Posterior, step: Tensor) -> Tensor:
        densities = log_densities(posterior.sample, posterior.mean, posterior.log_variance)
        weights = self._stratified_log_weights(densities) if self.sampling == "stratified" else None
        return posterior.kl() + (self.beta - 1) * total_correlation(densities, densities, weights)

    def _stratified_log_weights(self, densities: Tensor) -> Tensor:
        """1/N for an image's own posterior; the other B − 1 share the rest."""
        images, batch = self.context.training_size, len(densities)
        own = torch.eye(batch, dtype=torch.bool, device=densities.device)
        others = densities.new_full((batch, batch), math.log((images - 1) / (images * (batch - 1))))
        return others.masked_fill(own, -math.log(images))
