"""Whole commands on a GPU's path, with real workers and the stand-in for a GPU."""

import json
import os
import re
import signal
import threading
from pathlib import Path

import pytest

from dbench.cli.main import main
from dbench.execution import dispatch
from tests import stand_in_gpu
from tests.execution.conftest import staged
from tests.execution.stage import ALL_STEPS, STEPS, wait_until

slow = pytest.mark.slow
MODEL = ["--plugin", Path(__file__).with_name("marionette.py"), "--model", "marionette"]
REQUEST = [*MODEL, "--bind", f"training.learning_rate={2**-10}"]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """Seeds 0 to 4, eagerly and one after another."""
    with staged(tmp_path_factory.mktemp("alone")) as stage:
        stage.settings = REQUEST
        assert stage.serially("--seeds", 5) == 0
        return [stage.result(seed) for seed in range(5)]


@pytest.fixture
def gpus(monkeypatch):
    stand_in_gpu.install(monkeypatch.setattr)
    monkeypatch.setattr(dispatch, "choose_devices", lambda request: names)
    monkeypatch.setattr(dispatch, "cpu_count", lambda: 2)
    return (names := ["cpu:0"])


@pytest.fixture
def stage(stage, gpus):
    stage.settings = REQUEST
    return stage


def run(stage, *flags):
    return main(stage.arguments(*flags))


def workers(stage, *seeds):
    return {pid for seed in seeds for pid in stage.log(f"seed-{seed}.workers")}


def meanwhile(action):
    threading.Thread(target=action, daemon=True).start()


def test_a_cohort_gives_each_seed_its_own_result_and_its_share_of_the_time(stage, alone, capsys):
    stage.cue("seed-1-step-7", "diverge")
    stage.cue("metric", "wait")
    scorers = []

    def release_the_metric():
        """Only once every seed is trained, which shows that scoring holds none of them up."""
        wait_until(lambda: stage.log("metric.waiting") and stage.steps(4) == ALL_STEPS)
        scorers.extend(stage.log("metric.waiting"))
        stage.clear("metric")

    meanwhile(release_the_metric)
    assert run(stage, "--seeds", 5, "--jobs", 3) == 1
    assert "3 at a time" in capsys.readouterr().err
    assert stage.record(1)["failure"] == {"step": 7, "cause": "diverged: loss is nan"}
    assert [stage.result(seed) for seed in (0, 2, 3, 4)] == [alone[seed] for seed in (0, 2, 3, 4)]
    assert len(workers(stage, *range(5))) == 1
    assert workers(stage, 0).isdisjoint(scorers)
    environment = stage.record(2)["environment"]
    assert environment["replayed"] and 2 < environment["runs_on_device"] <= 3
    saved = stage.weights(2)
    assert stage.record(2)["timings"]["training_seconds"] == pytest.approx(
        saved["elapsed"] / environment["runs_on_device"], rel=0.02
    )
    assert not list(stage.out.rglob(".codes.pt"))


@slow
def test_a_run_that_raises_fails_alone(stage, alone):
    stage.cue("seed-1-step-7", "crash")
    assert run(stage, "--seeds", 3) == 1
    assert stage.record(1)["failure"] == {"step": 7, "cause": "RuntimeError: cannot open seed-1-step-7"}
    assert [(stage.result(seed), stage.steps(seed)) for seed in (0, 2)] == [
        (alone[seed], ALL_STEPS) for seed in (0, 2)
    ]


@slow
def test_the_runs_of_a_dead_worker_resume_singly_and_only_the_culprit_is_blamed(stage, alone, capsys):
    stage.cue("seed-1-step-9", "die")
    assert run(stage, "--seeds", 3) == 1
    assert capsys.readouterr().err.count("Its runs resume, each in a worker of its own") == 1
    assert "ended by signal 9" in stage.record(1)["failure"]["cause"]
    assert [stage.result(0), stage.result(2)] == [alone[0], alone[2]]


@slow
def test_a_worker_that_is_killed_from_outside_fails_no_seed(stage, alone):
    stage.cue("seed-1-step-9", "wait")

    def kill():
        os.kill(stage.waiter("seed-1-step-9"), signal.SIGKILL)
        stage.clear("seed-1-step-9")

    meanwhile(kill)
    assert run(stage, "--seeds", 2) == 0
    assert [stage.result(0), stage.result(1)] == alone[:2]
    assert stage.steps(0).count(1) == 1


@slow
def test_a_false_promise_goes_on_eagerly_with_the_right_result_and_one_line(stage, capsys):
    counting = ("--bind", "marionette.counts=True", "--seeds", 3)
    assert run(stage, *counting) == 0
    (line,) = re.findall(".*is not replayed.*", capsys.readouterr().err)
    assert "a step changes model.count" in line
    assert not stage.record(0)["environment"]["replayed"]
    results = [stage.result(seed) for seed in range(3)]
    stage.out = stage.folder / "eager"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch, "choose_devices", lambda request: ["cpu"])
        assert stage.serially(*counting) == 0
    assert results == [stage.result(seed) for seed in range(3)]


@slow
def test_every_gpu_gets_a_worker_and_a_cohort_takes_any_mix_of_models(stage, gpus):
    gpus.append("cpu:1")
    assert run(stage, "--model", "marionette,dae", "--seeds", 4) == 0
    records = [json.loads(path.read_text()) for path in stage.out.rglob("result.json")]
    assert [one["environment"]["replayed"] for one in records] == [True] * 8
    assert all(1 < one["environment"]["runs_on_device"] <= 4 for one in records)


@slow
def test_a_cohort_shrinks_when_memory_runs_out(stage, alone, capsys):
    stage.cue("seed-2-step-5", "no memory")
    meanwhile(lambda: wait_until(lambda: len(stage.steps(0)) > 12) and stage.clear("seed-2-step-5"))
    assert run(stage, "--seeds", 3) == 0
    assert "out of memory" in capsys.readouterr().err
    assert [stage.result(seed) for seed in range(3)] == alone[:3]


@slow
def test_a_slow_watched_score_holds_up_no_neighbour(stage, alone):
    stage.cue("metric", "wait")
    meanwhile(
        lambda: (
            wait_until(lambda: all(stage.steps(one) == ALL_STEPS for one in (0, 1))) and stage.clear("metric")
        )
    )
    watched = ("--score-every", 10, "--bind", "evaluation.watched=['fickle']", "--checkpoint-seconds", 99)
    assert run(stage, "--seeds", 2, *watched) == 0
    for seed in (0, 1):
        *result, history = stage.result(seed)
        assert tuple(result) == alone[seed][:3]
        assert [line.split(",")[0] for line in history.split()[1:] if line[-1] != ","] == ["10", str(STEPS)]


@slow
def test_a_full_disk_stops_a_cohort_and_fails_no_seed(stage, alone, capsys):
    stage.cue("seed-1-step-8", "full disk")
    assert run(stage, "--seeds", 4, "--jobs", 2) == 1
    assert "No space left on device. Finished runs are safe" in capsys.readouterr().err
    assert stage.states() == ["stopped", "stopped", "planned", "planned"]
    stage.clear("seed-1-step-8")
    assert run(stage, "--seeds", 4) == 0
    assert [stage.result(seed) for seed in range(4)] == alone[:4]


def test_code_from_a_notebook_is_replayed_too_and_resumes(stage, alone):
    stage.cue("seed-0-step-9", "interrupt")
    assert stage.serially() == 130
    stage.clear("seed-0-step-9")
    assert stage.serially() == 0
    assert (stage.result(0), stage.steps(0)) == (alone[0], ALL_STEPS)
    assert stage.record(0)["environment"]["replayed"]


def test_a_plan_and_an_estimate_know_of_cohorts(stage, capsys):
    assert run(stage, "--model", "marionette,puppet", "--seeds", 5, "--estimate") == 0
    report = capsys.readouterr().out
    assert "10 of 10 runs remain, 8 at a time on cpu:0" in report
    assert re.search(r"marionette on specks: [\d.]+ ms a step, replayed 8 at a time", report)
    assert re.search(r"puppet on specks: [\d.]+ ms a step, \d+ seconds", report)
