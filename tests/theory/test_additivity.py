import copy

import numpy as np
import pytest
import torch
from torch import nn

from dbench.datasets.renderers.ball_images import smooth_balls
from dbench.errors import InputError
from dbench.theory import additivity

BLOCKS = ((0, 1), (2, 3))


def test_the_papers_examples_are_additive(quartic, square):
    assert additivity(quartic, square).off_block_share < 1e-20
    assert additivity(smooth_balls, 5 * np.abs(square[::5])).off_block_share < 1e-20


def test_a_linear_decoder_is_additive_and_says_why(normal, caplog):
    matrix = normal(3, 7)
    for decoder in (lambda z: z @ matrix + 100, lambda z: z.float() @ torch.tensor(matrix).float()):
        assert additivity(decoder, normal(20, 3)).off_block_share == 0
    assert "linear" in caplog.text


@pytest.mark.parametrize("seed", range(5))
def test_the_share_of_a_quadratic_is_that_of_its_hessian(seed):
    rng = np.random.default_rng(seed)
    halves = rng.normal(size=(5, 4, 4))
    codes = rng.normal(size=(10, 4))
    hessian = (halves + halves.swapaxes(1, 2)) * np.outer(codes.std(0), codes.std(0))
    squares = (hessian**2).sum(0) / (hessian**2).sum()
    found = additivity(lambda z: np.einsum("ni,kij,nj->nk", z, halves, z), codes, [[0, 2], [1, 3]])
    assert found.matrix == pytest.approx(squares)
    assert found.off_block_share == pytest.approx(2 * squares[np.ix_([0, 2], [1, 3])].sum())


def test_a_latents_offset_and_unit_do_not_matter(normal):
    def decoder(z):
        return np.sin(z[:, :1] * z[:, 1:]) + z**2

    codes, unit = normal(30, 2), np.array([1e-5, 1e3])
    moved = additivity(lambda z: decoder((z - 3) / unit), codes * unit + 3)
    assert moved.off_block_share == pytest.approx(additivity(decoder, codes).off_block_share, rel=1e-5)
    assert moved.steps == pytest.approx(0.1 * unit * codes.std(0))


def test_a_relu_network_with_a_zero_exact_hessian_is_found_out(normal):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 8))
    assert not torch.autograd.functional.hessian(lambda z: network(z).sum(), torch.ones(2)).any()
    assert additivity(network, normal(50, 2)).off_block_share > 0.2


def test_the_real_models(build, normal):
    codes = normal(20, 4)
    additive = build("additive", blocks=BLOCKS)
    assert additivity(additive, codes).off_block_share < 1e-20
    assert additivity(additive.decode, torch.tensor(codes)).off_block_share < 1e-20
    assert additivity(additive, codes, [[0, 2], [1, 3]]).off_block_share > 0.1
    assert additivity(build("non_additive"), codes, BLOCKS).off_block_share > 0.1
    masked = additivity(build("masked", blocks=BLOCKS), codes)
    assert masked.off_block_share > max(1e-6, 10 * masked.noise_floor)


def test_the_users_module_is_left_as_it_was(build, normal):
    model = build("additive")
    model.encoder.eval()
    before = copy.deepcopy(model.state_dict())
    additivity(model, normal(5, 4))
    assert model.decoder.training and not model.encoder.training
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_float32_noise_stays_below_the_stated_floor(build, normal):
    model = build("additive").eval()
    found = additivity(lambda z: model.decode(z), normal(20, 4))
    assert 0 < found.off_block_share <= found.noise_floor < 1e-3


def test_rounding_to_pixel_levels_stays_below_the_stated_floor(normal):
    phases = normal(2, 500)

    def decoder(z):
        return np.rint(127 + 60 * np.sin(2 * z[:, :, None] + phases).sum(1)).astype(np.uint8)

    found = additivity(decoder, normal(20, 2), step=0.3)
    assert 0 < found.off_block_share <= found.noise_floor < 0.01


def test_a_module_that_insists_on_float32_works(normal):
    class Stubborn(nn.Linear):
        def forward(self, codes):
            return super().forward(codes.float()).square()

    torch.manual_seed(0)
    decoder, codes = Stubborn(2, 5), normal(20, 2)
    weights = (decoder.weight.detach().numpy() * codes.std(0)) ** 2
    expected = 2 * weights.prod(1).sum() / (weights.sum(1) ** 2).sum()
    assert additivity(decoder, codes).off_block_share == pytest.approx(expected, rel=1e-3)


def test_curvature_lost_in_rounding_is_refused(normal):
    with pytest.raises(InputError, match="Raise `step`"):
        additivity(lambda z: (10 + np.sin(z.prod(1))).astype(np.float32), normal(20, 2), step=1e-4)


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(8), nn.Dropout()])
def test_training_mode_hidden_in_a_closure_is_refused(layer, normal):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(2, 8), layer)
    with pytest.raises(InputError, match=r"\.eval\(\)"):
        additivity(lambda z: network(z), normal(20, 2))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"codes": [1.0, 2.0]}, "N x L"),
        ({"codes": [[1.0, np.nan]]}, "finite"),
        ({"codes": "codes.npy"}, "table"),
        ({"blocks": [[0]]}, "each of the columns"),
        ({"blocks": [[0, 1], [1]]}, "no column twice"),
        ({"step": 0}, "step must"),
        ({"decoder": nn.Linear(3, 3)}, "failed on a batch"),
        ({"decoder": None}, "not callable"),
        ({"decoder": lambda z: z.sum()}, "one row for each"),
        ({"decoder": lambda z: np.where(z > 0, z, np.nan)}, "NaN"),
        ({"decoder": np.ones_like}, "constant"),
    ],
)
def test_bad_input(quartic, square, changes, message):
    with pytest.raises(InputError, match=message):
        additivity(**{"decoder": quartic, "codes": square} | changes)
