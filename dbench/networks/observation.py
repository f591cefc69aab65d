"""What a model observes in training, pixels or principal components, and the loss on reconstructing it."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dbench.networks.dispatch import refuse_second_derivatives, runs_fast
from dbench.networks.family import Networks

# Coefficients are scaled to this total variance, so that one weight on a penalty suits any dataset.
TOTAL_VARIANCE = 1000.0
# A component with less than this share of the variance is a detail, and its error counts for more.
_DETAIL_SHARE = 0.01
_DETAIL_EXPONENT = 0.3
_DETAIL_RAMP = 0.6
# No scale or weight grows further below this share, where a component is mostly rounding.
_LEAST_SHARE = 1e-6


class Observation(nn.Module):
    """Pixels, reconstructed by a linear output under squared error. The other observations vary on this."""

    def reconstruction(self, outputs: Tensor, batch: Tensor, step: Tensor) -> Tensor:
        return (outputs - batch).square().sum() / len(batch)

    def to_images(self, outputs: Tensor) -> Tensor:
        return self.restore(outputs)

    def observe(self, images: Tensor) -> Tensor:
        """Images as a training batch holds them."""
        return images

    def restore(self, observed: Tensor) -> Tensor:
        """The images that a training batch stands for."""
        return observed

    def restore_difference(self, difference: Tensor) -> Tensor:
        """The linear part of `restore`, for a residual or for one term of a sum."""
        return difference


class BernoulliPixels(Observation):
    """Pixels, reconstructed as logits under cross-entropy."""

    def reconstruction(self, outputs: Tensor, batch: Tensor, step: Tensor) -> Tensor:
        return cross_entropy(outputs, batch)

    def to_images(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()


class Components(Observation):
    """Coefficients on the leading principal components, B x 1 x K.

    With w_k a component's share of the variance, R = Σ_k c_k (x̂_k − x_k)² and c_k = min(1, w_k / 0.01)^−p.
    p grows from 0 to 0.3 over the first 60% of the steps, so details come to count once the rest is learnt.
    The projection is saved with the weights: fitted again on other hardware, it could come out turned.
    """

    mean: Tensor
    axes: Tensor
    unit: Tensor
    input_scales: Tensor
    output_scales: Tensor
    log_weights: Tensor

    def __init__(self, image_shape: tuple[int, int, int], count: int, steps: int) -> None:
        super().__init__()
        self.image_shape, self.count = image_shape, count
        self._ramp_steps = _DETAIL_RAMP * steps
        self.register_buffer("mean", torch.zeros(math.prod(image_shape)))
        self.register_buffer("axes", torch.zeros(count, math.prod(image_shape)))
        self.register_buffer("unit", torch.ones(()))
        for name in ("input_scales", "output_scales", "log_weights"):
            self.register_buffer(name, torch.ones(count))

    def adopt(self, mean: Tensor, axes: Tensor, unit: Tensor, variances: Tensor) -> None:
        """Take a fitted projection. `variances` are those of the coefficients, (image − mean) · axes / unit."""
        shares = (variances / TOTAL_VARIANCE).clamp(min=_LEAST_SHARE)
        # Half-way to whitening: small components are visible to the networks, and large ones still lead.
        inputs, outputs = shares**-0.3, shares**0.35
        self.mean.copy_(mean)
        self.axes.copy_(axes)
        self.unit.copy_(unit)
        self.input_scales.copy_(inputs / (inputs.square() * shares * TOTAL_VARIANCE).mean().sqrt())
        self.output_scales.copy_(outputs * (TOTAL_VARIANCE / outputs.square().sum()).sqrt())
        self.log_weights.copy_(-_DETAIL_EXPONENT * (shares / _DETAIL_SHARE).clamp(max=1).log())

    def reconstruction(self, outputs: Tensor, batch: Tensor, step: Tensor) -> Tensor:
        weights = (self.log_weights * (step / self._ramp_steps).clamp(max=1)).exp()
        return ((outputs - batch).square() * (weights / len(batch))).sum()

    def observe(self, images: Tensor) -> Tensor:
        return ((_flat(images) - self.mean) @ self.axes.T / self.unit)[:, None]

    def restore(self, observed: Tensor) -> Tensor:
        return self.restore_difference(observed) + self._as_images(self.mean[None])

    def restore_difference(self, difference: Tensor) -> Tensor:
        return self._as_images(difference[:, 0] * self.unit @ self.axes)

    def _as_images(self, flat: Tensor) -> Tensor:
        channels, height, width = self.image_shape
        return flat.unflatten(1, (height, width, channels)).permute(0, 3, 1, 2)


def _flat(images: Tensor) -> Tensor:
    """In the order in which datasets store pixels, which needs no copy."""
    return images.permute(0, 2, 3, 1).flatten(1)


class ComponentNetworks(Networks):
    """A family that was made for 1 x 1 x K pictures, put to work on coefficients. Its encoders take images too."""

    def __init__(self, networks: Networks, components: Components) -> None:
        super().__init__(components.image_shape)
        self._networks, self._link = networks, _Link(components)

    def encoder(self, outputs: int) -> nn.Module:
        return _Encoder(self._networks.encoder(outputs), self._link)

    def decoder(self, inputs: int, channels: int | None = None) -> nn.Module:
        # The image's channels are one row of coefficients. Each further one, such as a mask, is another.
        rows = 1 + max(0, (channels or 0) - self.image_shape[0])
        return _Decoder(self._networks.decoder(inputs, rows), self._link)

    def hidden_activations(self, decoder: nn.Module, codes: Tensor) -> list[Tensor]:
        return self._networks.hidden_activations(decoder.get_submodule("network"), codes)


class _Link:
    """A network's way to its model's projection, which is thus stored once and follows the model's device."""

    def __init__(self, components: Components) -> None:
        self.components = components

    def __deepcopy__(self, copies: dict[int, Any]) -> "_Link":
        """A copied model has its own projection. A copied network, such as a running average, shares one."""
        return _Link(copies.get(id(self.components), self.components))


class _Linked(nn.Module):
    def __init__(self, network: nn.Module, link: _Link) -> None:
        super().__init__()
        self.network, self._link = network, link


class _Encoder(_Linked):
    def forward(self, inputs: Tensor) -> Tensor:
        components = self._link.components
        coefficients = components.observe(inputs) if inputs.ndim == 4 else inputs
        return self.network((coefficients * components.input_scales)[:, None])


class _Decoder(_Linked):
    def forward(self, codes: Tensor) -> Tensor:
        return self.network(codes).flatten(2) * self._link.components.output_scales


_FACTORS = 32  # a product of this many numbers in [1/2, 1] is far from underflow


def cross_entropy(logits: Tensor, images: Tensor) -> Tensor:
    """Bernoulli cross-entropy, softplus(l) - l x: summed over pixels and channels, mean over the batch."""
    if runs_fast(logits, images) and logits.shape == images.shape and not images.requires_grad:
        return _CrossEntropy.apply(logits, images)
    return functional.binary_cross_entropy_with_logits(logits, images, reduction="sum") / len(images)


class _CrossEntropy(torch.autograd.Function):
    """softplus(l) = max(l, 0) - log max(p, 1 - p) with p = sigmoid(l), which the gradient p - x needs anyway.

    Logarithms are the costly part, so there is one for each product of many pixels.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, images: Tensor) -> Tensor:
        chances = logits.sigmoid()
        scratch = 1 - chances
        torch.maximum(scratch, chances, out=scratch)
        in_memory_order = scratch.as_strided((scratch.numel(),), (1,))
        logarithms = in_memory_order.view(math.gcd(scratch.numel(), _FACTORS), -1).prod(0).log_().sum()
        linear = torch.clamp(logits, min=0, out=scratch).addcmul_(logits, images, value=-1).sum()
        ctx.save_for_backward(chances.sub_(images))
        return (linear - logarithms) / len(images)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        refuse_second_derivatives()
        (errors,) = ctx.saved_tensors
        return errors * (gradient / len(errors)), None
