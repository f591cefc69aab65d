"""The explorer's size and CPU time, for a usual dataset and for ten times its images."""

import time

import numpy as np
import pytest

from dbench import load_dataset
from dbench.cli.main import main

pytestmark = pytest.mark.slow


@pytest.mark.benchmark(group="explorer", timer=time.process_time)
@pytest.mark.parametrize("count", [2_000, 20_000])
def test_a_convolutional_vae_on_images_of_64_by_64(benchmark, tmp_path, count):
    """Ten latents and six factors. A few steps will do, as training changes neither the work nor the real images."""
    dataset, source = load_dataset("3dshapes-rendered"), tmp_path / "scenes.npz"
    rows = np.random.default_rng(0).choice(len(dataset), count, replace=False)
    np.savez(source, images=dataset.images(rows), factors=dataset.factors[rows])
    given = ["--dataset", str(source)]
    settings = [
        "--protocol",
        "paper",
        "--steps",
        "20",
        "--bind",
        "networks.latent_size=10",
        "--metrics",
        "none",
    ]
    assert main(["run", "--model", "vae", "--seeds", "1", *given, *settings, "--out", str(tmp_path)]) == 0
    page = tmp_path / "page.html"
    command = ["explore", str(next(tmp_path.rglob("seed-0"))), *given, "--out", str(page)]
    assert benchmark.pedantic(main, [command], rounds=1) == 0
    benchmark.extra_info["megabytes"] = page.stat().st_size / 1e6
    assert page.stat().st_size < 10e6
