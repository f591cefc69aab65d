"""What worker processes gain and cost. The first needs two idle cores, as it measures time on the clock."""

import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from dbench.datasets.catalogue import load_dataset

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

STEPS = 1500
RUN = [sys.executable, "-m", "dbench", "run", "--model", "dae", "--device", "cpu"]


def test_two_workers_against_one(benchmark, tmp_path, capsys):
    """Whole commands, start-up and scoring included, each confined to as many cores as it has workers."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        pytest.skip("needs two cores")
    load_dataset("xyc")

    def seconds(workers):
        request = ["--dataset", "xyc", "--protocol", "quick", "--steps", str(STEPS), "--seeds", "2"]
        started = time.perf_counter()
        subprocess.run(
            [*RUN, *request, "--out", tmp_path / str(workers)],
            check=True,
            capture_output=True,
            preexec_fn=lambda: os.sched_setaffinity(0, cores[:workers]),
        )
        return time.perf_counter() - started

    one, two = seconds(1), benchmark.pedantic(seconds, (2,), rounds=1)
    benchmark.extra_info["speed-up"] = one / two
    assert len(list(tmp_path.rglob("result.json"))) == 4
    with capsys.disabled():
        print(f"\nOne worker {one:.1f} s, two workers {two:.1f} s: {one / two:.2f} times the seeds per hour")


def test_a_workers_memory(benchmark, tmp_path, capsys):
    """The paper's networks on 3dshapes-rendered, through training and the default metrics."""
    load_dataset("3dshapes-rendered")
    peaks = {"RssAnon": 0, "VmHWM": 0}  # private memory; and the kernel's own peak, with shared files

    def watch():
        request = ["--dataset", "3dshapes-rendered", "--steps", "10", "--out", tmp_path]
        with subprocess.Popen([*RUN, *request], stdout=subprocess.DEVNULL) as command:
            while command.poll() is None:
                with suppress(OSError):  # it has just ended
                    for children in Path(f"/proc/{command.pid}/task").glob("*/children"):
                        for worker in children.read_text().split():
                            status = Path(f"/proc/{worker}/status").read_text()
                            for name, size in re.findall(r"(RssAnon|VmHWM):\s*(\d+) kB", status):
                                peaks[name] = max(peaks[name], int(size) * 1024)
                time.sleep(0.05)
        return command.returncode

    assert benchmark.pedantic(watch, rounds=1) == 0
    assert all(peaks.values())
    benchmark.extra_info.update(peaks)
    with capsys.disabled():
        print(
            f"\nPeak private {peaks['RssAnon'] / 1e9:.2f} GB; with shared files {peaks['VmHWM'] / 1e9:.2f} GB"
        )
