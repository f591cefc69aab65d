import os
from pathlib import Path

import numpy as np
import pytest
from matplotlib.path import Path as Outline

from dbench.datasets.catalogue import load_dataset

SIZES = (3, 6, 40, 32, 32)


@pytest.fixture(scope="module")
def dataset():
    return load_dataset("dsprites-rendered")


def outline(shape):
    a = np.linspace(0, 2 * np.pi, 4001)
    heart = 13 * np.cos(a) - 5 * np.cos(2 * a) - 2 * np.cos(3 * a) - np.cos(4 * a)
    return (
        9.6 * np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j]),
        12.8 * np.cos(a) + 7.2j * np.sin(a),
        9.6 * np.sin(a) ** 3 + 1j * (1.44 + 0.6634 * heart),
    )[shape]


def test_the_unrotated_areas_are_those_of_the_real_sprites(dataset):
    assert (len(dataset), dataset.image_shape) == (737_280, (64, 64, 1))
    rows = [np.ravel_multi_index((shape, scale, 0, 0, 0), SIZES) for shape in range(3) for scale in (0, 5)]
    areas = dataset.images(rows).sum(axis=(1, 2, 3)) / 255
    assert areas[[0, 1, 4, 5]].tolist() == [100, 400, 58, 222]
    # The fitted ellipse is a little too small at one scale and too large at the other.
    assert areas[2:4] == pytest.approx([76, 288], abs=4)


def test_random_rows_and_the_farthest_corners_match_a_polygon_test(dataset):
    corners = [np.ravel_multi_index((0, 5, 5, end, end), SIZES) for end in (0, 31)]
    rows = [*corners, *np.random.default_rng(0).integers(len(dataset), size=20)]
    centres = np.indices((64, 64))[::-1].reshape(2, -1).T + 0.5
    for image, (shape, scale, turn, x, y) in zip(dataset.images(rows), dataset.factors[rows], strict=True):
        points = outline(shape) * (0.5 + scale / 10) * np.exp(2j * np.pi * turn / 39)
        polygon = Outline(np.stack([16 + 32 * x / 31 + points.real, 16 + 32 * y / 31 - points.imag], axis=1))
        np.testing.assert_array_equal(image.ravel(), 255 * polygon.contains_points(centres))


@pytest.mark.skipif("DBENCH_SAMPLES" not in os.environ, reason="needs DBENCH_SAMPLES")
def test_every_real_frame_is_within_four_pixels(dataset):
    samples = np.load(Path(os.environ["DBENCH_SAMPLES"]) / "dsprites_frames.npz")
    np.testing.assert_array_equal(dataset.factors[samples["index"]], samples["latents_classes"][:, 1:])
    wrong = (dataset.images(samples["index"])[..., 0] != 255 * samples["imgs"]).sum(axis=(1, 2))
    assert wrong.max() <= 4
