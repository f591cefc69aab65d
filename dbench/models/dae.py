import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from dbench.errors import InputError
from dbench.models.contract import Context, Losses, Model, TrainingImages
from dbench.networks.pca import singular_values
from dbench.registry import register_model
from dbench.settings import ADDED_LATER, Fraction, PositiveFloat

_PCA_IMAGES = 50_000
_CALIBRATION_BATCHES = 100
_MOMENTUM = 0.99
_FADING_NOISE = 0.25


@register_model("dae", version=1)
class DAE(Model):
    """Disentangling autoencoder with Euler encoding (Cha and Thiyagalingam 2023).

    z = minmax(encoder(x)) · gain · Λ + offset is the code. The decoder reads (cos 2πz, sin 2πz), after
    interpolation noise during training. Loss = R, the protocol's reconstruction loss, averaged over pixels.

    `singular_ratios` pins the paper's S̄ (Table 12); None takes it from a PCA of the training images.
    `euler`, `normalisation` and `interpolation` switch the layers off, for the ablations of Table 11.

    `warm_up` is an aid to short runs that the paper does not have. For that share of the steps, latents
    with Λ < 1 stay closed, and the others get noise whose sd fades from a quarter of their range. A rotated
    square wastes range, so the noise turns it onto the axes before another latent can patch its errors.

    `ease_in` is another, for cyclic factors. For that share of the steps, the latents with Λ < 1 get the
    fading noise. Two free latents would share one circle, as its cosine and sine; this way the first takes it
    whole. Both aids need `normalisation`, which fixes the range, and do nothing without it.
    """

    replayable = True
    scales: Tensor

    def __init__(
        self,
        context: Context,
        *,
        alpha: PositiveFloat = 0.01,
        singular_ratios: tuple[Fraction, ...] | None = None,
        initial_gain: PositiveFloat = 0.01,
        warm_up: Annotated[Fraction, ADDED_LATER] = 0.0,
        ease_in: Annotated[Fraction, ADDED_LATER] = 0.0,
        euler: bool = True,
        normalisation: bool = True,
        interpolation: bool = True,
    ) -> None:
        super().__init__(context)
        size = context.latent_size
        if singular_ratios is not None and len(singular_ratios) != size:
            raise InputError(
                f"dae.singular_ratios holds {len(singular_ratios)} values, but there are {size} latents. "
                "Add --bind 'dae.singular_ratios=None' to take them from a PCA of the images."
            )
        self.alpha, self.singular_ratios = alpha, singular_ratios
        self.warm_up_steps = warm_up * context.training.steps
        self.ease_in_steps = ease_in * context.training.steps
        self.euler, self.interpolation = euler, interpolation
        self.encoder = context.networks.encoder(size)
        self.decoder = context.networks.decoder(2 * size if euler else size)
        self.min_max = MinMax(size, initial_gain) if normalisation else None
        self.register_buffer("scales", torch.ones(size))

    def prepare(self, training_images: TrainingImages) -> None:
        size = self.context.latent_size
        ratios: Sequence[float] = self.singular_ratios or (1.0,) * size
        if self.singular_ratios is None and size > 2:
            values = training_images.cached(
                f"singular-values-{size}",
                lambda: singular_values(lambda: training_images.sample(_PCA_IMAGES, 256), size),
            )
            ratios = (values / max(values[0], 1e-30)).tolist()
        self.scales.copy_(torch.tensor(latent_scales(ratios, self.alpha)))

    def calibrate(self, training_images: TrainingImages) -> None:
        if self.min_max is not None:
            size = self.context.training.batch_size
            batches = training_images.sample(_CALIBRATION_BATCHES * size, size)
            self.min_max.calibrate(self.encoder(batch) for batch in batches)

    def encode(self, images: Tensor) -> Tensor:
        outputs = self.encoder(images)
        return outputs * self.scales if self.min_max is None else self.min_max(outputs, self.scales)

    def raw_codes(self, images: Tensor) -> Tensor | None:
        return euler_encoding(self.encode(images)) if self.euler else None

    def decode(self, codes: Tensor) -> Tensor:
        return self.context.to_images(self._outputs(codes))

    def loss(self, batch: Tensor, step: Tensor) -> Losses:
        codes = self.encode(batch)
        if self.training:
            codes = self._perturbed(codes, step)
        return Losses(
            self.context.reconstruction(self._outputs(codes), batch, step) / math.prod(batch.shape[1:])
        )

    def facts(self) -> dict[str, Any]:
        return {"lambda": [float(f"{scale:.6g}") for scale in self.scales.tolist()]}

    def _perturbed(self, codes: Tensor, step: Tensor) -> Tensor:
        sd = torch.zeros_like(codes)
        if self.warm_up_steps and self.min_max is not None:
            left = (1 - step / self.warm_up_steps).clamp(min=0)
            codes = torch.where((self.scales < 1) & (left > 0), self.min_max.offset, codes)
            sd = sd + _fading_noise(codes, left)
        if self.ease_in_steps and self.min_max is not None:
            left = (1 - step / self.ease_in_steps).clamp(min=0)
            sd = sd + _fading_noise(codes, left) * (self.scales < 1)
        if self.interpolation:
            sd = sd + nearest_different_distance(codes)
        return codes + sd * torch.randn_like(codes)

    def _outputs(self, codes: Tensor) -> Tensor:
        return self.decoder(euler_encoding(codes) if self.euler else codes)


class MinMax(nn.Module):
    """The normalisation layer (section 3.3 b): (h − min) / (max − min) over the batch, times gain · Λ, plus offset."""

    minimum: Tensor
    span: Tensor

    def __init__(self, size: int, initial_gain: float) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.full((size,), initial_gain))
        self.offset = nn.Parameter(torch.full((size,), math.pi))
        self.register_buffer("minimum", torch.zeros(size))
        self.register_buffer("span", torch.ones(size))

    def forward(self, outputs: Tensor, scales: Tensor) -> Tensor:
        minimum, span = self.minimum, self.span
        if self.training:
            minimum = outputs.amin(0)
            span = outputs.amax(0) - minimum
            self.minimum.lerp_(minimum.detach(), 1 - _MOMENTUM)
            self.span.lerp_(span.detach(), 1 - _MOMENTUM)
        unit = (outputs - minimum) / torch.where(span > 0, span, 1.0)
        return unit * (self.gain * scales) + self.offset

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """Replace the running averages, which trail the encoder by about 100 steps, with current ones."""
        outputs = list(batches)
        full = torch.stack([batch for batch in outputs if len(batch) == len(outputs[0])])
        self.minimum.copy_(full.amin(1).mean(0))
        self.span.copy_((full.amax(1) - full.amin(1)).mean(0))


def latent_scales(singular_ratios: Sequence[float], alpha: float) -> list[float]:
    """Λ of Algorithm 1: 1 where a singular value rounds, at one decimal, to the largest, and α elsewhere."""
    if len(singular_ratios) == 2:
        return [1.0, alpha]
    return [1.0 if round(ratio, 1) >= 1 else alpha for ratio in singular_ratios]


def _fading_noise(codes: Tensor, share_left: Tensor) -> Tensor:
    return _FADING_NOISE * share_left * (codes.amax(0) - codes.amin(0)).detach()


def nearest_different_distance(codes: Tensor) -> Tensor:
    """The interpolation layer's sd (section 3.3 c), per image and latent; 0 if the batch has one value."""
    distances = (codes.detach()[:, None] - codes.detach()[None]).abs()
    nearest = distances.masked_fill(distances == 0, math.inf).amin(1)
    return nearest.masked_fill(nearest == math.inf, 0.0)


def euler_encoding(codes: Tensor) -> Tensor:
    """(cos 2πz₁, sin 2πz₁, ..., cos 2πzₙ, sin 2πzₙ), from section 3.2."""
    angles = 2 * math.pi * codes
    return torch.stack([angles.cos(), angles.sin()], dim=2).flatten(1)
