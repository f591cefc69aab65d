from functools import partial

import torch
from torch import Tensor

from dbench.models.contract import Context, Losses
from dbench.models.penalties import directional_variances, log_densities, random_signs, total_correlation
from dbench.models.qlae import QuantisedAutoencoder, clipping, straight_through
from dbench.registry import register_model
from dbench.settings import AtLeastTwo, NonNegativeFloat, PositiveInt


@register_model("tripod", version=1)
class Tripod(QuantisedAutoencoder):
    """Tripod: quantised latents, an independence penalty and a curvature penalty together (Hsu et al. 2024).

    The code is tanh(e), rounded to fixed levels. Loss = R per pixel + λ₁·KLM + λ₂·NHP. NHP is the
    off-diagonal share of the Hessian of the decoder's hidden activations, along each latent's own spread.

    The authors take that share for each image (`per_image`), which needs smooth activations. With ReLUs, some
    image's probes cross no kink and its denominator is zero, so by default both parts are averaged over the batch.
    """

    replayable = True

    def __init__(
        self,
        context: Context,
        *,
        latent_multiple: PositiveInt = 2,
        levels: AtLeastTwo = 12,
        independence_weight: NonNegativeFloat = 1e-4,
        hessian_weight: NonNegativeFloat = 1e-2,
        per_image: bool = False,
    ) -> None:
        super().__init__(context, latent_multiple)
        self.levels, self.per_image = levels, per_image
        self.independence_weight, self.hessian_weight = independence_weight, hessian_weight

    def quantise(self, bounded: Tensor) -> Tensor:
        gaps = self.levels - 1
        return straight_through(bounded, 2 * (gaps * (bounded + 1) / 2).round() / gaps - 1)

    def encode(self, images: Tensor) -> Tensor:
        return self.quantise(self.encoder(images).tanh())

    def loss(self, batch: Tensor, step: Tensor) -> Losses:
        bounded = self.encoder(batch).tanh()
        codes, spread = self.quantise(bounded), bounded.std(0, correction=0) + 1e-6
        reconstruction = self.reconstruction(codes, batch, step)
        dependence, curvature = kernel_multiinformation(codes, spread), self.normalised_hessian(codes, spread)
        objective = reconstruction + self.independence_weight * dependence + self.hessian_weight * curvature
        return Losses(
            objective, reconstruction=reconstruction, multiinformation=dependence, hessian=curvature
        )

    def normalised_hessian(self, codes: Tensor, spread: Tensor) -> Tensor:
        signs = random_signs(codes, 2)
        directions = spread * torch.stack([signs, torch.randn_like(signs)])
        activations = partial(self.context.networks.hidden_activations, self.decoder)
        off_diagonal, whole = torch.stack(directional_variances(activations, codes, directions), dim=1)
        if not self.per_image:
            off_diagonal, whole = off_diagonal.mean(1, keepdim=True), whole.mean(1, keepdim=True)
        return (off_diagonal / (whole + 1e-10)).sum(0).mean()

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [clipping(self.context.adam(self.parameters()))]


def kernel_multiinformation(codes: Tensor, spread: Tensor) -> Tensor:
    """KLM: total correlation under Gaussian kernels: Silverman's width for the joint, `spread` for the rest."""
    count, size = codes.shape
    joint_width = spread * (4 / ((size + 2) * count)) ** (1 / (size + 4))
    return total_correlation(
        log_densities(codes, codes, 2 * joint_width.log()), log_densities(codes, codes, 2 * spread.log())
    )
