"""Seeds, workers, metrics and threads that fail."""

import json
import os
import signal
import sys
import threading

import pytest

from dbench.cli.main import main
from dbench.errors import InputError
from dbench.execution import life
from dbench.execution.dispatch import Progress
from tests.execution.stage import ALL_STEPS, STEPS


def test_one_seed_of_three_diverges(stage, undisturbed, capsys):
    stage.cue("seed-1-step-7", "diverge")
    assert stage.on_workers("--seeds", 3) == 1
    table, errors = capsys.readouterr()
    assert "2 of 3" in table
    assert "seed 1 failed at step 7: diverged: loss is nan" in errors
    assert stage.record(1)["failure"] == {"step": 7, "cause": "diverged: loss is nan"}
    assert [stage.result(0), stage.result(2)] == [undisturbed[0], undisturbed[2]]
    assert main(["status", str(stage.out)]) == 0
    assert "seed 1: failed at step 7 of 20: diverged" in capsys.readouterr().out

    stage.clear("seed-1-step-7")
    before = [stage.files(seed) for seed in range(3)]
    assert stage.serially("--seeds", 3) == 1
    assert [stage.files(seed) for seed in range(3)] == before
    # The last checkpoints already held NaN, so this must start afresh.
    assert stage.serially("--seeds", 3, "--retry-failed") == 0
    assert stage.result(1) == undisturbed[1]
    assert [stage.files(0), stage.files(2)] == [before[0], before[2]]


def test_a_crash_is_recorded_without_paths_and_a_retry_resumes(stage, undisturbed, capsys):
    stage.cue("seed-0-step-7", "crash")
    assert stage.serially("--seeds", 2) == 1
    assert stage.record(0)["failure"] == {"step": 7, "cause": "RuntimeError: cannot open seed-0-step-7"}
    assert "error.log" in capsys.readouterr().err
    assert "puppet.py" in (stage.run(0) / "error.log").read_text()
    assert stage.result(1) == undisturbed[1]
    stage.clear("seed-0-step-7")
    assert stage.serially("--retry-failed") == 0
    assert (stage.steps(0), stage.result(0)) == (ALL_STEPS, undisturbed[0])
    assert not (stage.run(0) / "error.log").exists()


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_a_killed_worker_fails_its_seed_alone(stage, undisturbed, number, capsys):
    stage.cue("seed-0-step-7", "wait")
    killer = threading.Thread(target=lambda: os.kill(stage.waiter("seed-0-step-7"), number), daemon=True)
    killer.start()
    assert stage.on_workers("--seeds", 2) == 1
    assert "1 of 2" in capsys.readouterr().out
    failure = stage.record(0)["failure"]
    assert 1 <= failure["step"] <= 6  # the last that it reported
    assert f"ended by signal {number}" in failure["cause"]
    assert stage.states() == ["failed", "finished"]
    stage.clear("seed-0-step-7")
    assert stage.serially("--seeds", 2, "--retry-failed") == 0
    assert [stage.result(0), stage.result(1)] == undisturbed[:2]
    assert stage.steps(0) == ALL_STEPS


def test_a_failing_metric_keeps_the_weights_and_the_other_scores(stage, undisturbed, capsys):
    stage.cue("metric", "crash")
    assert stage.serially("--metrics", "fickle,mse") == 1
    assert "the metric fickle failed" in capsys.readouterr().err
    assert list(stage.record(0)["scores"]) == ["mse"]
    assert main(["status", str(stage.out)]) == 0
    assert "finished: the metric fickle failed" in capsys.readouterr().out
    weights = stage.files(0)["weights.pt"]
    stage.clear("metric")
    assert stage.serially("--metrics", "fickle,mse") == 0
    assert stage.record(0)["scores"]["fickle"] == undisturbed[0][1]["fickle"]
    assert (stage.files(0)["weights.pt"], stage.steps(0)) == (weights, ALL_STEPS)


@pytest.mark.slow
def test_a_metric_that_kills_its_worker_keeps_the_weights(stage, undisturbed):
    stage.cue("metric", "die")
    assert stage.on_workers() == 1
    assert stage.record(0)["failure"]["step"] == STEPS
    assert stage.serially("--metrics", "none", "--retry-failed") == 0
    record = stage.files(0)["result.json"]
    assert stage.on_workers() == 1
    assert stage.files(0)["result.json"] == record
    stage.clear("metric")
    assert stage.serially() == 0
    assert (stage.steps(0), stage.result(0)) == (ALL_STEPS, undisturbed[0])


def test_a_crash_while_adding_scores_keeps_the_record(stage, capsys):
    assert stage.serially("--metrics", "none") == 0
    record = stage.files(0)["result.json"]
    stage.cue("encode", "crash")
    assert stage.serially() == 1
    assert "could not be scored" in capsys.readouterr().err
    assert stage.files(0)["result.json"] == record
    assert main(["status", str(stage.out), "--json"]) == 0
    (run,) = json.loads(capsys.readouterr().out)
    assert run["state"] == "stopped"
    assert "RuntimeError" in run["cause"]


def test_an_error_in_the_dispatcher_ends_the_command_and_its_workers(stage, monkeypatch):
    workers = []

    def follow(self, jobs):
        workers.append(stage.waiter("seed-0-step-2"))
        raise ZeroDivisionError

    monkeypatch.setattr(Progress, "follow", follow)
    stage.cue("seed-0-step-2", "wait")
    with pytest.raises(ZeroDivisionError):
        stage.on_workers("--seeds", 2)
    with pytest.raises(ProcessLookupError):
        os.kill(workers[0], 0)
    assert stage.states() == ["stopped", "planned"]


@pytest.mark.parametrize("python", ["missing", "broken"])
def test_a_worker_that_cannot_start_fails_no_seed(stage, monkeypatch, capsys, python):
    (stage.folder / "broken").write_text("#!/bin/sh\nexit 3\n")
    (stage.folder / "broken").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(stage.folder / python))
    assert stage.on_workers("--seeds", 2) == 1
    assert "worker process" in capsys.readouterr().err
    assert stage.states() == ["planned", "planned"]


def test_an_unusable_device_fails_no_seed(stage, undisturbed, monkeypatch, capsys):
    def refuse(device):
        raise InputError("The device cuda:0 does not work: no kernel image.")

    with monkeypatch.context() as patch:
        patch.setattr(life, "require_working", refuse)
        assert stage.serially("--seeds", 3) == 1
    errors = capsys.readouterr().err
    assert errors.startswith("Running on the CPU")
    assert errors.count("no kernel image. No seed counts as failed.") == 1
    assert stage.states() == ["planned"] * 3


def test_a_device_that_gives_out_during_a_run_leaves_it_to_be_resumed(stage, undisturbed, capsys):
    stage.cue("seed-0-step-7", "no memory")
    assert stage.on_workers("--seeds", 2) == 1
    assert "lower --jobs" in capsys.readouterr().err
    assert stage.states() == ["stopped", "planned"]
    stage.clear("seed-0-step-7")
    assert stage.serially() == 0
    assert (stage.steps(0), stage.result(0)) == (ALL_STEPS, undisturbed[0])
