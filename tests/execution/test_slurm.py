"""Submitting to Slurm. The slow tests use a real one, which tools/slurm-sandbox starts."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from dbench.execution.options import Options
from dbench.execution.slurm import Request
from tests.execution.stage import ALL_STEPS, wait_until

SANDBOX = Path(__file__).parents[2] / "tools" / "slurm-sandbox"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (1, 1, 0, "cpu")),
        ({"device": "cuda"}, (8, 4, 1, "cuda")),
        ({"slurm_gpus": 2, "slurm_runs_per_job": 40}, (40, 8, 2, "cuda")),
        ({"jobs": 3, "threads": 2}, (3, 6, 0, "cpu")),
        ({"jobs": 8, "slurm_runs_per_job": 2}, (2, 2, 0, "cpu")),
    ],
)
def test_what_a_job_asks_for(options, expected):
    request = Request.of(Options(executor="slurm", **options))
    asked = request.parameters()
    assert (
        request.runs,
        asked["cpus_per_task"],
        asked["gpus_per_node"] or 0,
        request.options.device,
    ) == expected


@pytest.mark.parametrize("device", ["auto", "cuda"])
@pytest.mark.parametrize(
    ("option", "gpus"),
    [
        ("gres=gpu", 1),
        ("gres=gpu:2", 2),
        ("gres=gpu:a100", 1),
        ("gres=gpu:2080ti", 1),
        ("gres=gpu:1g.10gb:3", 3),
        ("--gres=tmp:10G,gpu:a100:1,gpu:v100:2", 3),
        ("gpus=2", 2),
        ("gpus_per_node=a100:2", 2),
        ("gpus-per-task=1", 1),
    ],
)
def test_gpus_from_an_sbatch_option_are_used_and_not_asked_for_twice(option, gpus, device):
    request = Request.of(Options(executor="slurm", device=device, slurm_option=option))
    assert (request.gpus, request.runs, request.options.device) == (gpus, 8 * gpus, "cuda")
    assert request.parameters()["gpus_per_node"] is None


@pytest.mark.parametrize("option", ["gres=tmp:10G", "gres=gpumem:8G", "gpu-bind=closest"])
def test_other_resources_are_no_gpus(option):
    assert Request.of(Options(executor="slurm", slurm_option=option)).options.device == "cpu"
    assert (
        Request.of(Options(executor="slurm", slurm_option=option, slurm_gpus=2)).parameters()["gpus_per_node"]
        == 2
    )


def test_a_reserved_gpu_is_left_idle_on_request():
    request = Request.of(Options(executor="slurm", device="cpu", slurm_option="gres=gpu:1"))
    assert (request.options.device, request.parameters()["additional_parameters"]["gres"]) == ("cpu", "gpu:1")


@pytest.fixture
def submitted(stage, tmp_path, monkeypatch):
    """Submits under some variables, and gives those that reach sbatch, and the script's directives."""
    programs, seen = tmp_path / "programs", tmp_path / "seen"
    programs.mkdir()
    for name in ("sbatch", "squeue", "srun"):
        (programs / name).write_text(
            f"#!/bin/sh\n(env | grep -E '^S(LURM|BATCH)_'; cat \"$1\") > '{seen}'\necho Submitted batch job 7\n"
        )
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)

    def submit(variables, flags):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        assert stage.on_workers("--executor", "slurm", "--device", "auto", *flags.split()) == 0
        assert all(os.environ[name] == value for name, value in variables.items())
        text = seen.read_text()
        return set(re.findall(r"^(S\w+)=", text, re.M)), re.findall(r"#SBATCH --(.*)", text)

    return submit


def test_a_job_inherits_the_users_defaults_but_not_the_job_it_was_submitted_from(submitted):
    kept = {"SLURM_CONF", "SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_MEM_PER_NODE"}
    variables = dict.fromkeys({"SLURM_CPU_BIND", "SLURM_MEM_PER_NODE", *kept}, "set")
    passed, directives = submitted(variables, "--device cuda --slurm-option gres=gpu:a100:1")
    assert passed == kept
    assert [one for one in directives if one.startswith("g")] == ["gres=gpu:a100:1"]


def test_no_variable_overrides_what_dbench_sets(submitted):
    names = "TIMELIMIT JOB_NAME ARRAY_INX OUTPUT ERROR OPEN_MODE SIGNAL NO_REQUEUE WAIT CPUS_PER_GPU PARTITION QOS"
    variables = {f"SBATCH_{name}": "1" for name in (*names.split(), "MEM_PER_CPU", "GPUS", "ACCOUNT")}
    flags = "--slurm-time 600 --slurm-partition a --slurm-gpus 2 --slurm-option qos=b --slurm-option mem=1G"
    passed, directives = submitted(variables | {"SBATCH_GRES": "tmp:10G"}, flags)
    assert passed == {"SBATCH_ACCOUNT", "SBATCH_GRES"}
    assert {"time=600", "gpus-per-node=2"} <= set(directives)


@pytest.mark.parametrize(
    ("variable", "value"),
    [("GRES", "gpu:a100:2"), ("GPUS", "2"), ("GPUS_PER_NODE", "2"), ("GPUS_PER_TASK", "2")],
)
def test_gpus_from_a_variable_are_used_unless_a_flag_says_otherwise(monkeypatch, variable, value):
    monkeypatch.setenv(f"SBATCH_{variable}", value)
    request = Request.of(Options(executor="slurm"))
    assert (request.gpus, request.runs, request.options.device) == (2, 16, "cuda")
    asked = request.parameters()
    assert (asked["gpus_per_node"], asked["additional_parameters"][variable.lower()]) == (None, value)
    for flags in ({"slurm_gpus": 1}, {"slurm_option": "gres=gpu:1"}):
        assert Request.of(Options(executor="slurm", **flags)).gpus == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--executor", "slrum"], "Did you mean slurm?"),
        (["--slurm-gpus", 1], "Add --executor slurm"),
        (["--executor", "slurm"], "needs sbatch"),
        (["--executor", "slurm", "--slurm-gpus", 1], "--device cpu does not suit"),
        (["--executor", "slurm", "--slurm-time", 0], "--slurm-time must be at least 2"),
        (["--executor", "slurm", "--slurm-partition", "a\nb"], "no partition's name"),
        (["--executor", "slurm", "--slurm-option", "qos=a\nb"], "Cannot read --slurm-option"),
        (["--executor", "slurm", "--slurm-option", "time=5"], "Use --slurm-time"),
        (["--executor", "slurm", "--slurm-option", "gpus=many"], "as in gpus=1"),
        (["--executor", "slurm", "--slurm-option", "gpus=2", "--slurm-gpus", 1], "Leave out --slurm-gpus"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(stage, monkeypatch, capsys, flags, cause):
    monkeypatch.setenv("PATH", str(stage.folder))
    assert stage.on_workers(*flags) == 2
    assert cause in capsys.readouterr().err
    assert not stage.out.exists()


def test_a_dry_run_needs_no_slurm_and_its_flags_are_no_part_of_the_identity(stage, monkeypatch, capsys):
    assert stage.serially() == 0
    monkeypatch.setenv("PATH", str(stage.folder))
    flags = ["--executor", "slurm", "--slurm-runs-per-job", 2, "--slurm-time", 30, "--slurm-partition", "a"]
    assert stage.on_workers("--seeds", 4, "--dry-run", *flags) == 0
    assert "3 of 4 runs remain, in 2 Slurm jobs" in capsys.readouterr().out


class Cluster:
    def __init__(self, stage, prefix):
        self._stage, self._prefix = stage, prefix

    def call(self, *words):
        return subprocess.check_output([*self._prefix, *words], text=True)

    def dbench(self, *flags):
        result = self._stage.start("--executor", "slurm", *flags, prefix=self._prefix).finish()
        self._stage.commands.clear()
        return result

    def queue(self):
        return self.call("squeue", "--array", "--noheader", "--format=%i").split()

    def wait_until_empty(self):
        wait_until(lambda: not self.queue())

    def logs(self):
        return "".join(path.read_text() for path in self._stage.out.glob(".slurm/*/*log.out"))


@pytest.fixture
def cluster(stage, monkeypatch):
    search = f"{os.environ['PATH']}:/usr/sbin"
    if not all(
        shutil.which(name, path=search) for name in ("slurmctld", "slurmd", "munged", "ip", "nsenter")
    ):
        pytest.skip("needs slurm-wlm, munge and iproute2")
    if subprocess.run(["unshare", "--net", "--pid", "--fork", "--mount-proc", "true"]).returncode:
        pytest.skip("needs the right to make namespaces")
    words = [SANDBOX, "sh", "-c", 'echo "$SLURM_CONF"; read line']
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sandbox:
        configuration = sandbox.stdout.readline().strip()
        assert configuration, "Slurm did not start"
        monkeypatch.setenv("SLURM_CONF", configuration)
        stage.out = stage.folder / "my results"
        yield Cluster(stage, ["nsenter", "--target", str(sandbox.pid), "--net", "--uts"])


@pytest.mark.slow
def test_an_array_is_submitted_once_and_survives_preemption(stage, undisturbed, cluster):
    status, _, errors = cluster.dbench("--slurm-partition", "nowhere")
    assert (status, "Slurm refused" in errors, "Traceback" in errors) == (2, True, False)

    stage.cue("seed-0-step-8", "wait")
    stage.cue("seed-2-step-7", "diverge")
    flags = ["--slurm-runs-per-job", 2, "--slurm-partition", "main", "--slurm-option", "comment=a b"]
    status, output, _ = cluster.dbench("--seeds", 3, *flags)
    assert (status, "3 runs are in Slurm's queue" in output) == (0, True)
    stage.waiter("seed-0-step-8")
    wait_until(lambda: stage.states() == ["running", "planned", "failed"])
    (task,) = wait_until(lambda: len(queue := cluster.queue()) == 1 and queue)

    # Seed 1 has left no trace yet, and only seed 3 is new.
    _, _, errors = cluster.dbench("--seeds", 4)
    assert "2 runs are already in Slurm's queue" in errors
    assert "Submitted 1 runs" in errors
    wait_until(lambda: cluster.queue() == [task])

    cluster.call("srun", "--partition=urgent", "--cpus-per-task=2", "rm", stage.folder / "seed-0-step-8")
    assert "Restarts=1" in cluster.call("scontrol", "show", "job", task)
    cluster.wait_until_empty()
    assert [stage.steps(seed) for seed in (0, 1, 3)] == [ALL_STEPS] * 3
    assert [stage.result(seed) for seed in (0, 1, 3)] == [undisturbed[seed] for seed in (0, 1, 3)]
    assert "seed 2 failed at step 7" in cluster.logs()

    status, output, errors = cluster.dbench("--seeds", 4)
    assert (status, "3 of 4" in output, "Submitted" in errors) == (1, True, False)


@pytest.mark.slow
def test_a_job_requeues_itself_at_its_time_limit(stage, undisturbed, cluster, monkeypatch):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "600")
    monkeypatch.setenv("SBATCH_JOB_NAME", "mine")
    stage.cue("seed-0-step-8", "wait")
    assert cluster.dbench("--slurm-time", 3)[0] == 0
    (job,) = cluster.queue()
    stage.waiter("seed-0-step-8")
    assert "already in Slurm's queue" in cluster.dbench()[2]
    wait_until(lambda: len(stage.log("seed-0-step-8.waiting")) == 2)
    assert re.search("Restarts=[1-9]", cluster.call("scontrol", "show", "job", job))
    assert "this job is timed-out" in cluster.logs()

    # A cancelled job fails no seed, and the same command submits it again.
    cluster.call("scancel", job)
    cluster.wait_until_empty()
    assert stage.states() == ["stopped"]
    stage.clear("seed-0-step-8")
    assert "Submitted 1 runs" in cluster.dbench()[2]
    cluster.wait_until_empty()
    assert (stage.steps(0), stage.result(0)) == (ALL_STEPS, undisturbed[0])
