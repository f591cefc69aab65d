"""A whole DAE step, from a uint8 batch to Adam's update, beside the same model in stock PyTorch."""

import functools
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

from dbench.config.gin_reader import BUILT_IN, read_file
from dbench.config.spec import Training
from dbench.datasets.torch_rows import to_unit_range
from dbench.models.contract import Context
from dbench.models.dae import DAE
from dbench.networks.allocator import keep_freed_memory
from dbench.networks.dispatch import stock_layers
from dbench.registry import NETWORKS

pytestmark = pytest.mark.slow

SHAPES = {"toy": (1, 84, 84), "shapes3d": (3, 64, 64), "small": (3, 64, 64), "balls_small": (3, 64, 64)}
BATCH_SIZE = 64
ROUNDS = 11


def training_step(file, side):
    channels, height, width = shape = SHAPES[file]
    settings = {binding.name: binding.value for binding in read_file(BUILT_IN / "networks" / f"{file}.gin")}
    networks = NETWORKS.get(settings.pop("family")).target(shape, **settings)
    torch.manual_seed(0)
    model = DAE(Context(shape, 4, networks, Training(), training_size=BATCH_SIZE))
    pixels = torch.randint(256, (BATCH_SIZE, height, width, channels), dtype=torch.uint8)
    optimizer = model.optimizers()[0] if side == "ours" else torch.optim.Adam(model.parameters())
    if side == "stock":
        pixels = pixels.permute(0, 3, 1, 2).clone(memory_format=torch.contiguous_format)
    elif side == "stock, channels-last":
        pixels = pixels.permute(0, 3, 1, 2)
        model.to(memory_format=torch.channels_last)

    def step():
        images = to_unit_range(pixels) if side == "ours" else pixels / 255
        (loss,) = model.loss(images, torch.tensor(0)).objectives
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    return step if side == "ours" else stock_layers()(step)


def cpu_seconds(step):
    start = time.process_time()
    step()
    return time.process_time() - start


def report_speed_up(benchmark, capsys, label, times, stock_times):
    ratio = statistics.median(slow / fast for slow, fast in zip(stock_times, times, strict=True))
    benchmark.extra_info["speed-up"] = ratio
    ours, stock = (1000 * statistics.median(values) for values in (times, stock_times))
    with capsys.disabled():
        print(f"\n{label}: {ours:.1f} ms against {stock:.1f}, {ratio:.2f}x")


@pytest.mark.benchmark(timer=time.process_time)
@pytest.mark.parametrize("side", ["stock", "stock, channels-last", "ours"])
@pytest.mark.parametrize("file", SHAPES)
def test_training_step(benchmark, capsys, file, side):
    step, stock = training_step(file, side), training_step(file, "stock")
    assert step().item() == pytest.approx(stock().item(), rel=0.02)  # they differ in their noise alone
    stock_times = []

    def take_turns():
        """A shared core's speed drifts, so each timed step is paired with a stock step just before it."""
        stock_times.append(cpu_seconds(stock))
        step()

    benchmark.group = f"training step, {file}.gin"
    benchmark.pedantic(step, setup=None if side == "stock" else take_turns, rounds=ROUNDS)
    if stock_times and benchmark.enabled:
        report_speed_up(benchmark, capsys, f"{file}, {side}", benchmark.stats.stats.data, stock_times)


@functools.cache
def warm_step(file, side):
    if side == "ours":
        keep_freed_memory()  # as a worker does
    step = training_step(file, side)
    for _ in range(3):
        step()
    return step


def warm_step_seconds(file, side):
    return cpu_seconds(warm_step(file, side))


@pytest.mark.parametrize("file", SHAPES)
def test_a_worker_against_a_plain_script(benchmark, capsys, file):
    """Each side has a process, and so an allocator, of its own."""
    spawn, times, stock_times = multiprocessing.get_context("spawn"), [], []
    with ProcessPoolExecutor(1, spawn) as worker, ProcessPoolExecutor(1, spawn) as script:

        def take_turns():
            times.append(worker.submit(warm_step_seconds, file, "ours").result())
            stock_times.append(script.submit(warm_step_seconds, file, "stock").result())

        benchmark.pedantic(take_turns, rounds=ROUNDS)
    assert statistics.median(times) > 0
    report_speed_up(benchmark, capsys, f"{file}, a worker", times, stock_times)
