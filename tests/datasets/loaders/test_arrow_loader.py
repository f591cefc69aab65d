import colorsys

import numpy as np
from PIL import Image
from scipy import ndimage

from dbench.datasets.catalogue import load_dataset
from dbench.registry import DATASETS
from tests.datasets.official_files import write_arrow


def test_images_follow_the_authors_recipe(downloads):
    picture = write_arrow(downloads / "arrow_64.png") / 255
    dataset = load_dataset("arrow")
    assert dataset.pixels.shape == (4096, 64, 64, 3)
    assert dataset.factor_names == dataset.cyclic_factors == ("hue", "rotation")

    turned = np.stack([ndimage.rotate(picture, 360 * step / 64, reshape=False) for step in range(64)])
    assert turned.min() < -0.01
    value = turned.max(axis=-1)
    saturation = np.divide(np.ptp(turned, axis=-1), value, out=np.zeros_like(value), where=value > 0)
    # Every hue has the same extremes: the value, and the channel that saturation darkens most.
    lowest, highest = (value * (1 - saturation)).min(), value.max()
    assert lowest > turned.min() + 0.01
    for hue, rotation in [(0, 0), (1, 5), (21, 16), (40, 37), (63, 63)]:
        row = 64 * hue + rotation
        assert dataset.factors[row].tolist() == [hue, rotation]
        pixels = zip(saturation[rotation].ravel(), value[rotation].ravel(), strict=True)
        recoloured = np.array([colorsys.hsv_to_rgb(hue / 64, *pixel) for pixel in pixels])
        expected = 255 * (recoloured - lowest) / (highest - lowest)
        np.testing.assert_allclose(dataset.images(row).reshape(-1, 3), expected, atol=0.5001)


def test_the_corrected_images_are_not_taken_for_those_of_the_first_version():
    assert DATASETS.get("arrow").version > 1


def test_the_arrow_turns_anticlockwise(downloads):
    write_arrow(downloads / "arrow_64.png", side=16)
    pixels = load_dataset("arrow", verify_checksum=False).pixels
    np.testing.assert_array_equal(pixels[16], np.rot90(pixels[0]))


def test_a_grey_picture_is_refused(downloads, refusal):
    Image.new("L", (64, 64), 90).save(downloads / "arrow_64.png")
    assert "no colour" in refusal("arrow")
