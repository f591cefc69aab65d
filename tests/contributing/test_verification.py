import shutil
from pathlib import Path

import pytest

from dbench.cli.main import main
from dbench.contributing.submission.submit import submit
from tests.contributing.parts import call_failed, edit_record, record_paths, snapshot
from tests.reporting.records import record as stored_record
from tests.reporting.records import store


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


@pytest.mark.parametrize("flags", [["--rescore"], ["--retrain", "0"]])
def test_a_seed_wrongly_called_failed_is_caught(results, capsys, flags):
    call_failed(path := record_paths(results)[0])
    assert "came out as ok" in verify(capsys, 1, path, *flags)


def widen(record):
    record["scores"]["mig"] = 7.5
    record["metrics"]["mig"]["scores"]["mig"]["range"] = [0, 10]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (shift("mig", 7), "outside its range of 0 to 1"),
        (shift("mse", -7), "outside its range of 0 to"),
        (widen, "outside its range of 0 to 1"),
        (
            lambda record: (widen(record), record["metrics"]["mig"].update(version=0)),
            "outside its range of 0 to 1",
        ),
        (lambda record: record["scores"].pop("mig"), "lacks mig"),
        (
            lambda record: (record["scores"].pop("mig"), record["metrics"]["mig"]["scores"].clear()),
            "lacks mig",
        ),
        (
            lambda record: record["metrics"]["mse"]["scores"]["mse"].update(higher_is_better=True),
            "as that metric declares",
        ),
        (lambda record: record.update(status="failed", failure={"step": 1, "cause": ""}), "but was scored"),
    ],
)
def test_impossible_and_missing_scores_are_caught_from_the_record_alone(results, capsys, change, expected):
    edit_record(record_paths(results)[1], change)
    report = verify(capsys, 1, results)
    assert expected in report and "Verified" not in report


def test_one_part_of_a_metric_cannot_be_deleted(tmp_path, capsys):
    made = stored_record(protocol="smoke", protocol__custom=True)
    assert "Verified" in verify(capsys, 0, store(tmp_path / "results", [made]))
    del made["scores"]["dci_rf/disentanglement"]
    assert "lacks dci_rf/disentanglement" in verify(capsys, 1, store(tmp_path / "results", [made]))


def test_a_metric_removed_after_submission_is_caught(results, capsys):
    (row,) = submit([results], Path("board"), {})
    for path in record_paths(row):
        edit_record(path, lambda record: (record["metrics"].pop("mig"), record["scores"].pop("mig")))
        assert "lacks mig" in verify(capsys, 1, "board")


def test_the_last_line_says_what_was_not_checked(results, capsys):
    def unchecked(*flags):
        return (
            verify(capsys, 0, results, *flags)
            .split("Verified: ")[1]
            .splitlines()[0]
            .split("Not checked: ")[1]
        )

    call_failed(path := record_paths(results)[2])
    path.with_name("weights.pt").unlink()
    assert "the scores and parameter counts in 2 runs" in unchecked()
    rest = unchecked("--rescore")
    assert (
        "scores" not in rest and "1 failed run would fail again" in rest and "the weights of 3 runs" in rest
    )


def test_damaged_weights_are_not_trained_again_and_called_rescored(results, capsys):
    record_paths(results)[0].with_name("weights.pt").write_text("damaged")
    assert "weights.pt" in verify(capsys, 2, results, "--rescore")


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
