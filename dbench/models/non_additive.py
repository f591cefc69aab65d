import torch
from torch import Tensor, nn

from dbench.models.contract import Context, Losses, Model
from dbench.networks.dispatch import runs_fast
from dbench.registry import register_model
from dbench.settings import Fraction, NonNegativeFloat, PositiveFloat

_AID_SHARE = 0.5
_LAST_NOISE_SHARE = 0.025


@register_model("non_additive", version=1)
class NonAdditive(Model):
    """Autoencoder with one decoder for all latents: the baseline of Lachapelle et al. 2023.

    The encoder ends in batch norm. The image is `background` + f(z) / `pixel_scale`, and the loss is the
    mean squared error on pixels that run from 0 to `pixel_scale` (the paper's weight decay assumes 255).

    Two aids, not in the paper, keep short runs from tearing the latent space. Each fades linearly over the
    first half of training: a Gaussian `blur` of the residual (sd in pixels), and `code_noise` (sd).
    """

    replayable = True

    def __init__(
        self,
        context: Context,
        *,
        pixel_scale: PositiveFloat = 1.0,
        background: Fraction = 0.0,
        blur: NonNegativeFloat = 0.0,
        code_noise: NonNegativeFloat = 0.0,
    ) -> None:
        super().__init__(context)
        self.pixel_scale, self.background = pixel_scale, background
        self.blur, self.code_noise = blur, code_noise
        size = context.latent_size
        self.encoder = nn.Sequential(context.networks.encoder(size), nn.BatchNorm1d(size))
        self.decoder = self.make_decoder()

    def make_decoder(self) -> nn.Module:
        return self.context.networks.decoder(self.context.latent_size)

    def encode(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def decode(self, codes: Tensor) -> Tensor:
        """Not clipped to [0, 1]: clipping would undo an additive decoder's additivity."""
        return self.context.observation.restore(self.background + self.decoder(codes) / self.pixel_scale)

    def loss(self, batch: Tensor, step: Tensor) -> Losses:
        aid = (1 - step / (_AID_SHARE * self.context.training.steps)).clamp(min=0)
        codes = self.encode(batch)
        if self.code_noise and self.training:
            codes = codes + self.code_noise * aid.clamp(min=_LAST_NOISE_SHARE) * torch.randn_like(codes)
        residual = self.decoder(codes) - (batch - self.background).mul_(self.pixel_scale)
        sd = self.blur * aid
        # On a CPU, looking at the step costs nothing, and saves the blur once it has faded.
        if not self.blur or (runs_fast(sd) and sd == 0):
            return Losses(residual.square().mean())
        return Losses(blurred_mean_square(self.context.observation.restore_difference(residual), sd))


def blurred_mean_square(images: Tensor, sd: Tensor) -> Tensor:
    """The mean square of G x, where G replaces each pixel by the Gaussian-weighted mean of its image.

    That is ⟨x, GᵀG x⟩ / n, with gradient 2 GᵀG x / n, so one pass of GᵀG gives both.
    """

    def gram(size: int) -> Tensor:
        positions = torch.arange(size, device=images.device, dtype=images.dtype)
        exponents = -0.5 * ((positions[:, None] - positions) / sd.clamp(min=0.01)).square()
        # Dropping weights below 1e-9 keeps denormal numbers, which are slow, out of the products.
        weights = exponents.masked_fill(exponents < -20, -torch.inf).softmax(1)
        return weights.T @ weights

    images = images.contiguous()
    height, width = images.shape[2:]
    smoothed = gram(height).expand(*images.shape[:2], -1, -1) @ (images.detach() @ gram(width))
    value = (images * smoothed).mean()
    return 2 * value - value.detach()
