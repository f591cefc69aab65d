import json

import pytest

from dbench.errors import InputError
from dbench.results.row import read_row, update_row

CARD = {"description": "<b>é</b>", "authors": "", "source": "", "settings_tried": None}
HEAD = {"schema_version": 1, "configuration_id": "a"}


def test_an_update_keeps_the_other_sections_of_the_same_configuration(tmp_path):
    assert read_row(tmp_path) is None
    update_row(tmp_path, "a", udr={"x": 0.1}, card=CARD)
    update_row(tmp_path, "a", udr={"y": 0.2})
    assert read_row(tmp_path) == {**HEAD, "udr": {"y": 0.2}, "card": CARD}
    update_row(tmp_path, "b", udr={})
    assert "card" not in read_row(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        "{",
        "[]",
        pytest.param("[" * 100_000, id="deep"),
        {"schema_version": 1},
        HEAD | {"schema_version": 0},
        HEAD | {"udr": None},
        HEAD | {"udr": {"x": "1"}},
        HEAD | {"udr": {"x": True}},
        HEAD | {"udr": {"x": float("nan")}},
        HEAD | {"udr": {"x": 10**400}},
        HEAD | {"references": {"metrics": {"m": {}}, "exact": {}, "random": {}}},
        HEAD | {"card": CARD | {"settings_tried": 0}},
        HEAD | {"card": CARD | {"authors": ["a"]}},
    ],
)
def test_a_malformed_file_is_named(tmp_path, content):
    (tmp_path / "row.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError, match=r"row\.json is not a valid"):
        read_row(tmp_path)


def test_a_newer_file_is_neither_read_nor_replaced(tmp_path):
    (tmp_path / "row.json").write_text('{"schema_version": 2}')
    with pytest.raises(InputError, match="newer dbench"):
        update_row(tmp_path, "a", udr={})
    assert (tmp_path / "row.json").read_text() == '{"schema_version": 2}'
