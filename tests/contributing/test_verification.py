import json
import shutil
from pathlib import Path

import pytest

from dbench.cli.main import main
from dbench.config.spec import RunSpec
from dbench.contributing.submission.submit import submit
from dbench.results.record import failed_record, write_record
from tests.contributing.parts import edit_record, record_paths, snapshot


def verify(capsys, status, *words):
    before = snapshot(Path())
    capsys.readouterr()
    assert main(["verify", *map(str, words)]) == status
    assert snapshot(Path()) == before
    return "".join(capsys.readouterr())


def shift(score, amount):
    return lambda record: record["scores"].update({score: record["scores"][score] + amount})


def test_honest_runs_repeat_exactly(results, capsys):
    report = verify(capsys, 0, results, "--rescore", "--retrain", "1")
    assert (report.count("Rescored"), report.count("Retrained")) == (3, 1)
    assert report.count("tolerance 1e-06") == 4


def test_a_submitted_row_is_retrained_without_weights(results, capsys):
    submit([results], Path("board"), {})
    assert "Verified" in verify(capsys, 0, "board", "--retrain", "0")
    assert "Use --retrain" in verify(capsys, 2, "board", "--rescore")
    assert "seed 7" in verify(capsys, 2, "board", "--retrain", "7")


@pytest.mark.parametrize("flags", [["--rescore"], ["--retrain", "0"]])
def test_a_raised_score_is_caught(results, capsys, flags):
    edit_record(record_paths(results)[0], shift("mig", 0.001))
    assert "seed-0/result.json: mig is" in verify(capsys, 1, results, *flags)


def test_other_hardware_widens_the_tolerance_and_says_so(results, capsys):
    path = record_paths(results)[0]
    edit_record(path, lambda record: record["environment"].update(hardware="another"))
    edit_record(path, shift("mig", 0.01))
    assert "tolerance 0.02: other hardware" in verify(capsys, 0, path, "--rescore")
    edit_record(path, shift("mig", 0.05))
    verify(capsys, 1, path, "--rescore")
    assert "tolerance 0.1: other hardware" in verify(capsys, 0, path, "--retrain", "0")
    edit_record(path, lambda record: record["scores"].update(mse=0.8 * record["scores"]["mse"]))
    assert "mse is" in verify(capsys, 1, path, "--retrain", "0")


def test_a_seed_wrongly_called_failed_is_caught(results, capsys):
    path = record_paths(results)[0]
    write_record(path, failed_record(RunSpec.from_record(json.loads(path.read_text())), 3, "diverged"))
    assert "came out as ok" in verify(capsys, 1, results, "--retrain", "0")


def test_every_faulty_record_is_named(results, capsys):
    first, second, third = record_paths(results)
    first.write_text("{")
    second.write_text(second.read_text().replace('"weight": 1.0', '"weight": 2.0'))
    third.parent.rename(third.parent.with_name("seed-9"))
    report = verify(capsys, 1, results)
    assert "seed-0/result.json is not a valid" in report
    assert "no longer match its id" in report
    assert "seed-9/result.json is in the wrong folder" in report


def test_a_budget_that_is_not_the_protocols_is_caught(results, capsys):
    edit_record(record_paths(results)[0], lambda record: record["training"].update(steps=50))
    assert "differs from its protocol in training.steps" in verify(capsys, 1, results)


def test_a_record_outside_the_schema_is_caught(results, capsys):
    edit_record(record_paths(results)[0], lambda record: record.update(notices=7))
    assert "breaks the schema at $.notices" in verify(capsys, 1, results)
    assert main(["submit", "results"]) == 2


def test_a_duplicate_is_caught(results, trained, capsys):
    assert "is the same run as" in verify(capsys, 1, results, trained)


@pytest.mark.parametrize(("seed", "expected"), [(0, "cherry-picked"), (2, "made for other seeds")])
def test_a_seed_removed_after_submission_is_caught(results, capsys, seed, expected):
    (row,) = submit([results], Path("board"), {})
    shutil.rmtree(row / f"seed-{seed}")
    assert expected in verify(capsys, 1, "board")


def test_stored_text_is_a_value_and_never_gin(results, capsys):
    note = "'\ninclude 'missing.gin'\nmine.weight = 50"
    for path in record_paths(results):
        edit_record(path, lambda record: record["model"]["settings"].update(note=note))
    assert "Verified" in verify(capsys, 0, results, "--retrain", "0")
