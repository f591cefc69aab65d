import dataclasses
import hashlib

import numpy as np
import pytest

from dbench.datasets.catalogue import load_dataset, resolve_dataset_settings
from dbench.datasets.dataset import Dataset, grid_factors
from dbench.datasets.splits import correlate_factors
from dbench.errors import InputError
from dbench.evaluation.representations import scored_rows


def grid(*sizes, **description):
    factors = grid_factors(sizes)
    pixels = np.zeros((len(factors), 1, 1, 1), np.uint8)
    return Dataset(pixels, factors, tuple("abcd"[: len(sizes)]), name="grid", **description)


def test_the_counts_of_a_small_case_worked_by_hand():
    # Off the diagonal the weight is exp(-ln 3), so the four cells share 40 rows as 3 : 1 : 1 : 3.
    dataset = correlate_factors(grid(2, 2, 10), correlate={"a": {"b": (2 * np.log(3)) ** -0.5}})
    a, b, _ = dataset.factors[dataset.training_rows].T
    assert np.bincount(2 * a + b).tolist() == [15, 5, 5, 15]


@pytest.mark.parametrize("seed", range(10))
def test_rows_and_combinations_occur_within_one_of_their_expected_counts(seed):
    random = np.random.default_rng(seed)
    sizes, (first, second) = random.integers(2, 9, 4), random.uniform(0.05, 0.8, 2)
    dataset = correlate_factors(grid(*sizes), correlate={"a": {"c": first}, "d": {"c": second}})
    a, _, c, d = (dataset.factors / (sizes - 1)).T
    weights = np.exp(-((a - c) ** 2) / (2 * first**2)) * np.exp(-((d - c) ** 2) / (2 * second**2))
    excess = np.bincount(dataset.training_rows, minlength=len(dataset)) - weights / weights.mean()
    assert len(dataset.training_rows) == len(dataset)
    assert np.abs(excess).max() < 1
    assert np.abs(excess.reshape(sizes).sum(axis=1)).max() < 1


def test_only_the_named_pair_is_correlated_and_only_in_training():
    dataset = load_dataset("xycs", correlate={"x": {"y": 0.2}})
    correlations = np.corrcoef(dataset.factors[dataset.training_rows].T)[np.triu_indices(4, 1)]
    assert correlations[0] > 0.7
    assert np.abs(correlations[1:]).max() < 0.01
    plain = load_dataset("xycs")
    np.testing.assert_array_equal(scored_rows(dataset, 500), scored_rows(plain, 500))
    assert dataset.fingerprint == plain.fingerprint


def test_the_rows_never_change():
    rows = load_dataset("xyc", correlate={"x": {"y": 0.2}}).training_rows
    np.testing.assert_array_equal(load_dataset("xyc", correlate={"y": {"x": 0.2}}).training_rows, rows)
    assert hashlib.sha256(rows.astype("<i8").tobytes()).hexdigest()[:16] == "9f468022cc468ade"


def test_earlier_run_ids_hold():
    assert resolve_dataset_settings("xy", {"correlate": {}}) == {"holdout": {}}
    assert load_dataset("xy").splits == {}


def test_a_held_out_region_stays_out():
    holdout = {"x": (0.5, 1.0), "y": (0.5, 1.0)}
    held, both = (load_dataset("xy", holdout=holdout, correlate=pairs) for pairs in ({}, {"x": {"y": 0.1}}))
    np.testing.assert_equal(
        [both.splits["oos"], both.splits["test"]], [held.splits["oos"], held.training_rows]
    )
    assert set(both.training_rows) < set(held.training_rows)


def test_existing_splits_keep_their_own_rows():
    rows = np.arange(4 * 4 * 3)
    splits = {"train": rows[::3], "validation": rows[1::3], "test": rows[2::3]}
    dataset = correlate_factors(grid(4, 4, 3, splits=splits), correlate={"a": {"b": 1e-300}})
    np.testing.assert_array_equal(dataset.splits["test"], splits["test"])
    for place, split in enumerate(("train", "validation")):
        assert dataset.factors[dataset.splits[split]].tolist() == [[n // 4, n // 4, place] for n in range(16)]


def test_a_narrow_band_that_misses_every_row_keeps_the_nearest():
    dataset = grid(3, 3, splits={"train": np.array([1, 2, 3, 6])})
    assert correlate_factors(dataset, correlate={"a": {"b": 1e-3}}).training_rows.tolist() == [1, 1, 3, 3]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ({"x": {"brightnes": 0.2}}, "not a factor of xyc. Did you mean brightness"),
        ({"x": {"x": 0.2}}, "x with itself"),
        ({"x": {}}, "x with nothing"),
        ({"x": {"y": 0.2}, "y": {"x": 0.2}}, "twice"),
        ({"x": {"y": 0}}, "above 0"),
        ([("x", "y", 0.2)], "must be a dictionary"),
    ],
)
def test_bad_pairs_are_refused(pairs, message):
    with pytest.raises(InputError, match=f"dataset.correlate.*{message}"):
        load_dataset("xyc", correlate=pairs)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (grid(2, 2, continuous_factors=("b",)), "b, which is continuous"),
        (grid(2, 1), "b has only one value"),
        (dataclasses.replace(grid(2), factors=np.empty((2, 0)), factor_names=()), "has no factors"),
    ],
)
def test_unsuitable_factors_are_refused(dataset, message):
    with pytest.raises(InputError, match=message):
        correlate_factors(dataset, correlate={"a": {"b": 0.2}})
