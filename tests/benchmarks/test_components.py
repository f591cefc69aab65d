"""Images a second on 3D Shapes: the whole loop under `components`, beside the same model under `quick`."""

import itertools
import statistics
import time

import pytest

import dbench
from dbench.config.resolve import resolve, with_data
from dbench.networks.allocator import keep_freed_memory
from tests.support import CPU, Trainer, build_model, training_images

pytestmark = pytest.mark.slow

STEPS = {"quick": 20, "components": 200}


def pace(model, dataset, protocol):
    """A function that trains for a while, and returns the images per second of CPU time."""
    spec = with_data(resolve(model, dataset.name, protocol), dataset)
    steps = Trainer(build_model(spec, dataset), 0, CPU).steps(training_images(dataset))

    def images_a_second():
        start = time.process_time()
        taken = len(list(itertools.islice(steps, STEPS[protocol])))
        return taken * spec.training["batch_size"] / (time.process_time() - start)

    images_a_second()
    return images_a_second


@pytest.mark.parametrize("model", ["torus_vae", "dae", "beta_vae"])
def test_images_a_second(benchmark, capsys, model):
    keep_freed_memory()  # as a worker does
    dataset, rates = dbench.load_dataset("3dshapes-rendered"), []
    sides = [pace(model, dataset, protocol) for protocol in STEPS]
    benchmark.pedantic(lambda: rates.append([side() for side in sides]), rounds=7)
    slow, fast = map(statistics.median, zip(*rates, strict=True))
    benchmark.extra_info["speed-up"] = ratio = statistics.median(ours / quick for quick, ours in rates)
    assert slow > 0
    with capsys.disabled():
        print(f"\n{model}: {fast:,.0f} images a second against {slow:,.0f} under quick, {ratio:.1f}x")
