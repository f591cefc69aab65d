"""How work is spread, and that the spreading changes no result."""

import os
from types import SimpleNamespace

import pytest
import torch

from dbench.execution import dispatch
from dbench.execution.options import Options


def test_a_plugin_with_an_override_on_two_workers_gives_the_serial_result(stage, undisturbed):
    assert stage.on_workers("--seeds", 4, "--jobs", 2) == 0
    assert [stage.result(seed) for seed in range(4)] == undisturbed
    assert stage.record(0)["model"]["settings"] == {"weight": 3}


def test_seed_3_alone_equals_seed_3_among_others(stage, undisturbed):
    assert stage.serially("--seeds", "3-3") == 0
    assert stage.result(3) == undisturbed[3]


def test_the_override_matters(stage, undisturbed):
    assert stage.serially("--bind", "puppet.weight=1") == 0
    assert stage.result(0)[2] != undisturbed[0][2]


@pytest.mark.slow  # its two threads contend with the other tests
def test_more_seeds_and_other_flags_leave_finished_seeds_untouched(stage):
    assert stage.serially() == 0
    finished = stage.files(0)
    assert stage.serially("--seeds", 2, "--threads", 2, "--retry-failed", "--checkpoint-seconds", 9) == 0
    assert stage.states() == ["finished", "finished"]
    assert stage.files(0) == finished


def test_a_run_resumes_with_the_thread_count_that_it_began_with(stage, undisturbed):
    stage.cue("seed-0-step-8", "interrupt")
    assert stage.serially() == 130
    stage.clear("seed-0-step-8")
    threads = torch.get_num_threads()
    assert stage.serially("--threads", 2) == 0
    assert stage.record(0)["environment"]["threads"] == 1
    assert stage.result(0) == undisturbed[0]
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("devices", "options", "expected"),
    [
        (["cpu"], {}, [(16, 16)]),
        (["cpu"], {"threads": 5}, [(3, 3)]),
        (["cpu"], {"threads": 32}, [(1, 1)]),
        (["cpu"], {"jobs": 99}, [(99, 99)]),
        (["cuda:0", "cuda:1"], {}, [(8, 4), (8, 4)]),
        (["cuda:0", "cuda:1"], {"threads": 16}, [(8, 1), (8, 1)]),
        (["cuda:0", "cuda:2"], {}, [(8, 4), (8, 2)]),
        (["cuda:0", "cuda:2"], {"jobs": 7}, [(4, 4), (3, 3)]),
        (["cuda:0", "cuda:2"], {"jobs": 1}, [(1, 1)]),
    ],
)
def test_the_most_runs_and_workers_of_each_device(monkeypatch, devices, options, expected):
    monkeypatch.setattr(dispatch, "choose_devices", lambda request: devices)
    monkeypatch.setattr(dispatch, "cpu_count", lambda: 16)
    free = {"cuda:0": 80, "cuda:1": 80, "cuda:2": 13}
    monkeypatch.setattr(dispatch, "workers_that_fit", lambda device, size: free[device] // size)
    found = dispatch.devices_for(Options(**options), [SimpleNamespace(data_bytes=6, plugins=dict)])
    assert [(one.most_runs, one.most_workers) for one in found] == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_cpu_affinity_is_respected():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert dispatch.devices_for(Options(device="cpu"), [])[0].most_runs == 1
    finally:
        os.sched_setaffinity(0, allowed)
