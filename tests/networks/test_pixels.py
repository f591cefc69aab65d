import math

import pytest
import torch
from torch.nn import functional

from dbench.datasets.torch_rows import to_unit_range
from dbench.networks.dispatch import stock_layers
from dbench.networks.observation import cross_entropy


def test_every_byte_lands_on_its_fraction_of_255_with_channels_first():
    images = (torch.arange(2 * 8 * 6 * 3) % 256).to(torch.uint8).view(2, 8, 6, 3)
    result = to_unit_range(images)
    assert result.dtype is torch.float32
    assert torch.equal(result, (images.double() / 255).float().permute(0, 3, 1, 2))


def test_undecided_logits_cost_log_two_a_pixel():
    images = torch.rand(4, 3, 5, 7)
    assert cross_entropy(torch.zeros_like(images), images).item() == pytest.approx(3 * 5 * 7 * math.log(2))


@pytest.mark.parametrize("shape", [(64, 1, 84, 84), (3, 3, 5, 7), (1, 1, 1, 1)])
@pytest.mark.parametrize("spread", [0.1, 5, 1000])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_value_and_gradient_equal_the_stock_loss(shape, spread, layout):
    torch.manual_seed(0)
    images = torch.rand(shape)
    count, channels, height, width = shape
    wider = spread * torch.randn(count, channels + 1, height, width).contiguous(memory_format=layout)
    logits = wider[:, 1:].requires_grad_()
    exact = logits.detach().double().requires_grad_()
    expected = functional.binary_cross_entropy_with_logits(exact, images.double(), reduction="sum") / count
    loss = cross_entropy(logits, images)
    (3 * loss).backward(retain_graph=True)
    loss.backward()
    (4 * expected).backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-6)
    torch.testing.assert_close(logits.grad, exact.grad.float(), rtol=0, atol=1e-6 / count)


def test_a_nearly_perfect_reconstruction_keeps_its_small_loss():
    torch.manual_seed(0)
    images = (torch.rand(64, 1, 84, 84) < 0.1).float()
    logits = (2 * images - 1) * (9 + torch.randn_like(images))
    expected = functional.softplus(-logits.double().abs()).sum() / 64
    assert cross_entropy(logits, images).item() == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_divergence_shows_in_the_loss(value):
    logits = torch.zeros(2, 1, 8, 8)
    logits[1, 0, 3, 3] = value
    assert not cross_entropy(logits, torch.full_like(logits, 0.5)).isfinite()


def test_a_target_that_is_learnt_gets_its_gradient():
    logits, images = torch.randn(2, 1, 4, 4), torch.rand(2, 1, 4, 4, requires_grad=True)
    cross_entropy(logits, images).backward()
    torch.testing.assert_close(images.grad, -logits / 2)


def test_shapes_must_match():
    with pytest.raises(ValueError, match="size"):
        cross_entropy(torch.zeros(2, 1, 4, 4), torch.zeros(2, 3, 4, 4))


def test_second_derivatives_need_stock_layers():
    def curvature():
        return torch.autograd.functional.hessian(
            lambda logit: cross_entropy(logit, torch.ones(1, 1)), torch.zeros(1, 1)
        )

    with pytest.raises(RuntimeError, match="stock_layers"):
        curvature()
    with stock_layers():
        assert curvature().item() == 0.25
