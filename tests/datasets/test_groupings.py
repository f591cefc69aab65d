from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from dbench.datasets.groupings import ChangedPairs, Grid, LabelledPairs, Paths
from dbench.errors import InputError
from tests.support import CPU, Trainer, grid_dataset, model_for, training_images

SIZES = np.array([3, 5, 8])
ORDERED = grid_dataset((2, 2, 3), tuple(SIZES))
SHUFFLED = replace(ORDERED, factors=np.random.default_rng(0).permutation(ORDERED.factors))
GRID = Grid(SHUFFLED, SHUFFLED.training_rows)


def draws(grouping, count, batch_size=16, seed=0, step=0):
    return list(islice(grouping.draws(GRID, batch_size, seed, step), count))


@pytest.mark.parametrize(("changed", "counts"), [(1, {1}), (2, {2}), (None, {1, 2})])
def test_pairs_differ_in_exactly_the_stated_number_of_factors(changed, counts):
    pairs = np.concatenate([draw.positions for draw in draws(ChangedPairs(changed), 100)])
    differs = SHUFFLED.factors[pairs[:, 0]] != SHUFFLED.factors[pairs[:, 1]]
    assert set(differs.sum(1)) == counts
    np.testing.assert_allclose(differs.mean(0), differs.mean(), atol=0.05)
    assert draws(ChangedPairs(changed), 1)[0].offsets is None


def test_labelled_pairs_are_disjoint_and_fixed_and_alternate_with_single_images():
    drawn = draws(LabelledPairs(0.4), 14)  # an epoch is 3 batches of 8 pairs, then 4 of 16 images
    assert [draw.offsets is not None for draw in drawn] == ([True] * 3 + [False] * 4) * 2
    first, second = (
        {tuple(pair) for draw in part for pair in draw.positions} for part in (drawn[:3], drawn[7:10])
    )
    assert first == second
    assert len(np.unique(np.concatenate([draw.positions.ravel() for draw in drawn[:7]]))) == 48 + 64


@pytest.mark.parametrize("grouping", [LabelledPairs(), Paths(4, 30, 3)])
def test_offsets_are_the_true_differences(grouping):
    for positions, offsets in draws(grouping, 5):
        values = SHUFFLED.factors[positions]
        np.testing.assert_allclose(values[:, :1] + offsets * SIZES / (2 * np.pi), values, atol=1e-9)


def test_a_walk_moves_one_factor_at_a_time():
    ((positions, _),) = draws(Paths(4, 30, 3), 1, batch_size=64)
    assert positions.shape == (2, 30)
    moves = {tuple(move) for move in (np.diff(SHUFFLED.factors[positions], axis=1) % SIZES).reshape(-1, 3)}
    assert moves == {(1, 0, 0), (2, 0, 0), (0, 3, 0), (0, 2, 0), (0, 0, 3), (0, 0, 5)}


@pytest.mark.parametrize("grouping", [ChangedPairs(None), LabelledPairs(0.4), Paths(4, 30, 3)])
def test_draws_follow_from_the_seed_and_the_step(grouping):
    np.testing.assert_equal(draws(grouping, 6, step=9), draws(grouping, 15)[9:])
    assert not np.array_equal(draws(grouping, 1)[0].positions, draws(grouping, 1, seed=1)[0].positions)


def test_a_model_gets_the_images_of_the_drawn_rows():
    dataset = grid_dataset((4, 4, 3), tuple(SIZES))
    dataset.pixels[:, 0, 0] = dataset.factors
    batch = next(
        Trainer(model_for("lsbd_vae_pairs", dataset=dataset), 0, CPU).batches(training_images(dataset))
    )
    values = 255 * batch.images[..., 0, 0].numpy()
    np.testing.assert_allclose(2 * np.pi * (values - values[:, :1]) / SIZES, batch.offsets, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "fields", "bindings", "reason"),
    [
        ("ada_gvae", {"continuous_factors": ("a",)}, [], "discrete factors"),
        ("ada_gvae", {"splits": {"train": np.arange(1, 144)}}, [], "equally often"),
        ("ada_gvae", {"splits": {"train": np.arange(150) % 144}}, [], "equally often"),
        ("ada_gvae", {}, ["ada_gvae.changed_factors=3"], "share none"),
        ("lsbd_vae_paths", {}, ["networks.latent_size=10"], "one latent for each of the 3 factors"),
    ],
)
def test_unsuitable_data_is_refused(name, fields, bindings, reason):
    with pytest.raises(InputError, match=reason):
        model_for(name, *bindings, dataset=grid_dataset(**fields))


def test_a_partner_is_any_of_the_rows_that_have_its_factors():
    dataset = grid_dataset((2, 2, 1), (2, 2, 5))
    dataset = replace(dataset, factors=dataset.factors[:, :2], factor_names=("a", "b"))
    draw = next(ChangedPairs().draws(Grid(dataset, dataset.training_rows), 500, 0, 0))
    assert set(draw.positions[:, 1]) == set(range(20))
