import math
from typing import Any

import torch
from torch import Tensor

from dbench.models.contract import Context, Losses, Model, TrainingImages
from dbench.models.dae import euler_encoding
from dbench.registry import register_model
from dbench.settings import NonNegativeFloat, NonNegativeInt, PositiveFloat

_RADIUS = 0.3  # of the circles that the decoder reads
_ANNEALED_SHARE = 0.6
_FLOORED_SHARE = 0.85
_CALIBRATION_IMAGES = 15_000
_GAP_SHARE = 0.002
_LEAST_LIVE_PRECISION = 0.5


@register_model("torus_vae", version=1)
class TorusVAE(Model):
    """A VAE whose latents are circles: our own variation on the DAE and LSBD-VAE.

    The encoder gives a vector v in the plane for each latent, softly capped as v / √(1 + |v|²/cap²). The decoder
    reads the direction of v + ε, with ε standard normal, so r = |v| is the precision of the angle. Its rate
    is K = mean ½ log(1 + r² (2π/e − 2.2 / (1 + r²))), which for large r is the KL to the uniform circle.
    K is concave, so one latent takes a whole cyclic factor where a Gaussian VAE spends two.

    Loss = R / β + Σ_j max(K_j, floor). β falls geometrically from `initial_beta` over the first 60% of the
    steps. The floor keeps spare latents awake, and is dropped for the last 15%.

    The code is v's angle in turns, from the middle of the widest arc that holds 0.2% of the training codes.
    A latent whose median r is under 0.5 is dead, and its code is constant.
    """

    replayable = True
    cuts: Tensor
    live: Tensor

    def __init__(
        self,
        context: Context,
        *,
        beta: PositiveFloat = 2.7,
        initial_beta: PositiveFloat = 8.0,
        floor: NonNegativeFloat = 0.8,
        cap: PositiveFloat = 15.0,
        spare_latents: NonNegativeInt = 2,
    ) -> None:
        super().__init__(context)
        self.beta, self.initial_beta, self.floor, self.cap = beta, initial_beta, floor, cap
        circles = context.latent_size + spare_latents
        self.encoder = context.networks.encoder(2 * circles)
        self.decoder = context.networks.decoder(2 * circles)
        self.register_buffer("cuts", torch.zeros(circles))
        self.register_buffer("live", torch.ones(circles, dtype=torch.bool))

    def vectors(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """v (B x circles x 2) and r² (B x circles x 1)."""
        outputs = self.encoder(images).unflatten(1, (-1, 2))
        squares = outputs.square().sum(2, keepdim=True)
        shrinking = 1 + squares / self.cap**2
        return outputs * shrinking.rsqrt(), squares / shrinking

    def encode(self, images: Tensor) -> Tensor:
        return (_turns(self.vectors(images)[0]) - self.cuts) % 1 * self.live

    def raw_codes(self, images: Tensor) -> Tensor:
        return euler_encoding(self.encode(images))

    def decode(self, codes: Tensor) -> Tensor:
        return self.context.to_images(self.decoder(_RADIUS * euler_encoding(codes + self.cuts)))

    def loss(self, batch: Tensor, step: Tensor) -> Losses:
        vectors, squares = self.vectors(batch)
        noisy = vectors + torch.randn_like(vectors)
        points = noisy * (noisy.square().sum(2, keepdim=True) / _RADIUS**2 + 1e-12).rsqrt()
        reconstruction = self.context.reconstruction(self.decoder(points.flatten(1)), batch, step)
        rates = circle_rate(squares).mean(0)
        progress = step / self.context.training.steps
        beta = self.initial_beta * (self.beta / self.initial_beta) ** (progress / _ANNEALED_SHARE).clamp(
            max=1
        )
        penalty = rates.clamp(min=self.floor * (progress < _FLOORED_SHARE)).sum()
        return Losses(
            reconstruction / beta + penalty, reconstruction=reconstruction, rate=rates.detach().sum()
        )

    def calibrate(self, training_images: TrainingImages) -> None:
        vectors = torch.cat(
            [self.vectors(one)[0] for one in training_images.sample(_CALIBRATION_IMAGES, 256)]
        )
        # The lower median, by sorting: CUDA's median has no deterministic kernel.
        self.live.copy_(vectors.norm(dim=2).sort(0).values[(len(vectors) - 1) // 2] >= _LEAST_LIVE_PRECISION)
        ordered, held = _turns(vectors).sort(0).values, max(1, int(_GAP_SHARE * len(vectors)))
        widths, starts = (torch.cat([ordered[held:], ordered[:held] + 1]) - ordered).max(0)
        self.cuts.copy_(ordered.gather(0, starts[None])[0] + widths / 2)

    def facts(self) -> dict[str, Any]:
        return {"live_latents": int(self.live.sum())}


def circle_rate(squares: Tensor) -> Tensor:
    """The nats that an angle of precision r carries, from r²."""
    return 0.5 * (squares * (2 * math.pi / math.e - 2.2 / (1 + squares))).log1p()


def _turns(vectors: Tensor) -> Tensor:
    return torch.atan2(vectors[..., 1], vectors[..., 0]) / (2 * math.pi)
