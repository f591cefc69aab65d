import numpy as np
import pytest
from scipy.stats import kstest

from dbench.datasets.catalogue import load_dataset
from dbench.errors import InputError


@pytest.fixture(scope="module")
def dataset():
    return load_dataset("teapots-rendered", size=300)


def test_factors_are_continuous_and_uniform(dataset):
    assert (
        dataset.factor_names == dataset.continuous_factors == ("azimuth", "elevation", "red", "green", "blue")
    )
    assert dataset.cyclic_factors == ("azimuth",)
    for column, high in zip(dataset.factors.T, (2 * np.pi, np.pi / 2, 1, 1, 1), strict=True):
        assert 0 <= column.min() < column.max() <= high
        assert kstest(column / high, "uniform").pvalue > 1e-3


def test_a_smaller_set_is_the_start_of_a_larger_one(dataset):
    small = load_dataset("teapots-rendered", size=5)
    assert np.array_equal(small.factors, dataset.factors[:5])
    assert np.array_equal(small.pixels, dataset.pixels[:5])
    assert small.fingerprint != dataset.fingerprint


def test_the_teapot_stays_inside_the_frame(dataset):
    assert (dataset.pixels[:, [0, -1]] == 255).all()
    assert (dataset.pixels[:, :, [0, -1]] == 255).all()


def test_each_channel_follows_its_own_factor(dataset):
    body = dataset.pixels[:, 24:40, 24:40].mean(axis=(1, 2))
    assert np.diag(np.corrcoef(body.T, dataset.factors[:, 2:].T), 3).min() > 0.99


def test_the_silhouette_follows_the_pose(dataset):
    azimuth, elevation = dataset.factors[:, :2].T
    masks = (dataset.pixels < 255).any(axis=-1)
    width, height = masks.any(axis=1).sum(axis=1), masks.any(axis=2).sum(axis=1)
    assert np.corrcoef(width, np.abs(np.cos(azimuth)))[0, 1] > 0.9
    assert np.corrcoef(height, elevation)[0, 1] > 0.5


@pytest.mark.parametrize("size", [0, 10**12])
def test_an_impossible_size_is_refused(size):
    with pytest.raises(InputError, match="from 1 to 1,000,000"):
        load_dataset("teapots-rendered", size=size)
