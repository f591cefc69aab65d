import numpy as np
import pytest

from dbench.datasets.catalogue import load_dataset, resolve_dataset_settings
from dbench.datasets.dataset import Dataset
from dbench.datasets.splits import hold_out
from dbench.datasets.storage import UserDataset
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
        ({"x": 0.5}, "Give a range"),
        ({"x": [1, 2, 3]}, "values, as in"),
        ({"x": {"values": []}}, "values, as in"),
        ({"x": {"values": [53]}}, "no value of x in xyc. Give numbers from 0 to 52"),
        ({"x": ["left"]}, "no value of x"),
        ([{"x": (0, 0.1)}, {}], "names no factor"),
        (("x", 0.5, 1), "Give a box"),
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


def test_a_region_is_a_union_of_boxes_of_ranges_values_and_categories():
    boxes = [{"shape": ["square", "diamond"], "x": (0, 0.5)}, {"shape": "circle", "y": {"values": [0, 1]}}]
    dataset = load_dataset("xys", holdout=boxes)
    x, y, shape = dataset.factors.T
    inside = ((shape > 0) & (x <= 26)) | ((shape == 0) & (y < 2))
    np.testing.assert_array_equal(dataset.splits["oos"], np.flatnonzero(inside))
    with pytest.raises(InputError, match="Did you mean square"):
        load_dataset("xys", holdout={"shape": ["squares"]})


def test_values_are_those_of_the_users_table_and_not_the_classes_they_became():
    labels = {"dose": {"0": "1", "1": "2", "2": "3"}}
    dataset = UserDataset(np.zeros((3, 1, 1, 1)), np.arange(3)[:, None], ("dose",), class_labels=labels)
    assert hold_out(dataset, holdout={"dose": {"values": [1, 2]}}).splits["oos"].tolist() == [0, 1]
    with pytest.raises(InputError, match="Choose from: 1, 2, 3"):
        hold_out(dataset, holdout={"dose": {"values": [0]}})


def test_a_pair_that_may_be_meant_as_two_classes_is_pointed_out(caplog):
    load_dataset("xys", holdout={"shape": [0, 1], "x": (0, 0.5)})
    assert "all of shape" in caplog.text


def test_the_settings_of_a_range_are_stored_as_they_always_were():
    assert (
        repr(resolve_dataset_settings("xy", {"holdout": {"x": [0, 1]}})) == "{'holdout': {'x': (0.0, 1.0)}}"
    )
