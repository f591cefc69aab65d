"""Scores during training, and unfinished runs."""

import csv
import json
import time
from pathlib import Path

import pytest
import torch

import dbench
from dbench.cli.main import main
from dbench.evaluation import trained
from dbench.models.contract import Losses
from dbench.training.history import History


def history(folder):
    return list(csv.DictReader((folder / "history.csv").read_text().splitlines()))


@pytest.fixture
def stopped(stage):
    stage.cue("seed-0-step-13", "interrupt")
    assert stage.serially("--score-every", 6) == 130
    stage.clear("seed-0-step-13")
    return stage


def test_watching_changes_no_result_and_its_curve_survives_a_resume(stopped, undisturbed):
    before = history(stopped.run(0))
    assert stopped.serially("--score-every", 6) == 0
    assert stopped.result(0)[:3] == undisturbed[0][:3]
    rows = history(stopped.run(0))
    assert list(rows[0]) == ["step", "loss", "scored_rows", "dcimig", "mig", "mse"]
    assert rows[:3] == before
    assert [row["step"] for row in rows if row["mse"]] == ["6", "12", "18", "20"]
    assert [f"{row['step']},{row['loss']}" for row in rows if row["loss"]] == undisturbed[0][3].split()[1:]


@pytest.mark.parametrize(
    ("model", "bindings"),
    [
        ("dae", []),
        (
            "torus_vae",
            ["training.components=8", "training.reconstruction='squared_error'", "networks.family='mlp'"],
        ),
    ],
)
def test_the_last_watched_scores_are_the_final_ones_for_a_model_that_calibrates(tmp_path, model, bindings):
    request = ["run", "--model", model, "--dataset", "xy", "--protocol", "smoke", "--metrics", "mig,mse"]
    request += [word for binding in bindings for word in ("--bind", binding)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dbench.execution.jobs.Job.plugins", lambda job: None)
        assert main([*request, "--score-every", "10", "--out", str(tmp_path)]) == 0
    (record,) = tmp_path.rglob("result.json")
    for name, value in json.loads(record.read_text())["scores"].items():
        assert float(history(record.parent)[-1][name]) == pytest.approx(value, rel=1e-6)


def test_scoring_is_off_the_clock(stage, monkeypatch):
    clock, skipped, score = time.monotonic, [], trained.score_representation
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(skipped))
    monkeypatch.setattr(trained, "score_representation", lambda *given: skipped.append(1e6) or score(*given))
    assert stage.serially("--score-every", 10) == 0
    assert len(skipped) == 2
    assert 0 < stage.record(0)["timings"]["training_seconds"] < 1e6


def test_a_watched_metric_that_fails_stops_nothing(stage, capsys):
    stage.cue("metric", "crash")
    watched = ["--bind", "evaluation.watched=['fickle', 'mse']", "--metrics", "mse"]
    assert stage.serially("--score-every", 10, *watched) == 0
    assert "fickle failed" in capsys.readouterr().err
    assert history(stage.run(0))[-1]["mse"]


@pytest.mark.slow
def test_history_and_status_are_current_during_a_run(stage, capsys):
    stage.cue("seed-0-step-10", "wait")
    stage.cue("seed-0-step-12", "wait")
    stage.start("--score-every", 5)
    stage.waiter("seed-0-step-10")
    time.sleep(1.1)  # until the next note is due
    stage.clear("seed-0-step-10")
    stage.waiter("seed-0-step-12")
    last = history(stage.run(0))[-1]
    assert last["step"] == "10"
    assert main(["status", str(stage.out)]) == 0
    assert (
        f"of 20 (loss {float(last['loss']):.4g}, dcimig {float(last['dcimig']):.4g})"
        in capsys.readouterr().out
    )


def test_tensorboard_gets_the_same_curves(stopped):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert stopped.serially("--score-every", 6, "--tensorboard") == 0
    events = EventAccumulator(str(stopped.run(0) / "tensorboard")).Reload()
    for tag in ("losses/loss", "scores/mse", "scores/dcimig"):
        name = tag.partition("/")[2]
        expected = {int(row["step"]): float(row[name]) for row in history(stopped.run(0)) if row[name]}
        assert {one.step: one.value for one in events.Scalars(tag)} == pytest.approx(expected, rel=1e-6)


def test_an_unfinished_run_opens_and_is_scored_but_stays_out_of_tables(stopped, capsys, caplog):
    files, watched = stopped.files(0), history(stopped.run(0))[-1]
    assert main(["evaluate", str(stopped.out), "--metrics", "mse"]) == 0
    report = capsys.readouterr().out
    assert "unfinished, from its checkpoint at step 12 of 20" in report
    assert f"mse  {float(watched['mse']):.4f}" in report
    state = torch.get_rng_state()
    assert dbench.load_model(stopped.run(0)).encode(torch.zeros(3, 1, 16, 16)).shape == (3, 2)
    assert "step 12 of 20" in caplog.text
    assert torch.equal(torch.get_rng_state(), state)
    assert stopped.files(0) == files


def test_loading_a_model_leaves_the_callers_random_numbers_alone(stage):
    assert stage.serially() == 0
    state = torch.get_rng_state()
    dbench.load_model(stage.run(0))
    assert torch.equal(torch.get_rng_state(), state)


def test_a_logged_value_does_not_pass_for_the_score_of_the_same_name():
    log = History(steps=1)
    log.add(1, Losses(torch.tensor(3.0), mse=torch.tensor(2.0)))
    log.scores.append({"step": 1, "scored_rows": 9, "mse": 0.5})
    assert log.as_csv() == "step,loss,logged_mse,scored_rows,mse\n1,3,2,9,0.5\n"


def test_an_unfinished_run_is_drawn_alone_and_beside_finished_ones(stopped, capsys):
    plot = [
        "plot",
        str(stopped.out),
        "--figures",
        "scores,reconstructions",
        "--out",
        str(stopped.folder / "figures"),
    ]
    assert main(plot) == 0
    paths, notices = capsys.readouterr()
    assert [Path(path).name for path in paths.split()] == [
        "reconstructions-seed-0-unfinished.png",
        "scores-by-step.png",
    ]
    assert "unfinished, from its checkpoint at step 12" in notices
    assert stopped.serially("--seeds", "1-1", "--score-every", 6) == 0
    capsys.readouterr()
    assert main(plot) == 0
    assert len(capsys.readouterr().out.split()) == 3
    assert main(["leaderboard", str(stopped.out), "--format", "json"]) == 0
    (table,) = json.loads((stopped.out / "leaderboard" / "leaderboard.json").read_text())["tables"]
    assert [row["seeds"] for row in table["rows"]] == [[1]]
