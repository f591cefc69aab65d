import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from dbench.models.contract import Context, Losses, Model, TrainingImages
from dbench.registry import register_model

_WALK_STEPS = 10
_CALIBRATION_IMAGES = 15_000


@register_model("lsbd_vae", version=1)
class LSBDVAE(Model):
    """LSBD-VAE without labels: a Diffusion VAE with one circle for each latent (Tonnaer et al. 2022).

    The posterior on a circle is Brownian motion from a point m for a time t, with log t in (−10, −5).
    Loss = R + Σ_circles ½(log(2π/t) − 1). The code is m's angle in turns, measured from the middle of the
    widest gap between training angles, which keeps a factor that is not cyclic in one piece.
    """

    replayable = True
    cuts: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        circles = context.latent_size
        self.encoder = context.networks.encoder(3 * circles)
        self.decoder = context.networks.decoder(2 * circles)
        # At zero, every t starts in the middle of its range whatever the networks' initialisation.
        self.time_gain = nn.Parameter(torch.zeros(circles))
        self.time_bias = nn.Parameter(torch.zeros(circles))
        self.register_buffer("cuts", torch.zeros(circles))

    def posterior(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """m (B x circles x 2) and log t (B x circles)."""
        outputs = self.encoder(images).unflatten(1, (-1, 3))
        log_time = -7.5 + 2.5 * (outputs[..., 2] * self.time_gain + self.time_bias).tanh()
        return normalize(outputs[..., :2], dim=2), log_time

    def raw_codes(self, images: Tensor) -> Tensor:
        return self.posterior(images)[0].flatten(1)

    def encode(self, images: Tensor) -> Tensor:
        return (self._turns(images) - self.cuts) % 1

    def decode(self, codes: Tensor) -> Tensor:
        angles = 2 * math.pi * (codes + self.cuts)
        return self.context.to_images(
            self.decoder(torch.stack([angles.cos(), angles.sin()], dim=2).flatten(1))
        )

    def loss(self, batch: Any, step: Tensor) -> Losses:
        centres, log_time = self.posterior(batch)
        reconstruction = self.context.reconstruction(
            self.decoder(diffuse(centres, log_time).flatten(1)), batch, step
        )
        kl = circle_kl(log_time)
        return Losses(reconstruction + kl, reconstruction=reconstruction, kl=kl)

    def calibrate(self, training_images: TrainingImages) -> None:
        turns = torch.cat([self._turns(batch) for batch in training_images.sample(_CALIBRATION_IMAGES, 256)])
        ordered = turns.sort(0).values
        gaps, after = ordered.diff(dim=0, append=ordered[:1] + 1).max(0)
        self.cuts.copy_(ordered.gather(0, after[None])[0] + gaps / 2)

    def _turns(self, images: Tensor) -> Tensor:
        centres = self.posterior(images)[0]
        return torch.atan2(centres[..., 1], centres[..., 0]) / (2 * math.pi)


def diffuse(points: Tensor, log_time: Tensor) -> Tensor:
    """Brownian motion on the circle, as a short random walk that is projected back after each step."""
    step_size = (log_time.exp() / _WALK_STEPS).sqrt()[..., None]
    for _ in range(_WALK_STEPS):
        points = normalize(points + step_size * torch.randn_like(points), dim=-1)
    return points


def circle_kl(log_time: Tensor) -> Tensor:
    """KL to the uniform prior, summed over circles and averaged over the batch. It holds for small t only."""
    return (0.5 * (math.log(2 * math.pi) - log_time - 1)).sum(-1).mean()
