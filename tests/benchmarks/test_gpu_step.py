"""DAE steps on the 3D Shapes networks, eager and compiled, in both precisions."""

import itertools

import pytest
import torch

from dbench.config.gin_reader import BUILT_IN
from dbench.training.devices import full_float32
from tests.support import Trainer, grid_dataset, model_for, training_images

STEPS = 100


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_gpu_steps(benchmark, precision, compiled):
    device, dataset = torch.device("cuda"), grid_dataset((64, 64, 3), (16, 16, 16))
    networks = f"include {str(BUILT_IN / 'networks' / 'shapes3d.gin')!r}"
    budget = ("training.steps=10000", "training.batch_size=64", f"training.precision='{precision}'")
    trainer = Trainer(model_for("dae", networks, *budget, dataset=dataset), 0, device, compiled)
    steps = trainer.steps(training_images(dataset, device))

    def advance():
        list(itertools.islice(steps, STEPS))
        torch.cuda.synchronize()

    benchmark.group = f"{STEPS} steps on a GPU"
    with full_float32():
        benchmark.pedantic(advance, rounds=5, warmup_rounds=1)
    assert trainer.history.rows[-1]["loss"] < trainer.history.rows[0]["loss"]
