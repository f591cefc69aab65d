"""Dense, batch-norm and convolution layers that are fast on a CPU. `dispatch.py` says when their paths apply."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dbench.networks.dispatch import refuse_second_derivatives, runs_fast

_LARGE = 2**17  # weights; below this, the call costs more than it saves
_HAS_KERNEL = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class Linear(nn.Linear):
    """`nn.Linear`, faster on a CPU."""

    def forward(self, features: Tensor) -> Tensor:
        pays = _HAS_KERNEL and self.weight.numel() >= _LARGE
        if pays and runs_fast(features, self.weight) and features.shape[1:] == (self.in_features,):
            return _Linear.apply(features, self.weight, self.bias)
        return super().forward(features)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        features = features.contiguous()
        ctx.save_for_backward(features, weight)
        return _linear(features, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        features, weight = ctx.saved_tensors
        gradient = gradient.contiguous()
        return (
            _linear(gradient, weight.T) if ctx.needs_input_grad[0] else None,
            _linear(gradient.T, features.T) if ctx.needs_input_grad[1] else None,
            gradient.sum(0) if ctx.needs_input_grad[2] else None,
        )


def _linear(features: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(features, weight, bias, "none", [], "")


_FEW = 8  # from this many channels up, the stock kernel is as fast
_ROW = 256  # about how many values to put in a row


class BatchNorm2d(nn.BatchNorm2d):
    """`nn.BatchNorm2d` at its default settings, faster to train on a CPU."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)

    def forward(self, images: Tensor) -> Tensor:
        has_spread = images.ndim == 4 and images.numel() > self.num_features == images.shape[1]
        pays = self.training and self.num_features < _FEW
        if not (pays and self.momentum and runs_fast(images, self.weight) and has_spread):
            return super().forward(images)
        assert self.running_mean is not None and self.running_var is not None
        assert self.num_batches_tracked is not None
        result, mean, variance = _BatchNorm.apply(images, self.weight, self.bias, self.eps)
        count = images.numel() // self.num_features
        # Through `data`, as in the stock kernel: a graph built in eval mode may still hold these buffers.
        self.running_mean.data.lerp_(mean, self.momentum)
        self.running_var.data.lerp_(variance * (count / (count - 1)), self.momentum)
        self.num_batches_tracked.add_(1)
        return result


class _BatchNorm(torch.autograd.Function):
    """y = weight (x - mean) / sd + bias, on rows of many pixels: a channel is several columns."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, ...]:
        rows = _channel_rows(images)
        channels = len(weight)
        means, variances = (
            column.view(-1, channels) for column in torch.batch_norm_update_stats(rows, None, None, 0.0)
        )
        mean = means.mean(0)
        variance = (means - mean).square_().add_(variances).mean(0)
        inverse_sd = (variance + eps).rsqrt_()
        scale = weight * inverse_sd
        # One tensor for all, since each small operation costs as much as thousands of pixels.
        columns = torch.stack([mean, inverse_sd, scale, bias - mean * scale]).repeat(1, len(means))
        ctx.save_for_backward(rows, columns)
        ctx.mark_non_differentiable(mean, variance)
        return _images(torch.addcmul(columns[3], rows, columns[2]), images.shape).detach(), mean, variance

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        rows, (mean, inverse_sd, scale, _shift) = ctx.saved_tensors
        channels = gradient.shape[1]
        incoming = _channel_rows(gradient)
        sums = torch.ops.aten.native_batch_norm_backward(
            incoming, rows, scale, None, None, mean, inverse_sd, True, 0.0, [False, True, True]
        )
        sums = torch.stack(sums[1:]).view(2, -1, channels).sum(1)
        # dx = scale (dy - mean(dy) - x̂ mean(dy x̂)), gathered as a dy + b x + c.
        along, level = sums.repeat(1, len(mean) // channels).mul_(scale).mul_(-channels / rows.numel())
        slope = along * inverse_sd
        result = torch.addcmul(level - slope * mean, rows, slope).addcmul_(incoming, scale)
        return _images(result, gradient.shape), sums[0], sums[1], None


def _channel_rows(images: Tensor) -> Tensor:
    channels = images.shape[1]
    pixels = math.gcd(images.numel() // channels, 1 << (_ROW // channels).bit_length())
    return images.permute(0, 2, 3, 1).contiguous().view(-1, pixels * channels)


def _images(rows: Tensor, shape: torch.Size) -> Tensor:
    count, channels, height, width = shape
    return rows.view(count, height, width, channels).permute(0, 3, 1, 2)


# Convolutions rearranged into the shapes that CPU kernels are good at.
#
# Those kernels put output channels in the lanes of a vector, and are slowest on transposed convolutions. So
# a layer with few channels computes several neighbouring pixels as if they were channels. A layer with enough
# channels only moves to channels-last memory.


_LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8  # float32 values in a vector
_MANY = 16  # from this many channels up, the stock kernels are as fast


class Conv2d(nn.Conv2d):
    """`nn.Conv2d` with a square kernel, faster on a CPU."""

    def __init__(
        self, inputs: int, outputs: int, kernel_size: int, stride: int, padding: int, bias: bool = True
    ) -> None:
        super().__init__(inputs, outputs, kernel_size, stride, padding, bias=bias)

    def forward(self, images: Tensor) -> Tensor:
        if not runs_fast(images, self.weight) or images.ndim != 4:
            return super().forward(images)
        if self.in_channels == self.out_channels == 1:
            return self._across_the_batch(images)
        if self.in_channels >= _MANY:
            return super().forward(images.contiguous(memory_format=torch.channels_last))
        return _Convolution.apply(images, self.weight, self.bias, self.stride[0], self.padding[0], False)

    def _across_the_batch(self, images: Tensor) -> Tensor:
        """Grey images as the channels of one image, under a depthwise convolution."""
        count, _, height, width = images.shape
        return functional.conv2d(
            images.reshape(1, count, height, width),
            self.weight.expand(count, -1, -1, -1),
            None if self.bias is None else self.bias.expand(count),
            self.stride,
            self.padding,
            groups=count,
        ).transpose(0, 1)


class ConvTranspose2d(nn.ConvTranspose2d):
    """`nn.ConvTranspose2d` with a square kernel, faster on a CPU."""

    def __init__(
        self, inputs: int, outputs: int, kernel_size: int, stride: int, padding: int, bias: bool = True
    ) -> None:
        super().__init__(inputs, outputs, kernel_size, stride, padding, bias=bias)

    def forward(self, images: Tensor, output_size: list[int] | None = None) -> Tensor:
        if not runs_fast(images, self.weight) or images.ndim != 4 or output_size is not None:
            return super().forward(images, output_size)
        if self.out_channels >= _MANY:
            return super().forward(images.contiguous(memory_format=torch.channels_last))
        return _Convolution.apply(images, self.weight, self.bias, self.stride[0], self.padding[0], True)


class _Convolution(torch.autograd.Function):
    """A convolution or its transpose. Each is the other's input gradient."""

    @staticmethod
    def forward(
        ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int, up: bool
    ) -> Tensor:
        images = _channels_last(images)
        ctx.save_for_backward(images, weight)
        ctx.geometry = stride, padding, up
        if up:
            size = [(side - 1) * stride + weight.shape[-1] - 2 * padding for side in images.shape[2:]]
            result = _transposed(images, weight, stride, padding, *size)
        else:
            result = _convolved(images, weight, stride, padding)
        if bias is not None:
            _rows(result).add_(bias.repeat(result.shape[3]))
        return result.detach()  # autograd forbids in-place activations on a view made here

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        images, weight = ctx.saved_tensors
        stride, padding, up = ctx.geometry
        gradient = _channels_last(gradient)
        of_images = of_weight = of_bias = None
        if ctx.needs_input_grad[0] and up:
            of_images = _convolved(gradient, weight, stride, padding)
        elif ctx.needs_input_grad[0]:
            of_images = _transposed(gradient, weight, stride, padding, *images.shape[2:])
        if ctx.needs_input_grad[1]:
            fine, coarse = (gradient, images) if up else (images, gradient)
            of_weight = _weight_gradient(fine, coarse, weight, stride, padding)
        if ctx.needs_input_grad[2]:
            of_bias = _rows(gradient).sum(0).view(-1, gradient.shape[1]).sum(0)
        return of_images, of_weight, of_bias, None, None, None


def _convolved(images: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
    """`conv2d`, with a run of neighbouring outputs computed by one wider kernel."""
    outputs, inputs, _, kernel = weight.shape
    run = _run_length(outputs, (images.shape[3] + 2 * padding - kernel) // stride + 1)
    wide = _rearranged(weight, _wide_kernel, stride, run)
    if inputs == 1 and _LANES == 16:  # AVX2's kernels are faster on channels-last
        images, wide = _as_grey(images), _as_grey(wide)
    return _regrouped(functional.conv2d(images, wide, None, (stride, run * stride), padding), outputs)


def _weight_gradient(fine: Tensor, coarse: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
    """The gradient of the wider kernel of `_convolved`, summed over the copies of each weight."""
    run = _run_length(len(weight), coarse.shape[3])
    places = _places(weight.shape, _wide_kernel, stride, run).permute(0, 3, 1, 2)
    coarse = _regrouped(coarse, len(places))
    # The kernel's values play no part in its gradient.
    blank = torch.empty_like(places, dtype=weight.dtype)
    _, wide, _ = torch.ops.aten.convolution_backward(
        coarse, fine, blank, None, (stride, run * stride), (padding, padding), (1, 1), False, (0, 0), 1,
        (False, True, False),
    )  # fmt: skip
    sums = weight.new_zeros(1 + weight.numel()).index_add_(0, _rows(places).view(-1), _rows(wide).view(-1))
    return sums[1:].view(weight.shape)


def _transposed(images: Tensor, weight: Tensor, stride: int, padding: int, height: int, width: int) -> Tensor:
    """`conv_transpose2d`, as a stride-1 convolution whose channels are the pixels of square tiles."""
    count, _, rows, columns = images.shape
    inputs, outputs, _, kernel = weight.shape
    if stride == 1 and padding < kernel:
        return _convolved(images, weight.transpose(0, 1).flip(2, 3), 1, kernel - 1 - padding)
    # The last pixels of a strided convolution's input may lie beyond its last window.
    reach = max(height - (rows - 1) * stride, width - (columns - 1) * stride) + padding
    taps = math.ceil(max(kernel, reach) / stride)
    weight, margin = _rearranged(weight, _tile_kernel, stride, taps), taps - 1
    if inputs < _LANES:
        tiles = functional.conv2d(
            _as_grey(images), _as_grey(weight), None, (1, inputs), (margin, margin * inputs)
        )
    else:
        tiles = functional.conv2d(images, weight, None, 1, margin)
    order = _pixel_order(tiles.shape[1:], tiles.stride()[1:], stride, padding, height, width)
    size = tiles.numel() // count
    pixels = tiles.as_strided((count, size), (size, 1)).index_select(1, order)
    return pixels.view(count, height, width, outputs).permute(0, 3, 1, 2)


def _wide_kernel(weight: Tensor, stride: int, run: int) -> Tensor:
    """`run` copies of the kernel, each one stride further to the right."""
    shifts = [(index * stride, (run - 1 - index) * stride) for index in range(run)]
    return torch.cat([functional.pad(weight, shift) for shift in shifts])


def _tile_kernel(weight: Tensor, stride: int, taps: int) -> Tensor:
    """For each pixel of a stride x stride tile, the taps x taps weights that reach it."""
    inputs, outputs, _, kernel = weight.shape
    spare = taps * stride - kernel
    weight = functional.pad(weight, (0, spare, 0, spare)).view(inputs, outputs, taps, stride, taps, stride)
    return weight.flip(2, 4).permute(3, 5, 1, 0, 2, 4).reshape(-1, inputs, taps, taps)


def _rearranged(weight: Tensor, arrange: Callable[..., Tensor], *arguments: int) -> Tensor:
    """`arrange(weight, *arguments)`, channels-last, in one look-up: pads and flips of small axes are slow."""
    places = _places(weight.shape, arrange, *arguments)
    values = functional.pad(weight.flatten(), (1, 0)).index_select(0, places.view(-1))
    return values.view(places.shape).permute(0, 3, 1, 2)


@functools.lru_cache(maxsize=64)
def _places(shape: torch.Size, arrange: Callable[..., Tensor], *arguments: int) -> Tensor:
    """Which weight `arrange` puts where, counting from 1, so that its padding reads 0."""
    numbers = torch.arange(1, shape.numel() + 1, device="cpu").view(shape)
    return arrange(numbers, *arguments).permute(0, 2, 3, 1).contiguous()


@functools.lru_cache(maxsize=64)
def _pixel_order(
    tiles: torch.Size, layout: tuple[int, ...], stride: int, padding: int, height: int, width: int
) -> Tensor:
    """Where each value of the cropped image lies in the memory of one image's tiles."""
    _, rows, columns = tiles
    places = (
        torch.arange(tiles.numel(), device="cpu").as_strided(tiles, layout).unflatten(0, (stride, stride, -1))
    )
    places = places.permute(3, 0, 4, 1, 2).reshape(rows * stride, columns * stride, -1)
    return places[padding : padding + height, padding : padding + width].flatten()


def _run_length(channels: int, width: int) -> int:
    """The most pixels that fit in one vector and divide a row."""
    return max(run for run in range(1, max(1, _LANES // channels) + 1) if width % run == 0)


def _regrouped(images: Tensor, channels: int) -> Tensor:
    """The same channels-last values, with each row cut into pixels of `channels`."""
    count, _, height, _ = images.shape
    return _rows(images).view(count, height, -1, channels).permute(0, 3, 1, 2)


def _as_grey(images: Tensor) -> Tensor:
    """Each image as one plane, its channels side by side: the fastest kernel for few channels takes those."""
    return _rows(images).view(len(images), 1, images.shape[2], -1)


def _channels_last(images: Tensor) -> Tensor:
    # Unlike `contiguous`, this also sets the strides of a lone channel, from which kernels pick a layout.
    return (
        _regrouped(images, 1)
        if images.shape[1] == 1
        else images.contiguous(memory_format=torch.channels_last)
    )


def _rows(images: Tensor) -> Tensor:
    """(B H) x (W C); a view if `images` is channels-last."""
    count, _, height, _ = images.shape
    return images.permute(0, 2, 3, 1).contiguous().view(count * height, -1)
