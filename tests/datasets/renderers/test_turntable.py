import colorsys

import numpy as np
import pytest
from scipy.ndimage import rotate
from scipy.spatial.distance import pdist

from dbench.datasets.catalogue import load_dataset

NAMES = ["arrow-rendered", "airplane-rendered"]


def grid(name):
    return load_dataset(name).pixels.reshape(64, 64, 64, 64, 3)


def box(mask):
    rows, columns = np.nonzero(mask)
    return columns.min(), columns.max(), rows.min(), rows.max()


@pytest.mark.parametrize("name", NAMES)
def test_hue_then_rotation_both_cyclic(name):
    dataset = load_dataset(name)
    assert dataset.factor_names == dataset.cyclic_factors == ("hue", "rotation")
    assert dataset.factors.tolist() == [[hue, rotation] for hue in range(64) for rotation in range(64)]
    hues = [colorsys.rgb_to_hsv(*image[32, 32] / 255)[0] for image in grid(name)[:, 0]]
    assert hues == pytest.approx(np.arange(64) / 64, abs=0.003)


@pytest.mark.parametrize("name", NAMES)
def test_rotations_are_distinct_and_close_their_loop(name):
    views = grid(name)[10].reshape(64, -1).astype(float)
    steps = np.linalg.norm(views - np.roll(views, 1, axis=0), axis=1)
    assert steps.max() < 2.5 * steps.min()
    assert pdist(views).min() == pytest.approx(steps.min())


def test_the_arrow_has_its_measured_look():
    image = grid("arrow-rendered")[1, 0]
    assert image[0, 0].tolist() == [22, 22, 22]
    assert image[32, 32].tolist() == pytest.approx([199, 58, 43], abs=1)
    assert box(image[..., 0] > 22) == (8, 55, 11, 52)
    # A shaft of 29 x 10, and a head whose halves have 303.75 each by the shoelace formula.
    assert ((image[..., 0] - 22) / 177).sum() == pytest.approx(290 + 2 * 303.75, rel=0.003)


@pytest.mark.parametrize("step", [5, 16, 43])
def test_the_arrow_turns_anticlockwise(step):
    red = grid("arrow-rendered")[0, ..., 0] - 22.0
    turned = rotate(red[0], 360 * step / 64, reshape=False)
    assert np.abs(red - turned).sum(axis=(1, 2)).argmin() == step


def test_the_airplane_has_the_real_ones_extent():
    images = grid("airplane-rendered")[10]
    masks = (np.abs(images - 64.0) > 8).any(axis=-1)
    assert (images[:, [0, -1]] == 64).all()
    assert box(masks[0]) == pytest.approx((6, 44, 24, 44), abs=3)
    assert box(masks[48])[:2] == pytest.approx((10, 54), abs=1)
    assert 0.07 <= masks.mean() <= 0.12
