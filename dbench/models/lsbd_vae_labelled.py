import torch
from torch import Tensor
from torch.nn.functional import normalize

from dbench.datasets.groupings import LabelledPairs, Paths
from dbench.models.contract import Context, Groups, Losses
from dbench.models.lsbd_vae import LSBDVAE, circle_kl, diffuse
from dbench.registry import register_model
from dbench.settings import AtLeastTwo, Fraction, NonNegativeFloat, PositiveInt


class _LabelledLSBDVAE(LSBDVAE):
    """Loss = R + KL + λ·L, decoding the `aligned` codes y; L = mean over groups of Σ ‖z − y‖²."""

    supervision = "weakly_supervised"

    def __init__(self, context: Context, weight: float) -> None:
        super().__init__(context)
        self.weight = weight

    def loss(self, batch: Groups | Tensor, step: Tensor) -> Losses:
        if isinstance(batch, Tensor):
            unlabelled = super().loss(batch, step)
            return Losses(*unlabelled.objectives, **unlabelled.logged, dispersion=batch.new_zeros(()))
        assert batch.offsets is not None
        images = batch.images.flatten(0, 1)
        centres, log_time = self.posterior(images)
        points = diffuse(centres, log_time).unflatten(0, batch.offsets.shape[:2])
        targets = aligned(points, batch.offsets)
        reconstruction = self.context.reconstruction(
            self.decoder(targets.flatten(0, 1).flatten(1)), images, step
        )
        kl, dispersion = circle_kl(log_time), (points - targets).square().sum((1, 2, 3)).mean()
        objective = reconstruction + kl + self.weight * dispersion
        return Losses(objective, reconstruction=reconstruction, kl=kl, dispersion=dispersion)


@register_model("lsbd_vae_pairs", version=1)
class LSBDVAEPairs(_LabelledLSBDVAE):
    """LSBD-VAE from disjoint pairs whose offset in every factor is known (Tonnaer et al. 2022).

    The pairs cover `labelled_share` of the images. `weight` is λ.
    """

    replayable = True

    def __init__(
        self, context: Context, *, weight: NonNegativeFloat = 100.0, labelled_share: Fraction = 1.0
    ) -> None:
        super().__init__(context, weight)
        self.grouping = LabelledPairs(labelled_share)


@register_model("lsbd_vae_paths", version=1)
class LSBDVAEPaths(_LabelledLSBDVAE):
    """LSBD-VAE from random walks in which every move is known (Tonnaer et al. 2022).

    There are `paths` walks of `path_length` images. A move shifts one factor by ±`stride` values. `weight` is λ.
    """

    replayable = True

    def __init__(
        self,
        context: Context,
        *,
        weight: NonNegativeFloat = 100.0,
        paths: PositiveInt = 50,
        path_length: AtLeastTwo = 100,
        stride: PositiveInt = 3,
    ) -> None:
        super().__init__(context, weight)
        self.grouping = Paths(paths, path_length, stride)


def aligned(points: Tensor, offsets: Tensor) -> Tensor:
    """y_n = Rot(θ_n)·normalise(Σ_m Rot(−θ_m) z_m), circle by circle: the nearest codes that obey the offsets.

    `points` is groups x members x circles x 2.
    """
    return _rotate(normalize(_rotate(points, -offsets).sum(1, keepdim=True), dim=3), offsets)


def _rotate(points: Tensor, angles: Tensor) -> Tensor:
    (x, y), cos, sin = points.unbind(3), angles.cos(), angles.sin()
    return torch.stack([cos * x - sin * y, sin * x + cos * y], dim=3)
