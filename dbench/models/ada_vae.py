import math

import torch
from torch import Tensor

from dbench.datasets.groupings import ChangedPairs
from dbench.models.beta_vae import BetaVAE
from dbench.models.contract import Context, Groups, Losses
from dbench.models.vae import Posterior
from dbench.registry import register_model
from dbench.settings import NonNegativeFloat, PositiveInt


@register_model("ada_gvae", version=1)
class AdaGVAE(BetaVAE):
    """Ada-GVAE: a β-VAE on pairs, which averages the latents that a pair seems to share (Locatello et al. 2020).

    A pair differs in `changed_factors` factors (None: 1 to K − 1), and the model is told neither which nor
    how many. Latent j is shared if δ_j = KL(q¹_j ‖ q²_j) is below ½(min δ + max δ). There both posteriors
    take the mean of the means and of the variances. The loss is the β-VAE's, averaged over both images.
    """

    replayable = True
    supervision = "weakly_supervised"

    def __init__(
        self, context: Context, *, beta: NonNegativeFloat = 6.0, changed_factors: PositiveInt | None = 1
    ) -> None:
        super().__init__(context, beta=beta)
        self.grouping = ChangedPairs(changed_factors)

    def merge(self, mean: Tensor, log_variance: Tensor) -> tuple[Tensor, Tensor]:
        """Pairs x 2 x L to pairs x 1 x L."""
        return mean.mean(1, keepdim=True), log_variance.logsumexp(1, keepdim=True) - math.log(2)

    def adapt(self, mean: Tensor, log_variance: Tensor) -> tuple[Tensor, Tensor]:
        """Pairs x 2 x L, with the shared latents merged."""
        deltas = pair_divergences(mean.detach(), log_variance.detach())
        shared = (deltas < (deltas.amin(1, keepdim=True) + deltas.amax(1, keepdim=True)) / 2)[:, None]
        merged_mean, merged_log_variance = self.merge(mean, log_variance)
        return torch.where(shared, merged_mean, mean), torch.where(shared, merged_log_variance, log_variance)

    def loss(self, batch: Groups, step: Tensor) -> Losses:
        images = batch.images.flatten(0, 1)
        mean, log_variance = self.adapt(*self.encoder(images).unflatten(0, (-1, 2)).chunk(2, dim=2))
        return self.loss_given(Posterior.drawn(mean.flatten(0, 1), log_variance.flatten(0, 1)), images, step)


@register_model("ada_mlvae", version=1)
class AdaMLVAE(AdaGVAE):
    """Ada-ML-VAE: as Ada-GVAE, with shared latents weighted by their precision (Locatello et al. 2020).

    The merged variance is 2v¹v² / (v¹ + v²), twice that of the plain product, as in disentanglement_lib.
    """

    replayable = True

    def merge(self, mean: Tensor, log_variance: Tensor) -> tuple[Tensor, Tensor]:
        weighted = (mean * (-log_variance).softmax(1)).sum(1, keepdim=True)
        return weighted, math.log(2) - (-log_variance).logsumexp(1, keepdim=True)


def pair_divergences(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL(first ‖ second) for each pair and latent."""
    log_ratio = log_variance[:, 0] - log_variance[:, 1]
    distance = (mean[:, 0] - mean[:, 1]).square() * (-log_variance[:, 1]).exp()
    return 0.5 * (log_ratio.exp() + distance - log_ratio - 1)
