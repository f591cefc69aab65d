import json
import os
import random
from importlib.resources import files

import jsonschema
import pytest

from dbench.config.spec import RunSpec
from dbench.errors import InputError
from dbench.reporting.collection import collect
from dbench.reporting.outputs import TEXT_FORMATS
from dbench.reporting.pages import lay_out
from dbench.results.record import failed_record, read_record, write_record
from tests.reporting.records import VERSION_1, record, store

SCHEMA = json.loads(files("dbench.results").joinpath("result.schema.json").read_text())
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)


def test_the_version_1_record_always_loads():
    found = read_record(VERSION_1)
    assert (found["id"], found["scores"]["dcimig"]) == ("14b944da4d4e9832", 0.053086261725142525)
    assert RunSpec.from_record(found).configuration_id.startswith("d0ae6c34")


def test_the_schema_describes_ok_and_failed_records(tmp_path):
    VALIDATOR.check_schema(SCHEMA)
    ok = read_record(VERSION_1)
    write_record(tmp_path / "result.json", failed_record(RunSpec.from_record(ok), 3, "diverged"))
    for one in (ok, read_record(tmp_path / "result.json")):
        VALIDATOR.validate(one)
        assert list(one) == SCHEMA["required"]


@pytest.mark.parametrize(
    "change",
    [
        {"status": "done"},
        {"status": "failed"},
        {"seed": -1},
        {"schema_version": 0},
        {"scores": {"mse": "0.1"}},
        {"scores": {"mse": True}},
        {"model": {}},
    ],
)
def test_a_record_outside_the_schema_is_refused(tmp_path, change):
    write_record(tmp_path / "result.json", record() | change)
    with pytest.raises(InputError, match="not a valid result record: it breaks the schema at"):
        read_record(tmp_path / "result.json")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("0.053086261725142525", "NaN", "NaN"),
        ("0.053086261725142525", "1e999", "1e999"),
        ("0.053086261725142525", "9" * 400, "a number beyond"),
        ("0.053086261725142525", '0.1, "dcimig": 0.9', "one key twice"),
        ("0.053086261725142525", '0.1, "mine": 0.9', "no metric accounts"),
        ('"notices": []', '"notices": ' + "[" * 50 + "]" * 50, "nested too deeply"),
        ('"seed": 0', '"seed": 1', "no longer match its id"),
        ('"steps": 20', '"steps": 21', "no longer match its id"),
        ('"schema_version": 1', '"schema_version": 2', "newer dbench"),
    ],
    ids=lambda text: text[:20],
)
def test_an_edited_record_is_refused_by_name(tmp_path, old, new, reason):
    path = tmp_path / "result.json"
    path.write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(InputError, match=reason) as caught:
        read_record(path)
    assert str(path) in str(caught.value) and str(tmp_path) not in caught.value.reason


def test_a_pipe_is_refused_rather_than_waited_on(tmp_path):
    os.mkfifo(tmp_path / "result.json")
    with pytest.raises(InputError, match="not a file"):
        read_record(tmp_path / "result.json")


def test_whatever_a_field_holds_the_record_is_either_named_or_shown(tmp_path):
    generator = random.Random(0)
    store(tmp_path, [record("vae", seed) for seed in range(2)])
    path = store(tmp_path, [record(seed=1), record()]) / "seed-0" / "result.json"
    outcomes = set()
    for _ in range(25):
        changed = place = record()
        while (
            isinstance(place[key := generator.choice(sorted(place))], dict)
            and place[key]
            and generator.random() < 0.8
        ):
            place = place[key]
        place[key] = generator.choice([None, True, -1, 1e300, 10**30, "", "x", [], [[]], {}, {"a": {}}])
        path.write_text(json.dumps(changed))
        found = collect([tmp_path])
        for render in TEXT_FORMATS.values():
            render(lay_out(found))
        counted = sum(len(row.records) for table in found.tables for row in table.rows)
        assert counted + sum(problem.fault for problem in found.problems) == 4
        outcomes.add(counted)
    assert outcomes == {3, 4}
