"""Models that see labels, and tie one latent to each factor."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from dbench.datasets.few_labels import ALL_LABELS, FEW_LABELS, Factor
from dbench.errors import InputError
from dbench.models.contract import Context, Labelled, Losses, Model
from dbench.models.vae import Posterior
from dbench.registry import register_model
from dbench.settings import NonNegativeFloat, NonNegativeInt, PositiveInt

_TURN = 2 * math.pi


@register_model("s2_vae", version=1)
class S2VAE(Model):
    """S²-VAE: a β-VAE whose first latents are tied to the factors by a few labels (Locatello et al. 2020).

    Loss = R + β·KL + γ·S. S is the error of each factor's head on a batch of labelled images, summed over
    images and factors. `labels` is the number of such images: by default 1,000, or as many as the data can spare.
    At least `spare_latents` latents are free, to take what no factor describes.
    """

    replayable = True
    supervision = FEW_LABELS

    def __init__(
        self,
        context: Context,
        *,
        labels: PositiveInt | None = None,
        beta: NonNegativeFloat = 1.0,
        gamma: NonNegativeFloat = 4.0,
        spare_latents: NonNegativeInt = 2,
    ) -> None:
        super().__init__(context)
        self.beta, self.gamma, self.heads = beta, gamma, Heads(context)
        self.latent_names = tuple(factor.name for factor in context.factors)
        tied = len(context.factors)
        free = max(context.latent_size - tied, spare_latents)
        # The heads' outputs, the free latents' means, and every latent's log-variance.
        self._widths = [self.heads.width, free, tied + free]
        self.encoder = context.networks.encoder(sum(self._widths))
        self.decoder = context.networks.decoder(tied + free)

    def encode(self, images: Tensor) -> Tensor:
        tied, free, _ = self.encoder(images).split(self._widths, dim=1)
        return torch.cat([self.heads.codes(tied), free], dim=1)

    def decode(self, codes: Tensor) -> Tensor:
        count = len(self.latent_names)
        means = torch.cat([self.heads.means_of_codes(codes[:, :count]), codes[:, count:]], dim=1)
        return self.context.to_images(self.decoder(means))

    def posterior(self, images: Tensor) -> Posterior:
        return self._posterior(self.encoder(images))

    def _posterior(self, outputs: Tensor) -> Posterior:
        tied, free, log_variance = outputs.split(self._widths, dim=1)
        return Posterior.drawn(torch.cat([self.heads.means(tied), free], dim=1), log_variance)

    def loss(self, batch: Labelled, step: Tensor) -> Losses:
        outputs, count = self.encoder(torch.cat([batch.images, batch.labelled_images])), len(batch.images)
        posterior = self._posterior(outputs[:count])
        reconstruction = self.context.reconstruction(self.decoder(posterior.sample), batch.images, step)
        kl, error = posterior.kl(), self.heads.error(outputs[count:, : self.heads.width], batch.labels)
        objective = reconstruction + self.beta * kl + self.gamma * error
        return Losses(objective, reconstruction=reconstruction, kl=kl, label_error=error)


@register_model("supervised", version=1)
class Supervised(Model):
    """The encoder alone, trained on all labels: the ceiling for a protocol's networks and budget.

    Loss = S / B, with the heads and the S of `s2_vae`. Latents beyond the factors are constant.
    """

    replayable = True
    supervision = ALL_LABELS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.heads = Heads(context)
        self.latent_names = tuple(factor.name for factor in context.factors)
        self.encoder = context.networks.encoder(self.heads.width)

    def encode(self, images: Tensor) -> Tensor:
        codes = self.heads.codes(self.encoder(images))
        return pad(codes, (0, self.context.latent_size - len(self.latent_names)))

    def loss(self, batch: Labelled, step: Tensor) -> Losses:
        return Losses(self.heads.error(self.encoder(batch.labelled_images), batch.labels) / len(batch.labels))


class Heads:
    """From an encoder's outputs to one latent for each factor, whose code estimates the factor's share."""

    def __init__(self, context: Context) -> None:
        if (count := len(context.factors)) > context.latent_size:
            raise InputError(
                f"It needs a latent for each of the {count} factors, and has {context.latent_size}. "
                f"Add --bind 'networks.latent_size={count}'."
            )
        self._heads = [_HEADS[factor.kind](factor) for factor in context.factors]
        self.width = sum(head.width for head in self._heads)

    def codes(self, outputs: Tensor) -> Tensor:
        return torch.cat([head.code(own) for head, own in self._parts(outputs)], dim=1)

    def means(self, outputs: Tensor) -> Tensor:
        """What a decoder reads, on the scale of a standard normal prior."""
        return torch.cat([head.mean(own) for head, own in self._parts(outputs)], dim=1)

    def means_of_codes(self, codes: Tensor) -> Tensor:
        return torch.cat([head.mean_of(codes[:, k : k + 1]) for k, head in enumerate(self._heads)], dim=1)

    def error(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """S."""
        errors = [head.error(own, labels[:, k : k + 1]) for k, (head, own) in enumerate(self._parts(outputs))]
        return torch.cat(errors, dim=1).sum()

    def _parts(self, outputs: Tensor) -> Sequence[tuple["_Head", Tensor]]:
        return list(zip(self._heads, outputs.split([head.width for head in self._heads], dim=1), strict=True))


class _Head:
    """The paper's, for an ordered factor: the output is the mean, and the logit of the share, under cross-entropy."""

    def __init__(self, factor: Factor) -> None:
        self.width = 1

    def code(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def mean(self, outputs: Tensor) -> Tensor:
        return outputs

    def mean_of(self, code: Tensor) -> Tensor:
        share = code.clamp(1e-6, 1 - 1e-6)
        return (share / (1 - share)).log()

    def error(self, outputs: Tensor, shares: Tensor) -> Tensor:
        return softplus(outputs) - shares * outputs


class _CyclicHead(_Head):
    """A vector v, with the error ½‖v − u‖² from the label's point u on the unit circle. The mean is v's angle.

    One output would have to jump where the circle closes, and pass every other value on its way.
    """

    def __init__(self, factor: Factor) -> None:
        self.width = 2

    def code(self, outputs: Tensor) -> Tensor:
        return self.mean(outputs) / _TURN + 0.5

    def mean(self, outputs: Tensor) -> Tensor:
        return torch.atan2(outputs[:, 1:], outputs[:, :1] + 1e-6)  # a blank image may give exactly 0

    def mean_of(self, code: Tensor) -> Tensor:
        return _TURN * (code - 0.5)

    def error(self, outputs: Tensor, shares: Tensor) -> Tensor:
        angles = self.mean_of(shares)
        return 0.5 * (outputs - torch.cat([angles.cos(), angles.sin()], dim=1)).square()


class _CategoryHead(_Head):
    """A logit for each class, under cross-entropy. The code is the likeliest class; the mean weighs them all.

    One output would put a doubt between the first class and the third down as the second.
    """

    def __init__(self, factor: Factor) -> None:
        self.width = int(factor.span)

    def code(self, outputs: Tensor) -> Tensor:
        return (outputs.argmax(1, keepdim=True).to(outputs.dtype) + 0.5) / self.width

    def mean(self, outputs: Tensor) -> Tensor:
        return (outputs.softmax(1) * self.mean_of(self._shares(outputs))).sum(1, keepdim=True)

    def mean_of(self, code: Tensor) -> Tensor:
        return _TURN * (code - 0.5)

    def error(self, outputs: Tensor, shares: Tensor) -> Tensor:
        return -outputs.log_softmax(1) * ((shares - self._shares(outputs)).abs() < 0.5 / self.width)

    def _shares(self, like: Tensor) -> Tensor:
        return (torch.arange(self.width, dtype=like.dtype, device=like.device) + 0.5) / self.width


_HEADS = {"ordered": _Head, "cyclic": _CyclicHead, "category": _CategoryHead}
