"""What the rendered datasets cost: the first load, and a batch beside one copied from memory."""

import time

import numpy as np
import pytest

from dbench.datasets.catalogue import load_dataset

pytestmark = pytest.mark.slow

CACHED = ["3dshapes-rendered", "arrow-rendered", "airplane-rendered", "teapots-rendered"]
DRAWN_ON_DEMAND = ["3dshapes-rendered", "balls-scalar", "balls-block", "balls-smooth"]


@pytest.mark.benchmark(group="first load, empty cache", timer=time.process_time)
@pytest.mark.parametrize("name", [*CACHED, "balls-block"])
def test_first_load(benchmark, name, tmp_path, monkeypatch):
    monkeypatch.setenv("DBENCH_DATA", str(tmp_path))
    assert benchmark.pedantic(load_dataset, (name,), rounds=1).image_shape == (64, 64, 3)


@pytest.mark.benchmark(group="random batch of 64", timer=time.process_time)
@pytest.mark.parametrize("name", ["array in memory", *DRAWN_ON_DEMAND])
def test_random_batch(benchmark, name):
    pixels = load_dataset(name).pixels if name in DRAWN_ON_DEMAND else np.ones((20_000, 64, 64, 3), np.uint8)
    random = np.random.default_rng(0)
    assert benchmark(lambda: pixels[random.integers(len(pixels), size=64)]).shape == (64, 64, 64, 3)
