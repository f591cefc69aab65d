import numpy as np
import pytest
import torch

from dbench.config.spec import Training
from dbench.datasets.renderers.ball_images import smooth_balls
from dbench.errors import InputError
from dbench.models.contract import Context, Model
from dbench.theory import local_disentanglement

CORNERS = np.array([[-1.0, -1], [-1, 1], [1, -1], [1, 1]])


def same(values):
    return values


@pytest.mark.parametrize("degrees", [0, 10, 30, 45, 80])
def test_example_2_a_rotation_reconstructs_but_entangles(normal, degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    mixing, rotation = normal(2, 9), np.array([[cos, -sin], [sin, cos]])
    learnt = {
        "encoder": lambda x: x @ np.linalg.pinv(mixing) @ rotation.T,
        "decoder": lambda z: z @ rotation @ mixing,
        "codes": CORNERS @ rotation.T,
    }
    for names in (["encoder"], ["encoder", "decoder"], ["decoder", "codes"]):
        found = local_disentanglement(lambda z: z @ mixing, CORNERS, **{name: learnt[name] for name in names})
        assert found.off_block_share == pytest.approx(min(cos, sin) ** 2, abs=1e-9)
        assert found.volumes == pytest.approx(1)


def test_example_3_with_latents_swapped_and_warped(quartic, square):
    found = local_disentanglement(
        quartic, square, decoder=lambda z: quartic(np.log(z[:, ::-1])), codes=np.exp(square)[:, ::-1]
    )
    assert found.off_block_share < 1e-6
    assert found.agreement == 1 and found.permutations[0].tolist() == [1, 0]


def test_mixing_within_a_block_is_allowed_and_blocks_pair_by_size(normal):
    def encoder(x):
        return np.column_stack([np.exp(x[:, 2]), x[:, 0] + x[:, 1], x[:, 0] - x[:, 1]])

    factors = normal(30, 3)
    found = local_disentanglement(same, factors, [[0, 1], [2]], encoder=encoder, code_blocks=[[0], [1, 2]])
    assert found.off_block_share < 1e-12 and found.permutations[0].tolist() == [1, 0]
    assert local_disentanglement(same, factors, encoder=encoder).off_block_share == pytest.approx(1 / 3)


def test_a_permutation_that_changes_between_regions_is_local_only():
    factors = np.concatenate([CORNERS, CORNERS, CORNERS + 10])
    found = local_disentanglement(same, factors, encoder=lambda x: np.where(x > 5, x[:, ::-1], x))
    assert found.off_block_share == 0 and found.agreement == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    "encoder", [lambda x: x[:, [0, 0]], lambda x: x * [1, 0], lambda x: x + 1 - x * [0, 1]]
)
def test_a_collapsed_encoder_is_not_disentangled(normal, encoder):
    found = local_disentanglement(same, normal(10, 2), encoder=encoder)
    assert found.shares == pytest.approx(0.5) and not found.volumes.any()


class Centroids(Model):
    """Each ball's height, spanning 1e-5 around 3. It is right only for images in [0, 1], channels first."""

    def encode(self, images):
        ink = (1 - images[:, 0]).clamp(min=0).unflatten(2, (2, 32)).sum(3)
        return 3 + 1e-5 * (ink * torch.linspace(1, 0, 64)[:, None]).sum(1) / ink.sum(1)


def test_example_9_reaches_a_model_in_its_own_layout_and_scale():
    model = Centroids(Context((3, 64, 64), 2, None, Training(), 1))
    found = local_disentanglement(smooth_balls, 2.5 + CORNERS, encoder=model)
    assert found.off_block_share < 1e-9 and found.agreement == 1


def test_an_untrained_model_is_entangled_and_its_decoder_gets_a_notice(build, caplog):
    model = build("additive", latents=2, shape=(3, 64, 64))
    assert local_disentanglement(smooth_balls, 2.5 + CORNERS, encoder=model).off_block_share > 0.1
    local_disentanglement(smooth_balls, 2.5 + CORNERS, encoder=model, decoder=model)
    assert "under half" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give the learnt"),
        ({"decoder": same}, "Give the learnt"),
        ({"codes": CORNERS}, "Give the learnt"),
        ({"encoder": same, "codes": CORNERS}, "Give the learnt"),
        ({"encoder": lambda x: x[:, :1]}, "as many latents as factors"),
        ({"decoder": lambda z: z[:, :1], "codes": CORNERS}, "so that they agree"),
        ({"encoder": same, "blocks": [[0, 1]], "code_blocks": [[0], [1]]}, "same sizes"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        local_disentanglement(same, CORNERS, **arguments)
