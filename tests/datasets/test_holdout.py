import numpy as np
import pytest

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.holdout import hold_out
from dbench.errors import InputError


def dataset_of(factors, names=("u", "v"), **fields):
    return Dataset(np.zeros((len(factors), 1, 1, 1), np.uint8), factors, names, **fields)


def test_a_corner_of_the_grid_is_held_out():
    dataset = load_dataset("xyc", holdout={"x": (0.5, 1.0), "y": (0.5, 1.0)})
    corner = (dataset.factors[:, :2] >= 26).all(axis=1)
    np.testing.assert_array_equal(dataset.splits["oos"], np.flatnonzero(corner))
    np.testing.assert_array_equal(dataset.training_rows, np.flatnonzero(~corner))
    assert dataset.fingerprint == load_dataset("xyc").fingerprint
    assert load_dataset("xyc").splits == {}


@pytest.mark.parametrize("seed", range(10))
def test_the_region_leaves_every_split(seed):
    random = np.random.default_rng(seed)
    factors = random.uniform(-3, 7, (400, 2))
    factors[:2] = [[-3, -3], [7, 7]]
    before = dict(
        zip(("train", "validation", "test", "oos"), random.permutation(400).reshape(4, -1), strict=True)
    )
    low = random.uniform(0, 0.6)
    after = hold_out(dataset_of(factors, splits=before), holdout={"v": (low, low + 0.4)}).splits
    region = {row for row, v in enumerate(factors[:, 1]) if 10 * low - 3 <= v <= 10 * low + 1}
    assert set(after["oos"]) == region
    for name in ("train", "validation", "test"):
        assert after[name].tolist() == [row for row in before[name] if row not in region]


def test_ends_are_included_despite_rounding():
    dataset = dataset_of(0.1 * np.arange(11)[:, None], ("u",))
    assert hold_out(dataset, holdout={"u": (0.3, 0.7)}).splits["oos"].tolist() == [3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("holdout", "message"),
    [
        ({"brightnes": (0, 0.5)}, "Did you mean brightness"),
        ({"brightness": (0.3, 0.4)}, "holds out no image"),
        ({"x": (0, 1)}, "leaves no image in the train split"),
        ({"x": (0.9, 0.1)}, "lower end first"),
        ({"x": (26, 52)}, "from 0 to 1"),
        ({"x": 0.5}, "a list of 2 items"),
    ],
)
def test_a_bad_region_is_refused(holdout, message):
    with pytest.raises(InputError, match=message):
        load_dataset("xyc", holdout=holdout)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (dataset_of(np.zeros((3, 0)), ()), "has no factors"),
        (dataset_of(np.zeros((3, 2))), "only one value"),
        (dataset_of(np.eye(2), splits={"train": np.array([1]), "test": np.array([0])}), "the test split"),
    ],
)
def test_an_unsuitable_dataset_is_refused(dataset, message):
    with pytest.raises(InputError, match=message):
        hold_out(dataset, holdout={"u": (0.5, 1)})
