import numpy as np
import pytest
import torch
from torch import nn

from dbench.datasets.renderers.ball_images import smooth_balls
from dbench.theory import nonlinearity


def grid(count):
    return np.stack(np.meshgrid(*[np.linspace(0, 5, count)] * 2), axis=-1).reshape(-1, 2)


def unit_volume(columns):
    unit = columns / np.linalg.norm(columns, axis=0)
    return np.linalg.det(unit.T @ unit) ** 0.5


def test_example_2_a_linear_decoder_has_no_volume(normal, caplog):
    matrix = normal(2, 50)
    for decoder in (lambda z: z @ matrix, lambda z: (z @ matrix).astype(np.float32), nn.Linear(2, 50)):
        found = nonlinearity(decoder, normal(20, 2))
        assert not found.volumes.any() and not found.sufficient
    assert "20 of 20 points" in caplog.text


def test_example_3_matches_equation_81(quartic, square, caplog):
    def columns(z):
        return [[1, 2 * z, 3 * z**2, 4 * z**3], [0, 2, 6 * z, 12 * z**2]]

    expected = [unit_volume(np.array(columns(one) + columns(other + 1)).T) for one, other in square]
    found = nonlinearity(quartic, square)
    assert found.volumes == pytest.approx(expected, rel=1e-4)
    assert found.sufficient and not caplog.text


def test_example_9_the_smooth_balls():
    found = nonlinearity(smooth_balls, grid(26))
    assert round(found.smallest_volume, 3) == 0.973
    assert found.sufficient


def test_blocks_add_their_mixed_derivatives(normal):
    torch.manual_seed(0)
    network, codes = nn.Sequential(nn.Linear(3, 40), nn.Tanh()).double(), normal(4, 3)
    expected = []
    for code in torch.tensor(codes):
        first, second = torch.func.jacrev(network)(code), torch.func.jacrev(torch.func.jacrev(network))(code)
        expected.append(
            unit_volume(torch.cat([first, second[:, [0, 2, 0, 1], [0, 2, 2, 1]]], 1).detach().numpy())
        )
    assert nonlinearity(network, codes, [[0, 2], [1]]).volumes == pytest.approx(expected, rel=1e-4)


def test_fewer_outputs_than_columns_cannot_suffice(quartic, square):
    found = nonlinearity(lambda z: quartic(z)[:, :3], square)
    assert not found.volumes.any() and not found.independent.any()


def test_the_error_of_the_differences_is_not_taken_for_independence(normal):
    # The last output has no derivatives at z = 1, yet it has a second difference.
    def decoder(z):
        return np.column_stack([z[:, 0], z[:, 1], (z**2).sum(1), (z[:, 0] - 1) ** 4])

    found = nonlinearity(decoder, [[1.0, 0.5], [2.0, 0.0]])
    assert found.volumes[0] > 0
    assert found.independent.tolist() == [False, True]


def test_a_relu_model_gets_volumes_at_a_large_step_with_a_notice(build, normal, caplog):
    found = nonlinearity(build("additive", latents=2), normal(10, 2), step=0.5)
    assert found.smallest_volume > 0.1
    assert "smoothed over 0.5" in caplog.text
