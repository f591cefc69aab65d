"""One seed's DAE step on the 3D Shapes networks: eager, against a cohort of replayed runs."""

import pytest
import torch

from dbench.config.gin_reader import BUILT_IN
from dbench.execution.options import RUNS_PER_GPU
from dbench.training.cohort import Cohort, seconds_per_step
from tests.support import grid_dataset, spec_for

SECONDS = 4


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_replayed_steps_against_eager_ones(benchmark, capsys, precision, compiled):
    dataset = grid_dataset((64, 64, 3), (16, 16, 16))
    networks = f"include {str(BUILT_IN / 'networks' / 'shapes3d.gin')!r}"
    spec = spec_for("dae", dataset, networks, "training.batch_size=64", f"training.precision='{precision}'")
    cohort = Cohort(torch.device("cuda", 0), threads=1, deterministic=False, compiled=compiled)
    cohort.take_up(dataset)
    eager = seconds_per_step(cohort, spec, 1, False, SECONDS)
    replayed = benchmark.pedantic(seconds_per_step, (cohort, spec, RUNS_PER_GPU, True, SECONDS), rounds=1)
    benchmark.extra_info.update(eager=eager, replayed=replayed)
    assert min(eager, replayed) > 0
    with capsys.disabled():
        print(
            f"\nEager {1000 * eager:.2f} ms, replayed {1000 * replayed:.2f} ms: {eager / replayed:.1f} times"
        )
