import pickle

import numpy as np
import pytest
from scipy.stats import kstest

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.renderers.ball_images import smooth_balls
from dbench.errors import InputError

HEIGHTS = {"train": 20_000, "validation": 5_000, "test": 50_000}
POSITIONS = {"train": 50_000, "validation": 12_500, "test": 50_000}
SPLITS = {
    "balls-scalar": HEIGHTS | {"oos": 50_000},
    "balls-smooth": HEIGHTS | {"oos": 50_000},
    "balls-disconnected": HEIGHTS,
    "balls-block": POSITIONS,
    "balls-block-dependent": POSITIONS,
    "balls-occluded": POSITIONS,
}
TEAL, RED = (2, 156, 154), (222, 100, 100)


def is_uniform(values, low, high):
    inside = low <= values.min() and values.max() <= high
    return inside and kstest(values, "uniform", (low, high - low)).pvalue > 1e-4


def distances(positions):
    return np.hypot(*(positions[:, :2] - positions[:, 2:]).T)


@pytest.mark.parametrize("name", SPLITS)
def test_splits_blocks_and_names(name):
    dataset = load_dataset(name)
    assert {split: len(rows) for split, rows in dataset.splits.items()} == SPLITS[name]
    assert len(np.unique(dataset.factors[:, 0])) == len(dataset) == sum(SPLITS[name].values())
    assert dataset.continuous_factors == dataset.factor_names
    if SPLITS[name] == POSITIONS:
        assert (dataset.factor_names, dataset.factor_blocks) == (("x1", "y1", "x2", "y2"), ((0, 1), (2, 3)))
    else:
        assert (dataset.factor_names, dataset.factor_blocks) == (("y1", "y2"), ((0,), (1,)))


@pytest.mark.parametrize("name", SPLITS)
def test_a_row_is_the_rendering_of_its_factors_in_any_batch(name):
    dataset = load_dataset(name)
    rows = np.random.default_rng(0).integers(len(dataset), size=70)
    one_by_one = np.concatenate([dataset.pixels.render(dataset.factors[[row]]) for row in rows])
    assert np.array_equal(dataset.images(rows), one_by_one)
    assert np.array_equal(pickle.loads(pickle.dumps(dataset)).images(rows), one_by_one)
    assert dataset.images([]).shape == (0, 64, 64, 3)


@pytest.mark.parametrize(("name", "low", "high"), [("balls-scalar", 0.1, 0.9), ("balls-smooth", 0, 5)])
def test_both_balls_are_high_only_out_of_support(name, low, high):
    dataset, middle = load_dataset(name), (low + high) / 2
    for split in HEIGHTS:
        first, second = dataset.factors[dataset.splits[split]].T
        assert is_uniform(first, low, high)
        assert is_uniform(second[first <= middle], low, high)
        assert is_uniform(second[first > middle], low, middle)
    assert all(is_uniform(column, middle, high) for column in dataset.factors[dataset.splits["oos"]].T)


def test_the_disconnected_support_has_two_equal_parts():
    first, second = load_dataset("balls-disconnected").factors.T
    assert is_uniform(first, 0.1, 0.9)
    assert is_uniform(second[second < 0.5], 0.1, 0.25)
    assert is_uniform(second[second >= 0.5], 0.75, 0.9)
    assert (second < 0.5).mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("name", ["balls-block", "balls-block-dependent"])
def test_only_overlapping_balls_are_rejected(name):
    factors = load_dataset(name).factors
    assert 0.32 <= distances(factors).min() < 0.321
    assert (factors.min(), factors.max()) == pytest.approx((0.1, 0.9), abs=1e-3)


def test_the_first_ball_decides_the_quadrant_of_the_second():
    x1, y1, x2, y2 = load_dataset("balls-block-dependent").factors.T
    far = 1.25 * (x1**2 + y1**2) >= 1
    assert 0 < far.mean() < 1
    assert np.array_equal(x2 < 0.5, far)
    assert np.array_equal(y2 >= 0.5, far)


def test_occluded_balls_overlap_with_the_second_in_front():
    dataset = load_dataset("balls-occluded")
    assert all(is_uniform(column, 0.1, 0.9) for column in dataset.factors.T)
    assert distances(dataset.factors).min() < 0.01
    image = dataset.pixels.render([[0.4, 0.5, 0.6, 0.5]])[0]
    assert [tuple(image[32, column]) for column in (5, 20, 32, 44)] == [(255, 255, 255), TEAL, RED, RED]


def test_discs_match_a_full_frame_drawing_even_beyond_the_edges():
    positions = np.random.default_rng(0).uniform(-0.3, 1.3, (100, 4))
    down, across = np.mgrid[:64, :64] + 0.5
    for position, image in zip(positions, load_dataset("balls-block").pixels.render(positions), strict=True):
        expected = np.full((64, 64, 3), 255.0)
        for (x, y), colour in zip(position.reshape(2, 2), (TEAL, RED), strict=True):
            cover = np.clip(10.5 - np.hypot(across - 64 * x, down - 64 * (1 - y)), 0, 1)[..., None]
            expected = cover * colour + (1 - cover) * expected
        assert np.abs(image - expected).max() <= 1


def test_discs_have_their_area_and_sub_pixel_centres():
    heights = np.random.default_rng(0).uniform(0.2, 0.8, (20, 2))
    images = load_dataset("balls-scalar").pixels.render(heights)
    centres = np.arange(64) + 0.5
    for ball, (half, colour) in enumerate(zip(np.split(images, 2, axis=2), (TEAL, RED), strict=True)):
        cover = (255 - half[..., 1]) / (255 - colour[1])
        area = cover.sum(axis=(1, 2))
        assert area == pytest.approx(np.pi * 10**2, rel=0.003)
        assert cover.sum(axis=2) @ centres / area == pytest.approx(64 * (1 - heights[:, ball]), abs=0.02)
        assert cover.sum(axis=1) @ centres[:32] / area == pytest.approx(16, abs=0.02)


def test_smooth_balls_follow_their_formula():
    heights = np.random.default_rng(0).uniform(-0.5, 5.5, (20, 2))
    x, y = np.meshgrid(np.linspace(0, 5, 64), np.linspace(5, 0, 64))
    expected = np.full((20, 64, 64, 3), 255.0)
    for centre, height, colour in zip(
        (1.25, 3.75), heights.T, [(69, 154, 145), (203, 107, 102)], strict=True
    ):
        squared = (x - centre) ** 2 + (y - height[:, None, None]) ** 2
        inside = squared < 1
        expected[inside] += np.exp(1 - 1 / (1 - squared[inside]))[:, None] * (np.array(colour) - 255)
    np.testing.assert_allclose(smooth_balls(heights), expected, rtol=0, atol=1e-9)
    assert np.array_equal(load_dataset("balls-smooth").pixels.render(heights), np.rint(expected))


def test_smooth_balls_have_the_papers_smallest_volume():
    # The balls never share a pixel, so the volume is a product of one area for each.
    # The figure is for steps of 0.1; between them it dips to 0.971. The paper says about 0.97.
    heights, step = np.linspace(0, 5, 51), 1e-4
    below, at, above = (smooth_balls(np.column_stack([heights + d] * 2)) for d in (-step, 0, step))
    slope, curve = (
        np.stack(np.split(d, 2, axis=2)).reshape(2, 51, -1) for d in (above - below, above + below - 2 * at)
    )
    cosine = (slope * curve).sum(-1) / np.linalg.norm(slope, axis=-1) / np.linalg.norm(curve, axis=-1)
    assert np.sqrt(1 - cosine**2).min(axis=1).prod() == pytest.approx(0.973, abs=5e-4)


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ([0.5, 0.5], "N x 2"),
        ([[0.5] * 4], "N x 2"),
        ([[0.5, np.nan]], "finite"),
        ([[np.inf, 0.5]], "finite"),
    ],
)
def test_factors_that_cannot_be_drawn_are_refused(factors, message):
    for draw in (load_dataset("balls-scalar").pixels.render, smooth_balls):
        with pytest.raises(InputError, match=message):
            draw(factors)
