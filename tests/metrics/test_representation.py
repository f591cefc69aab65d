import numpy as np
import pytest

from dbench.errors import InputError
from dbench.metrics.notices import about_input
from dbench.metrics.representation import Representation
from tests.metrics.examples import grid, noisy

FACTORS = grid(8, 10, 12)
CODES = noisy(FACTORS)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"codes": CODES.T}, r"\(3, 960\).*transpose codes"),
        ({"factors": FACTORS.T}, "transpose factors"),
        ({"codes": CODES.T, "factors": FACTORS.T}, "transpose"),
        ({"codes": CODES.T, "factors": None}, r"\(3, 960\).*transpose"),
        ({"codes": CODES[1:]}, r"\(959, 3\).*\(960, 3\).*differ"),
        ({"codes": CODES[:9], "factors": FACTORS[:9]}, "too few rows"),
        ({"codes": [], "factors": []}, "too few rows"),
        ({"codes": CODES[:, :0]}, "1 to 4,096 codes"),
        ({"codes": np.zeros((960, 4097))}, "1 to 4,096 codes"),
        ({"codes": np.broadcast_to(0.0, (10**6, 10**6))}, "limits"),
        ({"codes": CODES[:, :, None]}, r"\(960, 3, 1\)"),
        ({"codes": None}, "one row per sample"),
        ({"codes": [[1, 2], [3]]}, "differ in length"),
        ({"codes": CODES.astype(str)}, "real numbers"),
        ({"codes": CODES + 1j}, "real numbers"),
        ({"codes": np.ma.masked_less(CODES, 0)}, "masked"),
        ({"codes": np.where(FACTORS == 11, np.inf, CODES)}, "inf in row 11, column 2"),
        ({"codes": CODES * 1e200}, "huge"),
        ({"factors": np.where(FACTORS == 1, np.nan, FACTORS)}, "factors holds NaN"),
        ({"factor_names": ("a", "b")}, "3 factors"),
        ({"factor_names": ("a", "b", "b")}, "its own name"),
        ({"continuous_factors": ("factor1",)}, "Did you mean factor_1"),
        ({"cyclic_factors": ("hue",)}, "unknown factor 'hue'"),
        ({"factor_blocks": ((0, 1), (1, 2))}, "no column twice"),
        ({"code_blocks": ((0, 3),)}, "from 0 to 2"),
        ({"code_blocks": (0, 1)}, "groups"),
        ({"squared_errors": np.ones(5)}, "5 rows"),
        ({"squared_errors": -np.ones(960)}, "at least 0"),
        ({"squared_errors": np.full(960, np.nan)}, "NaN"),
        ({"raw_codes": CODES[:20]}, "20 rows"),
        ({"fit_rows": range(500)}, "fit_rows and test_rows"),
        ({"fit_rows": range(500), "test_rows": range(499, 900)}, "no row twice"),
        ({"fit_rows": range(500), "test_rows": range(500, 961)}, "0 to 959"),
    ],
)
def test_bad_input_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        Representation(**{"codes": CODES, "factors": FACTORS} | given)


def test_a_constant_factor_is_left_out_of_everything():
    made = Representation(
        CODES,
        np.column_stack([FACTORS[:, 0], np.full(960, 0.5), FACTORS[:, 1:]]),
        factor_names=("a", "still", "b", "c"),
        continuous_factors=("still", "c"),
        cyclic_factors=("still",),
        factor_blocks=((0, 3), (1,), (2,)),
    )
    assert np.array_equal(made.factors, FACTORS)
    assert (made.factor_names, made.continuous_factors, made.cyclic_factors) == (("a", "b", "c"), ("c",), ())
    assert made.factor_blocks == ((0, 2), (1,))
    assert tuple(about_input(made)) == ("The factor 'still' has only one value, so it is left out.",)


def test_few_rows_get_a_notice_and_enough_rows_none():
    assert "only 20 samples" in next(about_input(Representation(CODES[::48], FACTORS[::48, 0])))
    assert list(about_input(Representation(CODES, FACTORS))) == []


def test_a_serial_number_gets_a_notice():
    assert "declare it continuous" in next(about_input(Representation(CODES, np.arange(960))))


def test_grids_are_discrete_and_measurements_continuous():
    factors = np.column_stack([FACTORS[:, 0], FACTORS[:, 1] * 0.1, CODES[:, 0]])
    assert Representation(CODES, factors).continuous_factors == ("factor_2",)
    assert Representation(CODES, factors, continuous_factors=()).continuous_factors == ()


def test_the_callers_arrays_are_neither_shared_nor_locked():
    codes, fit = CODES.copy(), np.arange(600)
    made = Representation(codes, FACTORS, fit_rows=fit, test_rows=range(600, 960))
    codes[:], fit[:] = 0, 0
    assert np.array_equal(made.codes, CODES)
    assert np.array_equal(made.fit_rows, np.arange(600))


def test_the_default_split_is_two_thirds_at_random():
    made = Representation(CODES, FACTORS)
    assert (len(made.fit_rows), sorted([*made.fit_rows, *made.test_rows])) == (640, list(range(960)))
    assert len(np.unique(FACTORS[made.test_rows[:100], 0])) == 8


def test_shuffling_and_sampling_keep_rows_together():
    serial = np.arange(960)
    made = Representation(CODES, FACTORS, squared_errors=serial, raw_codes=-serial)
    for taken, size in ((made.shuffled(), 960), (made.sample(90), 90)):
        rows = taken.squared_errors.astype(int)
        assert (len(set(rows)), len(taken.fit_rows)) == (size, size * 2 // 3)
        assert np.array_equal(taken.codes, CODES[rows])
        assert np.array_equal(taken.factors, FACTORS[rows])
        assert np.array_equal(taken.raw_codes[:, 0], -rows)
        assert set(rows[taken.test_rows]) <= set(made.test_rows)


def test_binning_is_done_once():
    made = Representation(CODES, FACTORS)
    assert made.code_labels(10) is made.code_labels(10)
    assert made.code_labels(20).max() == 19
