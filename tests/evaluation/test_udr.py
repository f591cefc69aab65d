from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dbench.datasets.dataset import grid_factors
from dbench.evaluation.references import informative_codes, relative_strength, udr
from tests.support import grid_dataset

FACTORS = grid_factors((10, 10)).astype(float)
ROTATED = FACTORS @ np.array([[1, 1], [1, -1]])


def test_relative_strength_has_the_value_of_disentanglement_lib():
    assert relative_strength(np.array([[0.9, 0.1], [0.3, 0.6]])) == pytest.approx(0.599821, abs=1e-6)
    assert relative_strength(np.array([[0.8, 0.0], [0.0, 0.0]])) == pytest.approx(0.4)


def test_seeds_that_agree_up_to_order_sign_and_scale_beat_a_rotated_one():
    # On uncorrelated standard codes, the Lasso's weights are the correlations less 0.1.
    scores = udr([FACTORS, -1e-4 * FACTORS[:, ::-1], FACTORS + 7, ROTATED])
    assert scores == pytest.approx([0.9, 0.9, 0.9, (0.5**0.5 - 0.1) / 2])


def test_seeds_may_keep_different_numbers_of_latents():
    assert udr([FACTORS, FACTORS[:, :1]]) == pytest.approx([0.675, 0.675])
    assert udr([FACTORS, FACTORS[:, :0]]) == [0, 0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("noise", [0, 1e-3, 1e-2, 3e-2])
def test_latents_that_repeat_each_other_raise_no_warning(noise):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(2000, 1))
    assert all(0 < score < 0.9 for score in udr([shared + noise * rng.normal(size=(2000, 10)) for _ in "ab"]))


@pytest.mark.parametrize(("kind", "kept"), [("gaussian", 1), ("other", 2), ("none", 2)])
def test_a_gaussian_posterior_keeps_latents_by_kl_and_others_keep_the_live_ones(kind, kept):
    def encode(images):
        return images[:, :, 0, 0] * torch.tensor([1, 1e-3, 0])

    model = SimpleNamespace(encode=encode)
    if kind == "gaussian":
        model.posterior = lambda images: SimpleNamespace(mean=encode(images), log_variance=0 * encode(images))
    elif kind == "other":
        model.posterior = lambda images: (encode(images), None)
    assert informative_codes(model, grid_dataset(), np.arange(100)).shape == (100, kept)
