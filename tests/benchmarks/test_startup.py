"""How long a command takes before it does anything, beside a bare interpreter."""

import resource
import subprocess
import sys
import time

import pytest

from dbench.cli.main import main
from dbench.datasets.catalogue import load_dataset

pytestmark = pytest.mark.slow

KINDS = ("models", "datasets", "metrics", "protocols", "studies")


def cpu_seconds_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@pytest.mark.benchmark(group="start-up, CPU time", timer=cpu_seconds_of_children)
@pytest.mark.parametrize("command", ["bare python", "--help", *(f"list {kind}" for kind in KINDS)])
def test_startup(benchmark, command):
    words = ["-c", "print(0)"] if command == "bare python" else ["-m", "dbench", *command.split()]
    assert benchmark.pedantic(subprocess.check_output, ([sys.executable, *words],), rounds=3)


@pytest.mark.benchmark(group="planning, CPU time", timer=time.process_time)
def test_planning_12600_runs(benchmark, tmp_path, capsys):
    """The shape of the study of Locatello et al. (2019): 252 rows of 50 seeds."""
    (study := tmp_path / "study.gin").write_text(
        "study.models = ['dae', 'vae', 'beta_vae', 'beta_tcvae', 'factor_vae', 'dip_vae_i', 'wae']\n"
        "study.datasets = ['xy', 'xyc']\n"
        f"study.grid = {{'training.learning_rate': {[step / 1e4 for step in range(1, 19)]}}}\n"
        "study.seeds = 50\n"
    )
    load_dataset("xy"), load_dataset("xyc")
    benchmark.pedantic(main, (["sweep", str(study), "--dry-run", "--out", str(tmp_path)],), rounds=1)
    assert "12600 of 12600 runs remain" in capsys.readouterr().out
