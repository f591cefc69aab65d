import copy
import random

import pytest
import torch
from torch import nn

from dbench.config.gin_reader import BUILT_IN, read_file
from dbench.datasets.torch_rows import to_unit_range
from dbench.errors import InputError
from dbench.networks.conv import ConvNetworks
from dbench.networks.dense import ConvDenseNetworks
from dbench.networks.observation import cross_entropy
from dbench.registry import NETWORKS
from dbench.settings import declared_settings, resolve_settings

FILES = ["toy", "arrow", "teapots", "shapes3d", "faces", "small", "tiny", "balls", "balls_small"]


def bindings(file):
    """The family's name and its settings."""
    values = {binding.key: binding.value for binding in read_file(BUILT_IN / "networks" / f"{file}.gin")}
    family = values.pop("networks.family")
    return family, {key.removeprefix(f"{family}."): value for key, value in values.items()}


def build(file, shape):
    name, settings = bindings(file)
    family = NETWORKS.get(name).target
    torch.manual_seed(0)
    return family(shape, **resolve_settings(name, family, settings))


def autoencoder(file, shape):
    networks = build(file, shape)
    return nn.Sequential(networks.encoder(4), networks.decoder(4))


def weight_shapes(network):
    return [tuple(weight.shape) for weight in network.parameters() if weight.ndim > 1]


@pytest.mark.parametrize("file", FILES)
def test_a_file_binds_every_setting_of_its_family(file):
    name, settings = bindings(file)
    assert set(settings) == set(declared_settings(NETWORKS.get(name).target))


@pytest.mark.parametrize("file", ["shapes3d", "balls", "balls_small"])
def test_the_defaults_are_those_of_a_file(file):
    name, settings = bindings(file)
    family = NETWORKS.get(name).target
    assert resolve_settings(name, family, settings) == resolve_settings(name, family, {})


def test_the_toy_networks_are_table_16():
    networks = build("toy", (1, 84, 84))
    assert weight_shapes(networks.encoder(3)) == [(8, 1, 10, 10), (16, 8, 10, 10), (64, 256), (3, 64)]
    decoder = networks.decoder(6)
    assert weight_shapes(decoder) == [(64, 6), (256, 64), (16, 8, 10, 10), (8, 1, 10, 10), (1, 1, 3, 3)]
    assert [type(layer).__name__ for layer in networks.encoder(3)] == [
        *["Conv2d", "BatchNorm2d", "LeakyReLU"] * 2,
        *["Flatten", "Linear", "Linear"],
    ]
    assert [type(layer).__name__ for layer in decoder] == [
        *["Linear", "LeakyReLU"] * 2,
        "Unflatten",
        *["ConvTranspose2d", "BatchNorm2d", "LeakyReLU"] * 2,
        "Conv2d",
    ]


@pytest.mark.parametrize(
    ("file", "colours", "hidden", "relus"),
    [("arrow", 3, 256, 0), ("teapots", 3, 128, 8), ("shapes3d", 3, 256, 0), ("faces", 1, 128, 0)],
)
def test_the_64x64_networks_are_tables_17_to_20(file, colours, hidden, relus):
    network = autoencoder(file, (colours, 64, 64))
    kernels = [(32, colours, 4, 4), (32, 32, 4, 4), (64, 32, 4, 4), (64, 64, 4, 4)]
    dense = [(hidden, 1024), (4, hidden), (hidden, 4), (1024, hidden)]
    assert weight_shapes(network) == [*kernels, *dense, *reversed(kernels), (colours, colours, 3, 3)]
    assert sum(isinstance(layer, nn.ReLU) for layer in network.modules()) == relus


def test_the_balls_networks_are_appendix_b1():
    networks = build("balls", (3, 64, 64))
    encoder = networks.encoder(2)
    # ResNet-18 has 11,689,512 parameters with its classifier of 1,000 classes.
    assert sum(weight.numel() for weight in encoder[0].parameters()) == 11_689_512 - 513 * 1000
    assert encoder[0][:-2](torch.rand(2, 3, 64, 64)).shape == (2, 512, 2, 2)
    assert weight_shapes(encoder[1:]) == [*[(512, 512)] * 5, (2, 512)]
    assert weight_shapes(networks.decoder(1)) == [
        *[(512, 1), *[(512, 512)] * 4, (1024, 512)],
        *[(64, 64, 4, 4), (64, 32, 4, 4), (32, 32, 4, 4), (32, 3, 4, 4)],
    ]


@pytest.mark.parametrize("file", ["toy", "shapes3d", "small", "tiny", "balls", "balls_small"])
@pytest.mark.parametrize(
    "shape",
    [(1, 28, 28), (3, 48, 80), pytest.param((5, 128, 128), marks=pytest.mark.slow), (2, 33, 7), (1, 1, 1)],
)
def test_any_image_shape_trains(file, shape):
    networks = build(file, shape)
    encoder, decoder = networks.encoder(3), networks.decoder(3)
    images = torch.rand(2, *shape)
    codes = encoder(images)
    assert codes.shape == (2, 3)
    cross_entropy(decoder(codes), images).backward()
    assert all(weight.grad.isfinite().all() for weight in [*encoder.parameters(), *decoder.parameters()])
    assert networks.decoder(3, channels=4).eval()(codes[:1]).shape == (1, 4, *shape[1:])


def test_conv_dense_joins_a_patch_encoder_to_a_dense_decoder():
    networks = ConvDenseNetworks((3, 64, 64), channels=(5, 6), encoder_hidden=7, decoder_hidden=(8, 9))
    assert weight_shapes(networks.encoder(2)) == [(5, 3, 4, 4), (6, 5, 4, 4), (7, 6 * 4 * 4), (2, 7)]
    assert weight_shapes(networks.decoder(4)) == [(8, 4), (9, 8), (3 * 64 * 64, 9)]


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 48, 80), (2, 33, 7), (1, 1, 1)])
def test_conv_dense_takes_any_image_shape(shape):
    networks = ConvDenseNetworks(shape)
    codes = networks.encoder(3)(torch.rand(2, *shape))
    assert networks.decoder(3)(codes).shape == (2, *shape)
    assert networks.decoder(3, channels=4)(codes).shape == (2, 4, *shape[1:])


def test_any_geometry_sees_every_pixel_and_decodes_to_the_image_shape():
    draw = random.Random(0)
    torch.manual_seed(0)
    for _ in range(40):
        stride, padding = draw.randint(1, 4), draw.randint(0, 2)
        shape = (draw.randint(1, 4), draw.randint(1, 40), draw.randint(1, 40))
        networks = ConvNetworks(
            shape,
            channels=(2,) * draw.randint(1, 3),
            kernel_size=stride + 2 * padding + draw.randint(0, 3),
            stride=stride,
            padding=padding,
            hidden=4,
        )
        images = torch.rand(2, *shape, requires_grad=True)
        codes = networks.encoder(2).eval()(images)
        assert networks.decoder(2)(codes).shape == images.shape
        assert torch.autograd.grad(codes.sum(), images)[0].ne(0).all()


def test_a_kernel_too_small_for_its_stride_is_refused():
    with pytest.raises(InputError, match=r"conv\.kernel_size must be at least .* = 6, not 4"):
        ConvNetworks((3, 64, 64), stride=4)


@pytest.mark.parametrize(
    ("file", "shape"),
    [("toy", (1, 84, 84)), ("shapes3d", (3, 64, 64)), ("small", (3, 64, 64)), ("balls_small", (3, 64, 64))],
)
def test_a_whole_network_has_the_gradients_of_stock_layers_in_float64(file, shape):
    network = autoencoder(file, shape)
    for layer in network.modules():
        if isinstance(layer, nn.LeakyReLU):
            layer.forward = nn.functional.softplus  # rounding may put a value on either side of a kink
    exact = copy.deepcopy(network).double()
    images = to_unit_range(torch.randint(256, (8, *shape[1:], shape[0]), dtype=torch.uint8))
    loss = cross_entropy(network(images), images)
    expected = cross_entropy(exact(images.double()), images.double())
    (loss + expected).backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-6)
    for ours, theirs in zip(network.parameters(), exact.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() <= 1e-4 * max(theirs.grad.norm(), 1)


@pytest.mark.parametrize("file", ["toy", "balls", "balls_small"])
def test_the_meta_device_runs_forward_and_backward(file):
    with torch.device("meta"):
        network, images = autoencoder(file, (1, 40, 40)), torch.rand(2, 1, 40, 40)
    cross_entropy(network(images), images).backward()
    assert all(weight.grad.is_meta for weight in network.parameters())


def test_compilation_traces_stock_layers_into_one_graph():
    network, images = autoencoder("toy", (1, 20, 20)), torch.rand(4, 1, 20, 20)
    operations = []

    def backend(graph, _):
        operations.extend(node.target for node in graph.graph.nodes)
        return graph

    def loss():
        return cross_entropy(network(images), images)

    torch.testing.assert_close(torch.compile(loss, backend=backend, fullgraph=True)(), loss())
    assert torch.conv_transpose2d in operations
