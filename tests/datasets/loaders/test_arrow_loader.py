import colorsys

import numpy as np
from PIL import Image
from scipy import ndimage

from dbench.datasets.catalogue import load_dataset
from tests.datasets.official_files import write_arrow


def test_images_follow_the_authors_recipe(downloads):
    picture = write_arrow(downloads / "arrow_64.png") / 255
    dataset = load_dataset("arrow")
    assert dataset.pixels.shape == (4096, 64, 64, 3)
    assert dataset.factor_names == dataset.cyclic_factors == ("hue", "rotation")

    turned = np.stack([ndimage.rotate(picture, 360 * step / 64, reshape=False) for step in range(64)])
    assert turned.min() < -0.01
    for hue, rotation in [(0, 0), (1, 5), (21, 16), (40, 37), (63, 63)]:
        row = 64 * hue + rotation
        assert dataset.factors[row].tolist() == [hue, rotation]
        pixels = turned[rotation].reshape(-1, 3)
        lit = pixels.max(axis=1) != 0  # saturation is undefined elsewhere
        recoloured = [
            colorsys.hsv_to_rgb(hue / 64, *colorsys.rgb_to_hsv(*pixel)[1:]) for pixel in pixels[lit]
        ]
        expected = 255 * (np.array(recoloured) - turned.min()) / np.ptp(turned)
        np.testing.assert_allclose(dataset.images(row).reshape(-1, 3)[lit], expected, atol=0.5001)


def test_the_arrow_turns_anticlockwise(downloads):
    write_arrow(downloads / "arrow_64.png", side=16)
    pixels = load_dataset("arrow", verify_checksum=False).pixels
    np.testing.assert_array_equal(pixels[16], np.rot90(pixels[0]))


def test_a_grey_picture_is_refused(downloads, refusal):
    Image.new("L", (64, 64), 90).save(downloads / "arrow_64.png")
    assert "no colour" in refusal("arrow")
