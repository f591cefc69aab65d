import itertools

import numpy as np
import pytest

from dbench.datasets.catalogue import load_dataset
from tests.datasets.official_files import CARS, car_mesh, write_cars3d

CAR = "data/cars/car_007_mesh.mat"


def test_cars_follow_the_list_and_views_their_factors(downloads):
    write_cars3d(downloads / CARS, numbers=(9, 2))
    dataset = load_dataset("cars3d", verify_checksum=False)
    assert dataset.factor_names == ("elevation", "azimuth", "object")
    np.testing.assert_array_equal(dataset.factors, list(itertools.product(range(4), range(24), range(2))))
    elevation, azimuth, car = dataset.factors.T
    colours = np.stack([np.array([9, 2])[car], 10 * azimuth, 60 * elevation], axis=1)
    np.testing.assert_array_equal(dataset.pixels[:, 40, 8], colours)
    assert dataset.image_shape == (64, 64, 3)
    assert (dataset.pixels[:, 8, 40] == 255).all()


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        (lambda: {"data/cars/list.txt": None}, "list.txt"),
        (lambda: {"data/cars/list.txt": b"car_007_mesh\ncar_007_mesh\n"}, "each car once"),
        (lambda: {CAR: None}, f"holds no {CAR}"),
        (lambda: {CAR: b"not MATLAB"}, "damaged or in another format"),
        (lambda: {CAR: car_mesh(7, key="image")}, "no array 'im'"),
        (lambda: {CAR: car_mesh(7, shape=(128, 128, 3, 2, 4))}, "not (128, 128, 3, 24, 4)"),
    ],
)
def test_another_layout_is_refused(replacements, message, downloads, refusal):
    write_cars3d(downloads / CARS, replacements=replacements())
    assert message in refusal("cars3d")
