import dataclasses
import hashlib

import numpy as np
import pytest

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.dataset import Dataset, grid_factors
from dbench.datasets.splits import hold_out
from dbench.errors import InputError

SCHOTT = ("random", "composition", "interpolation", "extrapolation")
SHAPES3D = {"floor_hue": 10, "wall_hue": 10, "object_hue": 10, "scale": 8, "shape": 4, "orientation": 15}
DSPRITES = {"shape": 3, "scale": 6, "orientation": 40, "x": 32, "y": 32}
MPI3D = {"object_color": 6, "object_shape": 6, "object_size": 2, "camera_height": 3, "background_color": 3}
MPI3D |= {"horizontal_axis": 40, "vertical_axis": 40}


def grid(sizes, keep=slice(None), **fields):
    factors = grid_factors(list(sizes.values()))[keep]
    pixels = np.broadcast_to(np.uint8(0), (len(factors), 1, 1, 1))
    return Dataset(pixels, factors, tuple(sizes), categories={"shape": ()}, **fields)


def unseen_values(dataset):
    seen = dataset.factors[dataset.training_rows]
    return [np.setdiff1d(*pair).tolist() for pair in zip(dataset.factors.T, seen.T, strict=True)]


@pytest.mark.parametrize(
    ("split", "training", "unseen"),
    [
        ("random", 144_000, [[]] * 6),
        ("composition", 480_000 - 9**3 * 8 * 4 * 14, [[]] * 6),
        ("interpolation", 8**3 * 6 * 4 * 12, [[2, 7]] * 3 + [[2, 6], [], [2, 7, 12]]),
        ("extrapolation", 8**3 * 6 * 4 * 12, [[8, 9]] * 3 + [[6, 7], [], [12, 13, 14]]),
    ],
)
def test_schotts_splits_of_3d_shapes(split, training, unseen):
    dataset = hold_out(grid(SHAPES3D), split=split)
    assert (len(dataset.training_rows), len(dataset.splits["oos"])) == (training, 480_000 - training)
    assert unseen_values(dataset) == unseen


def test_the_random_split_never_changes():
    rows = load_dataset("xy", split="random").training_rows
    assert hashlib.sha256(rows.astype("<i8").tobytes()).hexdigest()[:12] == "44f608a26566"


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("split", SCHOTT)
def test_a_grid_with_missing_cells_is_divided_as_the_split_promises(split, seed):
    random = np.random.default_rng(seed)
    sizes = dict(zip(("u", "v", "w", "shape"), random.integers(7, 12, 4), strict=True))
    whole = grid(sizes, random.random(np.prod(list(sizes.values()))) < 0.4)
    dataset = hold_out(whole, split=split)
    assert sorted([*dataset.training_rows, *dataset.splits["oos"]]) == list(range(len(whole)))
    assert len(dataset.training_rows) / len(whole) == pytest.approx(0.3, abs=0.06)
    unseen = unseen_values(dataset)
    assert not unseen[-1]
    assert any(unseen) == (split in ("interpolation", "extrapolation"))
    for size, values in zip(sizes.values(), unseen, strict=True):
        if split == "interpolation":
            assert (np.diff([-1, *values, size]) > 1).all()
        else:
            assert values == list(range(size - len(values), size))


def test_composition_trains_on_a_value_that_occurs_only_in_the_corner():
    factors = grid_factors([10, 10])
    dataset = hold_out(
        grid({"u": 10, "v": 10}, (factors[:, 0] < 9) | (factors[:, 1] > 6)), split="composition"
    )
    assert unseen_values(dataset) == [[], []]


@pytest.mark.parametrize(
    ("sizes", "held_out", "unused"),
    [
        (SHAPES3D, (72, 60_000, 240_000), 0),
        (DSPRITES, (4 * 12 * 11 * 11, 737_280 // 6, 737_280 // 2), 0),
        (MPI3D, (16, 1_036_800 // 12, 1_036_800 // 40 * 19), 1_036_800 // 40),
    ],
)
def test_monteros_regions(sizes, held_out, unused):
    whole = grid(sizes)
    for split, count in zip(("element", "range", "montero_extrapolation"), held_out, strict=True):
        splits = hold_out(whole, split=split).splits
        assert len(splits["oos"]) == count
        assert len(whole) - count - len(splits["train"]) == (unused if "extra" in split else 0)


def test_the_held_out_rows_leave_validation_and_test_too():
    before = dict(zip(("train", "validation", "test"), np.arange(300).reshape(-1, 3).T, strict=True))
    after = hold_out(grid({"u": 15, "v": 20}, splits=before), split="interpolation").splits
    for name, rows in before.items():
        np.testing.assert_array_equal(after[name], np.setdiff1d(rows, after["oos"]))


@pytest.mark.parametrize(
    ("dataset", "settings", "message"),
    [
        (grid({"u": 5}, continuous_factors=("u",)), {"split": "random"}, "needs a discrete factor"),
        (grid({"u": 5, "v": 1}), {"split": "composition"}, "needs two discrete factors"),
        (grid({"u": 2, "shape": 9}), {"split": "extrapolation"}, "not categories"),
        (grid({"u": 5, "v": 5}), {"split": "range"}, "3D Shapes, dSprites and MPI3D"),
        (grid({"u": 5, "v": 5}, slice(None, None, 6)), {"split": "composition"}, "holds out no image"),
        (grid({"u": 5}), {"split": "random", "holdout": {"u": (0, 0.5)}}, "only one"),
        (
            dataclasses.replace(grid({"u": 3}), factors=np.array([[0], [1], [np.nan]])),
            {"split": "random"},
            "partly labelled",
        ),
    ],
)
def test_a_split_that_does_not_apply_is_refused(dataset, settings, message):
    with pytest.raises(InputError, match=message):
        hold_out(dataset, **settings)
