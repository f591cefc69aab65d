import colorsys
import os
from pathlib import Path

import numpy as np
import pytest

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.renderers.shapes3d import Surface, view_room

SIZES = (10, 10, 10, 8, 4, 15)
DEGREES = np.linspace(-30, 30, 15)


@pytest.fixture(scope="module")
def dataset():
    return load_dataset("3dshapes-rendered")


def test_factors_are_those_of_the_real_dataset(dataset):
    assert dataset.pixels.shape == (480_000, 64, 64, 3)
    assert dataset.factor_names == ("floor_hue", "wall_hue", "object_hue", "scale", "shape", "orientation")
    assert dataset.cyclic_factors == ("floor_hue", "wall_hue", "object_hue")
    assert np.array_equal(np.ravel_multi_index(dataset.factors.T, SIZES), np.arange(480_000))


@pytest.mark.skipif(not os.environ.get("DBENCH_SAMPLES"), reason="needs real frames in DBENCH_SAMPLES")
@pytest.mark.parametrize("file", ["shapes3d_frames.npz", "shapes3d_sweeps.npz"])
def test_it_resembles_real_frames(dataset, file):
    with np.load(Path(os.environ["DBENCH_SAMPLES"], file)) as real:
        assert np.array_equal(dataset.factors[real["index"]], real["classes"])
        assert np.abs(dataset.images(real["index"]) - real["images"].astype(int)).mean() <= 3.5


def test_summed_layers_equal_direct_shading(dataset):
    for row in np.random.default_rng(0).integers(len(dataset), size=30):
        *hues, scale, shape, orientation = dataset.factors[row]
        view = view_room(0.75 + scale / 14, shape, DEGREES[orientation], 2)
        colours = np.array(
            [*(colorsys.hsv_to_rgb(hue / 10, 1, 1) for hue in hues), (0.6, 226 / 255, 249 / 255)]
        )
        samples = np.clip(colours[view.surface] * view.brightness[..., None] + view.sheen[..., None], 0, 1)
        expected = 255 * samples.reshape(64, 2, 64, 2, 3).mean(axis=(1, 3))
        error = np.abs(dataset.images(row)[0] - expected)
        assert error.max() < 3  # up to four surfaces meet in a pixel, each rounded by at most 3/4
        assert error.mean() < 0.25


def test_channel_means_are_near_those_of_the_real_dataset(dataset):
    images = dataset.images(np.random.default_rng(0).integers(len(dataset), size=5000))
    # The real means are from github.com/nmichlo/disent.
    assert images.mean(axis=(0, 1, 2)) / 255 == pytest.approx([0.5026, 0.5788, 0.6034], abs=0.015)


def test_changing_a_returned_image_leaves_the_dataset_alone(dataset):
    dataset.images([7])[:] = 0
    assert dataset.images([7])[0, 0, 0].tolist() == [153, 226, 249]


@pytest.mark.parametrize(
    ("shape", "scale", "box"),
    [
        (0, 0.75, (24, 39, 38, 54)),
        (0, 1.25, (18, 46, 28, 56)),
        (1, 0.75, (24, 39, 37, 54)),
        (1, 1.25, (19, 44, 26, 56)),
        (2, 0.75, (23, 40, 35, 52)),
        (2, 1.25, (17, 46, 24, 52)),
        (3, 0.75, (26, 37, 26, 52)),
        (3, 1.25, (20, 42, 8, 52)),
    ],
)
def test_objects_fill_their_measured_boxes(shape, scale, box):
    rows, columns = np.nonzero(view_room(scale, shape, 0, 1).surface == Surface.OBJECT)
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == pytest.approx(box, abs=1)


def wall_span(view, x):
    rows = np.flatnonzero(view.surface[:, int(4 * x)] == Surface.WALL)
    return rows.min() / 4, (rows.max() + 1) / 4


def test_head_on_the_wall_is_a_level_band():
    view = view_room(0.75, 0, 0, 4)
    for x in (0, 15, 63.9):
        assert wall_span(view, x) == pytest.approx((17.7, 40.8), abs=0.25)


@pytest.mark.parametrize(("orientation", "x"), list(enumerate([44.3, 48.0, 51.7, 55.5, 59.5, 63.7])))
def test_the_corner_is_where_it_was_measured(orientation, x):
    for degrees, expected in ((DEGREES[orientation], x), (DEGREES[14 - orientation], 64 - x)):
        view = view_room(0.75, 0, degrees, 4)
        corner = (np.abs(np.diff(view.brightness[4 * 25])).argmax() + 1) / 4
        assert corner == pytest.approx(expected, abs=0.25)


def test_the_wall_is_lowest_at_the_farthest_corner():
    assert wall_span(view_room(0.75, 0, -30, 4), 44.3) == pytest.approx((20, 39.5), abs=0.25)


def test_the_shadow_falls_to_the_right():
    view = view_room(1, 2, 0, 1)
    _, columns = np.nonzero((view.surface == Surface.FLOOR) & (view.brightness == 0.33))
    assert 33 < columns.mean() < 42
