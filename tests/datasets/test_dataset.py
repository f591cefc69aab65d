import itertools

import numpy as np
import pytest

from dbench.datasets.dataset import Dataset, DrawnPixels, grid_factors
from tests.datasets.official_files import noise


@pytest.mark.parametrize("sizes", [(4,), (2, 3), (3, 1, 2, 5)])
def test_grid_is_row_major(sizes):
    assert grid_factors(sizes).dtype == np.int64
    assert grid_factors(sizes).tolist() == [list(row) for row in itertools.product(*map(range, sizes))]


@pytest.mark.parametrize(
    "rows",
    [2, -1, slice(None), slice(1, 9, 2), slice(0, 0), [3, 0, 3], np.arange(5) > 2, np.eye(2, dtype=int)],
)
def test_drawn_pixels_index_like_an_array(rows):
    array = noise(5, 4, 3, 2)
    np.testing.assert_array_equal(DrawnPixels(array.shape, array.__getitem__)[rows], array[rows], strict=True)


def test_drawn_pixels_convert_to_an_array_and_refuse_other_indices():
    array = noise(5, 4, 3, 2)
    drawn = DrawnPixels(array.shape, array.__getitem__)
    np.testing.assert_array_equal(np.asarray(drawn), array, strict=True)
    with pytest.raises(IndexError):
        drawn[5]
    with pytest.raises(TypeError, match="rows first"):
        drawn[0, 1]


def test_images_are_a_copy():
    dataset = Dataset(np.zeros((3, 2, 2, 1), np.uint8), np.zeros((3, 0)), ())
    dataset.images(1)[:] = 9
    assert dataset.images(1).shape == (1, 2, 2, 1)
    assert not dataset.pixels.any()
