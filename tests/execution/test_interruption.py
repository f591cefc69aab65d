"""Signals to real commands, and commands side by side."""

import os
import random
import signal
import time

import pytest

from tests.execution.stage import ALL_STEPS, wait_until

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("send", "number", "status"),
    [
        pytest.param(os.killpg, signal.SIGINT, 130, id="ctrl-c"),
        pytest.param(os.kill, signal.SIGKILL, -9, id="kill-command", marks=slow),
        pytest.param(os.kill, signal.SIGINT, 130, id="interrupt-command", marks=slow),
        pytest.param(os.kill, signal.SIGTERM, -15, id="terminate-command", marks=slow),
        pytest.param(os.killpg, signal.SIGTERM, -15, id="terminate-group", marks=slow),
        pytest.param(os.killpg, signal.SIGKILL, -9, id="kill-group", marks=slow),
    ],
)
def test_a_signal_leaves_no_worker_and_the_run_resumes_exactly(stage, undisturbed, send, number, status):
    stage.cue("seed-1-step-8", "wait")
    # A shell starts background jobs, these tests perhaps, with Ctrl-C ignored.
    command = stage.start("--seeds", 3, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    stage.waiter("seed-1-step-8")
    assert stage.states() == ["finished", "running", "planned"]
    finished = stage.files(0)

    send(command.pid, number)
    ended, _, errors = command.finish()
    assert ended == status
    assert "Traceback" not in errors
    assert ("carries on" in errors) == (number == signal.SIGINT)
    wait_until(lambda: stage.states() == ["finished", "stopped", "planned"])

    stage.clear("seed-1-step-8")
    assert stage.serially("--seeds", 3) == 0
    assert [stage.result(seed) for seed in range(3)] == undisturbed[:3]
    assert [stage.steps(seed) for seed in range(3)] == [ALL_STEPS] * 3
    assert stage.files(0) == finished
    left = {path.name for path in stage.run(1).glob("[!.]*")}
    assert left == {"result.json", "weights.pt", "history.csv", "plugins"}


@slow
def test_kills_at_random_moments_change_nothing(stage, undisturbed):
    """With a checkpoint at every step, many of these land in the middle of a write."""
    moments = random.Random(0)

    def steps_taken():
        return sum(len(stage.steps(seed)) for seed in range(4))

    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL, signal.SIGKILL):
        goal, command = steps_taken() + moments.randint(1, 12), stage.start("--seeds", 4, "--jobs", 2)
        wait_until(
            lambda goal=goal, command=command: steps_taken() >= goal or command.process.poll() is not None
        )
        time.sleep(moments.random() / 50)
        command.process.send_signal(number)
        command.finish()
        assert "failed" not in stage.states()
    assert stage.start("--seeds", 4).finish()[0] == 0
    assert [stage.result(seed) for seed in range(4)] == undisturbed
    assert not list(stage.out.glob("*/*/*/*/.partial-*"))


@slow
def test_two_commands_share_one_folder(stage, undisturbed):
    stage.cue("seed-0-step-5", "wait")
    first = stage.start("--seeds", 3)
    stage.waiter("seed-0-step-5")
    second = stage.start("--seeds", 3)
    second.read_until("Another command is at work")
    wait_until(lambda: stage.states() == ["running", "finished", "finished"])
    stage.clear("seed-0-step-5")
    (first_status, first_table, _), (second_status, second_table, _) = first.finish(), second.finish()
    assert (first_status, second_status) == (0, 0)
    assert first_table == second_table
    assert [stage.steps(seed) for seed in range(3)] == [ALL_STEPS] * 3
    assert [stage.result(seed) for seed in range(3)] == undisturbed[:3]


@slow
def test_a_command_takes_over_from_one_that_is_killed(stage, undisturbed):
    stage.cue("seed-0-step-5", "wait")
    first = stage.start()
    stage.waiter("seed-0-step-5")
    second = stage.start()
    second.read_until("Another command is at work")
    first.kill()
    stage.clear("seed-0-step-5")
    assert second.finish()[0] == 0
    assert (stage.steps(0), stage.result(0)) == (ALL_STEPS, undisturbed[0])


@slow
@pytest.mark.parametrize("builder_dies", [False, True])
def test_two_commands_share_one_cold_cache(stage, undisturbed, builder_dies):
    stage.cue("slab-1", "wait")
    first = stage.start("--seeds", 2)
    stage.waiter("slab-1")
    second = stage.start("--seeds", 2)
    second.read_until("Waiting for another process")
    if builder_dies:
        first.kill()
    stage.clear("slab-1")
    assert second.finish()[0] == 0
    assert builder_dies or first.finish()[0] == 0
    assert len(stage.log("cache.builds")) == 1 + builder_dies
    assert [stage.steps(seed) for seed in range(2)] == [ALL_STEPS] * 2
    assert [stage.result(seed) for seed in range(2)] == undisturbed[:2]
