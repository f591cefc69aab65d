from typing import Annotated, Literal

import numpy as np
import pytest

from dbench.errors import InputError
from dbench.settings import ADDED_LATER, Momentum, PositiveInt, resolve_settings


def target(
    context,
    *,
    rate: float = 1.0,
    count: PositiveInt = 2,
    flag: bool = False,
    mode: Literal["a", "b"] = "a",
    betas: tuple[Momentum, Momentum] = (0.9, 0.5),
    sizes: tuple[int, ...] | None = None,
    bare=4,
    newer: Annotated[int, ADDED_LATER] = 0,
):
    pass


def test_equal_values_have_one_form():
    given = {"rate": 4, "count": 1e3, "betas": [0, 0.5], "sizes": [np.int64(1), 2.0], "bare": 0.5}
    assert repr(resolve_settings("m", target, given)) == repr(
        {
            "rate": 4.0,
            "count": 1000,
            "flag": False,
            "mode": "a",
            "betas": (0.0, 0.5),
            "sizes": (1, 2),
            "bare": 0.5,
        }
    )


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("rate", "4", "a number"),
        ("rate", True, "a number"),
        ("rate", float("inf"), "a number"),
        ("count", 0, "a whole number of at least 1"),
        ("count", 2.5, "a whole number"),
        ("flag", 1, "True or False"),
        ("mode", "c", "'a' or 'b'"),
        ("betas", [0.9], "a list of 2 items"),
        ("betas", [0.9, 1], "below 1"),
        ("sizes", 3, "or None"),
        ("bare", "4", "a number"),
    ],
)
def test_a_wrong_value_is_refused_with_what_is_wanted(name, value, wanted):
    with pytest.raises(InputError, match=f"m.{name} must be .*{wanted}"):
        resolve_settings("m", target, {name: value})


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean rate"):
        resolve_settings("m", target, {"rat": 1})


def test_a_setting_added_later_shows_only_away_from_its_default():
    assert "newer" not in resolve_settings("m", target, {"newer": 0})
    assert resolve_settings("m", target, {"newer": 1})["newer"] == 1


def test_a_setting_without_a_default_must_be_given():
    with pytest.raises(InputError, match="has no default"):
        resolve_settings("m", lambda *, beta: None, {})
