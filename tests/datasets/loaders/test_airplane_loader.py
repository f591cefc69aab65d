import h5py
import numpy as np
import pytest

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.dataset import grid_factors
from tests.datasets.official_files import noise, write_airplane, write_hdf5

FILE = "modelnet_color_single_64_64.h5"
GRID = grid_factors((3, 4))


def load():
    return load_dataset("airplane", verify_checksum=False)


@pytest.mark.parametrize("scale", [np.uint8(1), np.float32(1 / 510), 257.0])
def test_images_are_divided_by_their_maximum(scale, downloads):
    images = noise(3, 4, 64, 64, 3)
    images[0] //= 2  # the maximum is that of the whole array
    write_airplane(downloads / FILE, images=images * scale)
    np.testing.assert_equal([load().pixels, load().factors], [images.reshape(12, 64, 64, 3), GRID])


@pytest.mark.parametrize(
    "views", [[270, 180, 90, 0], [[270], [180], [90], [0]], [[3, 2, 1, 0]] * 3, [3, 2, 1, 0] * 3]
)
def test_classes_come_from_the_labels(views, downloads):
    write_airplane(downloads / FILE, views=views)
    np.testing.assert_array_equal(load().factors, GRID * (1, -1) + (0, 3))


def test_other_labels_fall_back_to_file_order_with_a_notice(downloads, caplog):
    write_airplane(downloads / FILE, colors=np.eye(3))
    np.testing.assert_array_equal(load().factors, GRID)
    assert "taken in file order" in caplog.text


def test_the_last_object_is_used(downloads, caplog):
    images = write_airplane(downloads / FILE)
    with h5py.File(downloads / FILE, "r+") as file:
        file["airplane/0000/images"] = images[::-1]
    np.testing.assert_array_equal(load().pixels, images.reshape(12, 64, 64, 3))
    assert "2 objects" in caplog.text


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"images": noise(12, 64, 64, 3)}, "not (N, N, 64, 64, 3)"),
        ({"images": np.zeros((3, 4, 64, 64, 3))}, "run from 0.0 to 0.0"),
        ({"images": np.full((3, 4, 64, 64, 3), np.nan)}, "nan"),
        ({"colors": None}, "no array 'colors'"),
        ({"colors": [0, 1, 1]}, "3 different finite values"),
        ({"colors": np.arange(5)}, "colors has the shape (5,)"),
    ],
)
def test_another_layout_is_refused(replacements, message, downloads, refusal):
    write_airplane(downloads / FILE, **replacements)
    assert message in refusal("airplane")


def test_a_file_without_groups_is_refused(downloads, refusal):
    write_hdf5(downloads / FILE, images=noise(3, 4, 64, 64, 3))
    assert "<object type>/<id>" in refusal("airplane")
