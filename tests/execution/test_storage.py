"""Full disks and damaged files."""

import os
import resource
import shutil
import subprocess

import pytest
import torch

from tests.execution.stage import ALL_STEPS, STEPS


def flip_a_bit(path):
    """In the middle of the tensors, where torch itself would not notice."""
    stored = torch.load(path, weights_only=True)
    model = stored["state"].get("trainer", stored["state"])["model"]
    content = bytearray(path.read_bytes())
    content[content.index(max(model.values(), key=torch.numel).contiguous().numpy().tobytes()[:4])] ^= 1
    path.write_bytes(content)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def interrupt(stage, cue, *flags):
    stage.cue(cue, "interrupt")
    assert stage.serially(*flags) == 130
    stage.clear(cue)


@pytest.mark.parametrize("damage", [flip_a_bit, truncate])
@pytest.mark.parametrize(("cue", "file"), [("seed-0-step-8", "checkpoint.pt"), ("metric", "weights.pt")])
def test_an_unfinished_run_with_a_damaged_file_starts_again(stage, undisturbed, capsys, damage, cue, file):
    interrupt(stage, cue)
    damage(stage.run(0) / file)
    assert stage.serially() == 0
    assert f"{file} is damaged" in capsys.readouterr().err
    assert stage.steps(0)[-STEPS:] == ALL_STEPS
    assert stage.result(0) == undisturbed[0]


def test_another_seeds_checkpoint_is_not_used(stage, undisturbed):
    interrupt(stage, "seed-0-step-8")
    interrupt(stage, "seed-1-step-4", "--seeds", "1-1")
    shutil.copy(stage.run(0) / "checkpoint.pt", stage.run(1))
    assert stage.serially("--seeds", 2) == 0
    assert [stage.result(0), stage.result(1)] == undisturbed[:2]


def test_a_newer_checkpoint_is_kept_and_fails_no_seed(stage, capsys):
    interrupt(stage, "seed-0-step-8")
    torch.save({"format_version": 99}, stage.run(0) / "checkpoint.pt")
    assert stage.serially() == 1
    assert "Upgrade dbench" in capsys.readouterr().err
    assert stage.states() == ["stopped"]
    assert (stage.run(0) / "checkpoint.pt").exists()


def test_damaged_weights_cost_a_finished_run_none_of_its_scores(stage, capsys):
    assert stage.serially("--seeds", 2) == 0
    flip_a_bit(stage.run(0) / "weights.pt")
    before = stage.files(0)
    assert stage.serially("--seeds", 2, "--metrics", "mse") == 1
    assert "weights.pt is damaged. Restore it" in capsys.readouterr().err
    assert all(stage.files(0)[name] == before[name] for name in ("result.json", "weights.pt"))
    assert set(stage.record(1)["scores"]) == {"fickle", "mse"}


def test_a_damaged_record_is_named_and_is_rebuilt_from_the_weights(stage, undisturbed, capsys):
    assert stage.serially("--seeds", 2) == 0
    truncate(record := stage.run(0) / "result.json")
    assert stage.serially("--seeds", 2) == 2
    assert f"{record} is not a valid result record" in capsys.readouterr().err
    assert stage.states() == ["failed", "finished"]
    record.unlink()
    assert stage.serially("--seeds", 2) == 0
    assert (stage.steps(0), stage.result(0)) == (ALL_STEPS, undisturbed[0])


@pytest.mark.slow
def test_a_file_size_limit_stops_the_command_and_loses_nothing(stage, undisturbed):
    assert stage.serially() == 0
    interrupt(stage, "seed-1-step-8", "--seeds", 2)
    finished, checkpoint = stage.files(0), stage.files(1)["checkpoint.pt"]
    limit = len(checkpoint[1]) // 2
    command = stage.start(
        "--seeds", 3, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    status, _, errors = command.finish()
    assert status == 1
    assert "File too large. Finished runs are safe" in errors
    assert "Traceback" not in errors
    assert stage.states() == ["finished", "stopped", "planned"]
    assert (stage.files(0), stage.files(1)["checkpoint.pt"]) == (finished, checkpoint)
    assert not list(stage.out.rglob(".partial-*"))
    assert stage.serially("--seeds", 3) == 0
    assert [stage.result(seed) for seed in range(3)] == undisturbed[:3]


@pytest.fixture
def small_disk(stage):
    """Moves the results to a tmpfs that is mounted in a namespace of its own, and goes with it."""
    script = 'mount -t tmpfs -o size=1m tmpfs "$0" && echo mounted && read line'
    stage.out.mkdir()
    if not shutil.which("unshare"):
        pytest.skip("needs unshare")
    words = ["unshare", "--mount", "sh", "-c", script, stage.out]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs the right to mount a tmpfs")
        stage.out = type(stage.out)(f"/proc/{holder.pid}/root{stage.out}")
        yield


@pytest.mark.slow
@pytest.mark.parametrize("cue", ["seed-1-step-8", "metric"])
def test_a_disk_that_fills_up(stage, undisturbed, small_disk, cue):
    assert stage.serially() == 0
    finished = stage.files(0)
    stage.cue(cue, "wait")
    command = stage.start("--seeds", 3)
    stage.waiter(cue)
    with (stage.out / "ballast").open("wb", buffering=0) as ballast, pytest.raises(OSError, match="No space"):
        while True:
            ballast.write(os.urandom(4096))
    stage.clear(cue)
    status, _, errors = command.finish()
    assert status == 1
    assert "No space left on device. Finished runs are safe" in errors
    assert "Traceback" not in errors
    assert stage.files(0) == finished
    (stage.out / "ballast").unlink()
    assert stage.serially("--seeds", 3) == 0
    assert [stage.result(seed) for seed in range(3)] == undisturbed[:3]
