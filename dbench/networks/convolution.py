"""Convolutions rearranged into the shapes that CPU kernels are good at.

Those kernels put output channels in the lanes of a vector, and are slowest on transposed convolutions. So
a layer with few channels computes several neighbouring pixels as if they were channels.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dbench.networks.dispatch import refuse_second_derivatives, runs_fast

_LANES = 16  # float32 values in the widest vector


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
            of_weight = _weight_gradient(fine, coarse, weight.shape[-1], stride, padding)
        if ctx.needs_input_grad[2]:
            of_bias = _rows(gradient).sum(0).view(-1, gradient.shape[1]).sum(0)
        return of_images, of_weight, of_bias, None, None, None


def _convolved(images: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
    """`conv2d`, with a run of neighbouring outputs computed by one wider kernel of shifted copies."""
    outputs, _, _, kernel = weight.shape
    width = (images.shape[3] + 2 * padding - kernel) // stride + 1
    run = _run_length(outputs, width)
    if run > 1:
        shifts = [(index * stride, (run - 1 - index) * stride) for index in range(run)]
        weight = torch.cat([functional.pad(weight, shift) for shift in shifts])
    result = functional.conv2d(images, weight, None, (stride, run * stride), padding)
    return _regrouped(result, outputs)


def _weight_gradient(fine: Tensor, coarse: Tensor, kernel: int, stride: int, padding: int) -> Tensor:
    """The gradient of the wider kernel of `_convolved`, summed over its shifted copies."""
    _, outputs, _, width = coarse.shape
    run = _run_length(outputs, width)
    shape = (run * outputs, fine.shape[1], kernel, kernel + (run - 1) * stride)
    wide = nn.grad.conv2d_weight(fine, shape, _regrouped(coarse, shape[0]), (stride, run * stride), padding)
    copies = [copy.narrow(3, index * stride, kernel) for index, copy in enumerate(wide.split(outputs))]
    return functools.reduce(torch.add, copies)


def _transposed(images: Tensor, weight: Tensor, stride: int, padding: int, height: int, width: int) -> Tensor:
    """`conv_transpose2d`, as a stride-1 convolution whose channels are the pixels of stride x stride tiles."""
    inputs, outputs, _, kernel = weight.shape
    if stride == 1 and padding < kernel:
        return _convolved(images, weight.transpose(0, 1).flip(2, 3), 1, kernel - 1 - padding)
    # One tap more where the last rows of a strided convolution's input lay beyond its last window.
    reach = max(height - (images.shape[2] - 1) * stride, width - (images.shape[3] - 1) * stride) + padding
    taps = math.ceil(max(kernel, reach) / stride)
    spare = taps * stride - kernel
    weight = functional.pad(weight, (0, spare, 0, spare)).view(inputs, outputs, taps, stride, taps, stride)
    weight = weight.flip(2, 4).permute(3, 5, 1, 0, 2, 4).reshape(-1, inputs, taps, taps)
    tiles = functional.conv2d(images, weight, None, 1, taps - 1).permute(0, 2, 3, 1)
    count, rows, columns, _ = tiles.shape
    order = _pixel_order(rows, columns, stride, padding, height, width)
    pixels = tiles.reshape(count, -1, outputs).index_select(1, order)
    return pixels.view(count, height, width, outputs).permute(0, 3, 1, 2)


@functools.lru_cache(maxsize=64)
def _pixel_order(rows: int, columns: int, stride: int, padding: int, height: int, width: int) -> Tensor:
    """Where each pixel of the cropped image lies among rows x columns tiles."""
    places = torch.arange(rows * columns * stride**2, device="cpu").view(rows, columns, stride, stride)
    places = places.transpose(1, 2).reshape(rows * stride, columns * stride)
    return places[padding : padding + height, padding : padding + width].flatten()


def _run_length(channels: int, width: int) -> int:
    """The most pixels that fit in one vector and divide a row."""
    return max(run for run in range(1, max(1, _LANES // channels) + 1) if width % run == 0)


def _regrouped(images: Tensor, channels: int) -> Tensor:
    """The same channels-last values, with each row cut into pixels of `channels`."""
    count, _, height, _ = images.shape
    return _rows(images).view(count, height, -1, channels).permute(0, 3, 1, 2)


def _channels_last(images: Tensor) -> Tensor:
    # Unlike `contiguous`, this also sets the strides of a lone channel, from which kernels pick a layout.
    return _regrouped(images, images.shape[1])


def _rows(images: Tensor) -> Tensor:
    """(B H) x (W C); a view if `images` is channels-last."""
    count, _, height, _ = images.shape
    return images.permute(0, 2, 3, 1).contiguous().view(count * height, -1)
