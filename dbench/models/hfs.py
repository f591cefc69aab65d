import torch
from torch import Tensor

from dbench.errors import InputError
from dbench.models.beta_vae import BetaVAE
from dbench.models.contract import Context
from dbench.models.vae import Posterior
from dbench.registry import register_model
from dbench.settings import NonNegativeFloat, PositiveInt


@register_model("hfs", version=1)
class HFS(BetaVAE):
    """Hausdorff factorised support: asks that the codes fill a box, not that they be independent (Roth et al. 2023).

    Loss = R + β·KL + γ·H, with H summed over `pairs` pairs of latents drawn at each step (all, if there are
    no more). The work grows as the cube of the batch size.
    """

    replayable = True
    latent_pairs: Tensor

    def __init__(
        self,
        context: Context,
        *,
        beta: NonNegativeFloat = 0.0,
        gamma: NonNegativeFloat = 300.0,
        pairs: PositiveInt = 25,
    ) -> None:
        if context.latent_size < 2:
            raise InputError("It compares pairs of latents. Add --bind 'networks.latent_size=2'.")
        super().__init__(context, beta=beta)
        self.gamma, self.pairs = gamma, pairs
        self.register_buffer(
            "latent_pairs", torch.combinations(torch.arange(context.latent_size)), persistent=False
        )

    def regulariser(self, posterior: Posterior, step: Tensor) -> Tensor:
        drawn = torch.rand(len(self.latent_pairs), device=step.device).argsort()[: self.pairs]
        return self.beta * posterior.kl() + self.gamma * hausdorff(posterior.mean, self.latent_pairs[drawn])


def hausdorff(codes: Tensor, pairs: Tensor) -> Tensor:
    """H = Σ_(j,k) max_(a,b) min_c [(z_aj − z_cj)² + (z_bk − z_ck)²], with a, b and c over the batch."""
    columns = codes.T
    first, second = ((one[:, :, None] - one[:, None]).square() for one in columns[pairs.T])
    with torch.no_grad():  # only one (a, b, c) of each pair has a gradient, so find it first
        gaps = torch.stack([(a[:, None] + b[None]).amin(2) for a, b in zip(first, second, strict=True)])
        widest = gaps.flatten(1).argmax(1)
    each = torch.arange(len(pairs), device=codes.device)
    return (first[each, widest // len(codes)] + second[each, widest % len(codes)]).amin(1).sum()
