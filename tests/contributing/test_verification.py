import json
import shutil
from pathlib import Path

import pytest

from dbench.cli.main import main
from dbench.contributing.repetition import expected_range
from dbench.contributing.submit import submit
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


def from_elsewhere(results, **scores):
    """As if other hardware had given the seeds these scores, each as an offset from what seed 0 gets here."""
    paths = record_paths(results)
    here = json.loads(paths[0].read_text())["scores"]
    for seed, path in enumerate(paths):
        edit_record(path, lambda record: record["environment"].update(hardware="another"))
        given = {name: here[name] + offsets[seed] for name, offsets in scores.items()}
        edit_record(path, lambda record: record["scores"].update(given))  # noqa: B023
    return here


def test_naming_other_hardware_does_not_loosen_rescoring(results, capsys):
    from_elsewhere(results, mig=[0.015] * 3)
    assert "mig is" in verify(capsys, 1, record_paths(results)[0], "--rescore")


def test_weights_from_other_hardware_may_score_a_little_otherwise_and_both_values_show(
    results, capsys, monkeypatch
):
    monkeypatch.setattr("dbench.training.devices._processor", lambda: "another")
    edit_record(path := record_paths(results)[0], shift("mig", 0.01))
    report = verify(capsys, 0, path, "--rescore")
    assert "tolerance 0.02: other hardware" in report and "in the record, but came out as" in report
    edit_record(path, shift("mig", 0.05))
    verify(capsys, 1, path, "--rescore")


def test_a_seed_retrained_elsewhere_is_judged_by_its_whole_rows_spread(results, capsys):
    here = from_elsewhere(results, mig=[0.3, 0.1, 0.2])["mig"]
    report = verify(capsys, 0, record_paths(results)[0], "--retrain", "0")
    assert f"mig is {here + 0.3:.3f} in the record and came out as {here:.3f}, within" in report
    assert "is trained too" not in report and "beyond the ranges printed above" in report


def test_a_steady_row_that_was_raised_is_refused_on_any_hardware(results, capsys):
    from_elsewhere(results, mig=[0.094, 0.095, 0.096])
    report = verify(capsys, 1, results, "--retrain", "0")
    assert report.count("MISMATCH") == 1 and "For seed 1, mig is" in report and "Verified" not in report


def test_one_stray_draw_does_not_refute_a_row(results, capsys):
    first, second, _ = (json.loads(path.read_text())["scores"]["mig"] for path in record_paths(results))
    assert abs(second - first) > 0.006
    from_elsewhere(results, mig=[second - first] * 3)
    assert "but seed 1 does not bear that out" in verify(capsys, 0, results, "--retrain", "0")


def test_a_lone_seed_from_elsewhere_has_no_spread_and_is_not_called_verified(results, capsys):
    from_elsewhere(results, mig=[0.09] * 3)
    for path in record_paths(results)[1:]:
        shutil.rmtree(path.parent)
    checked, unchecked = (
        verify(capsys, 0, results, "--retrain", "0").split("Verified")[1].split("Not checked")
    )
    assert "retrained" not in checked and "too few like seeds" in unchecked


def test_a_seed_that_diverged_elsewhere_need_not_here(results, capsys):
    from_elsewhere(results, mig=[0, 0.01, 0.05])
    call_failed(record_paths(results)[0])
    assert "is failed, but came out as ok" in verify(capsys, 0, results, "--retrain", "0")


@pytest.mark.slow
def test_honest_committed_seeds_are_seldom_outside_their_rows_range_twice():
    """Each seed and the next are left out of their row, and stand for two draws on other hardware."""
    alarms = []
    for folder in (Path(__file__).parents[2] / "leaderboards/records").glob("*/*/*/"):
        records = [one for path in record_paths(folder) if (one := json.loads(path.read_text()))["scores"]]
        about = {
            name: one for metric in records[0]["metrics"].values() for name, one in metric["scores"].items()
        }
        scores = {name: [one["scores"][name] for one in records] for name in records[0]["scores"]}
        for seed in range(len(records) if len(records) > 3 else 0):
            alarms.append(False)
            for name, values in scores.items():
                first, second, *others = values[seed:] + values[:seed]
                low, high = expected_range(others, len(scores), about[name]["range"])
                alarms[-1] |= max(first, second) < low or min(first, second) > high
    print(f"{sum(alarms)} of {len(alarms)}")
    assert len(alarms) > 100 and sum(alarms) <= 0.05 * len(alarms)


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
