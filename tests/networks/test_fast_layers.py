"""The fast layers against PyTorch's own classes, run in float64."""

import copy
import random

import pytest
import torch
from torch import nn
from torch.nn import functional

from dbench.networks.dispatch import stock_layers
from dbench.networks.layers import BatchNorm2d, Conv2d, ConvTranspose2d, Linear

# One case for each fast path: our class, PyTorch's, their arguments, and the shape of an input.
CASES = {
    "grey down": (Conv2d, nn.Conv2d, (1, 8, 10, 4, 1), (1, 36, 36)),
    "colour down": (Conv2d, nn.Conv2d, (3, 32, 4, 2, 1), (3, 8, 12)),
    "wide down": (Conv2d, nn.Conv2d, (16, 16, 4, 2, 1), (16, 4, 6)),
    "grey head": (Conv2d, nn.Conv2d, (1, 1, 3, 1, 1), (1, 9, 12)),
    "colour head": (Conv2d, nn.Conv2d, (3, 3, 3, 1, 1), (3, 8, 12)),
    "grey up": (ConvTranspose2d, nn.ConvTranspose2d, (8, 1, 10, 4, 1), (8, 4, 6)),
    "colour up": (ConvTranspose2d, nn.ConvTranspose2d, (32, 3, 4, 2, 1), (32, 4, 5)),
    "wide up": (ConvTranspose2d, nn.ConvTranspose2d, (16, 16, 4, 2, 1), (16, 2, 3)),
    "grey norm": (BatchNorm2d, nn.BatchNorm2d, (1,), (1, 32, 48)),
    "colour norm": (BatchNorm2d, nn.BatchNorm2d, (3,), (3, 16, 24)),
    "odd norm": (BatchNorm2d, nn.BatchNorm2d, (5,), (5, 3, 7)),
    "dense": (Linear, nn.Linear, (64, 2051), (64,)),
}


@pytest.fixture(params=CASES)
def case(request):
    """Our layer, PyTorch's with the same weights in float64, and a batch."""
    ours, theirs, arguments, shape = CASES[request.param]
    torch.manual_seed(0)
    layer = ours(*arguments)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.normal_()
    return layer, twin(layer, theirs(*arguments)), 2 + torch.randn(5, *shape)


def twin(layer, stock):
    stock.load_state_dict(layer.state_dict())
    return stock.double()


def assert_same(ours, exact):
    assert ours.shape == exact.shape
    assert (ours - exact).abs().max() <= 1e-5 * max(exact.abs().max(), 1)


def outputs_and_gradients(layer, batch):
    batch = batch.detach().requires_grad_()
    output = layer(batch)
    noise = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    # With noise alone, a gradient could be a long sum that cancels, leaving no scale to compare at.
    direction = 1 + noise + output.detach().tanh()
    learnt = [parameter for parameter in layer.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(output, [batch, *learnt], direction)
    return [output, *gradients, *layer.buffers()]


def assert_agree(layer, stock, batch):
    for pair in zip(
        outputs_and_gradients(layer, batch), outputs_and_gradients(stock, batch.double()), strict=True
    ):
        assert_same(*pair)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("size", [1, 5])
def test_outputs_gradients_and_buffers_equal_the_stock_layers(case, training, size):
    layer, stock, batch = case
    assert_agree(layer.train(training), stock.train(training), batch[:size])


def test_any_memory_layout(case):
    layer, stock, batch = case
    assert_agree(layer, stock, batch.movedim(1, -1).contiguous().movedim(-1, 1))
    assert_agree(layer, stock, batch.movedim(0, -1).contiguous().movedim(-1, 0))
    assert_agree(layer, stock, batch[::2])
    assert_agree(layer, stock, batch[:1].expand_as(batch))


@pytest.mark.parametrize("lanes", [8, 16])
@pytest.mark.parametrize("classes", [(Conv2d, nn.Conv2d), (ConvTranspose2d, nn.ConvTranspose2d)])
def test_convolutions_of_random_geometry(classes, lanes, monkeypatch):
    monkeypatch.setattr("dbench.networks.layers._LANES", lanes)
    ours, theirs = classes
    draw = random.Random(0)
    torch.manual_seed(0)
    for _ in range(200):
        kernel, stride, padding = draw.randint(1, 7), draw.randint(1, 4), draw.randint(0, 3)
        arguments = (*draw.choices([1, 2, 3, 5, 8, 17], k=2), kernel, stride, padding)
        bias = draw.random() < 0.5
        layer = ours(*arguments, bias=bias)
        size = [draw.randint(max(kernel, 2 * padding + 1), 16) for _ in range(2)]
        batch = torch.randn(draw.randint(1, 3), arguments[0], *size)
        assert_agree(layer, twin(layer, theirs(*arguments, bias=bias)), batch)


@pytest.mark.parametrize("name", CASES)
def test_one_seed_gives_the_stock_initialisation(name):
    ours, theirs, arguments, _ = CASES[name]
    states = []
    for kind in (ours, theirs):
        torch.manual_seed(3)
        states.append(kind(*arguments).state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:Anomaly Detection")
def test_several_calls_and_two_backward_passes_under_anomaly_detection(case):
    layer, stock, batch = case
    for module, images in ((layer, batch), (stock, batch.double())):
        with torch.autograd.detect_anomaly():
            first = functional.leaky_relu_(module.eval()(images))
            second = functional.leaky_relu_(module.train()(images))
            loss = first.sum() + second.square().sum() + module(images[:3]).pow(3).sum()
            loss.backward(retain_graph=True)
            loss.backward()
    for ours, exact in zip(layer.parameters(), stock.parameters(), strict=True):
        assert_same(ours.grad, exact.grad)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_training_can_follow_a_pass_without_gradients(case, mode):
    layer, stock, batch = case
    with mode():
        assert_same(layer(batch), stock(batch.double()))
    assert_agree(layer, stock, batch)


def test_frozen_weights_still_pass_gradients_on(case):
    layer, stock, batch = case
    assert_agree(layer.requires_grad_(False), stock.requires_grad_(False), batch)


def test_repeats_are_identical(case):
    layer, _, batch = case
    first, second = (outputs_and_gradients(copy.deepcopy(layer), batch) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_stock_layers_gives_pytorchs_result_to_the_bit(case):
    layer, stock, batch = case
    with stock_layers():
        ours = outputs_and_gradients(layer, batch)
    torch.testing.assert_close(ours, outputs_and_gradients(stock.float(), batch), rtol=0, atol=0)


def test_other_types_and_devices_fall_back(case):
    layer, stock, batch = case
    expected = stock(batch.double())
    assert torch.equal(copy.deepcopy(layer).double()(batch.double()), expected)
    assert copy.deepcopy(layer).to("meta")(batch.to("meta")).shape == expected.shape
    assert layer(batch[:0]).shape == expected[:0].shape
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(layer(batch), stock.float()(batch))


def test_a_second_derivative_is_right_or_refused(case):
    layer, stock, batch = case

    def penalty_gradient(module, images):
        images = images.detach().requires_grad_()
        (slope,) = torch.autograd.grad(module(images).pow(3).sum(), images, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), module.weight)[0]

    exact = penalty_gradient(stock, batch.double())
    with stock_layers():
        assert_same(penalty_gradient(layer, batch), exact)
    try:
        assert_same(penalty_gradient(layer, batch), exact)
    except RuntimeError as error:
        assert "stock_layers()" in str(error)


def test_the_fast_paths_return_after_an_error_inside_stock_layers():
    layer, batch = BatchNorm2d(1), torch.randn(2, 1, 4, 4)
    with pytest.raises(KeyError), stock_layers():
        assert layer(batch).grad_fn.name().startswith("NativeBatchNorm")
        raise KeyError
    assert layer(batch).grad_fn.name() == "_BatchNormBackward"


def test_batch_norm_keeps_a_small_variance_beside_a_large_mean():
    torch.manual_seed(0)
    batch = 100 + 0.1 * torch.randn(64, 1, 84, 84)
    assert BatchNorm2d(1)(batch).std().item() == pytest.approx((0.01 / (0.01 + 1e-5)) ** 0.5, abs=1e-4)


def test_batch_norm_refuses_one_value_as_the_stock_layer_does():
    with pytest.raises(ValueError, match="more than 1 value"):
        BatchNorm2d(3)(torch.ones(1, 3, 1, 1))
