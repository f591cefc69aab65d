"""The measurements behind tools/gpu-report. Each prints one line, or exits with its cause."""

import argparse
import multiprocessing
import platform
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import torch

import dbench
from dbench.config.resolve import resolve, with_data
from dbench.execution.options import Options
from dbench.execution.runner import worker_devices
from dbench.execution.wording import duration
from dbench.networks.allocator import keep_freed_memory
from dbench.training.batches import DeviceImages, read_images
from dbench.training.building import build_model
from dbench.training.devices import choose_devices, describe_device, full_float32, require_working
from dbench.training.loop import Trainer

DATASET, SEEDS = "3dshapes-rendered", 20
WARM_UP_STEPS, TIMED_SECONDS = 5, 4.0


def spec_of(model: str, protocol: str, dataset: dbench.Dataset) -> Any:
    return with_data(resolve(model, DATASET, protocol), dataset)


def machine(device: torch.device, _: argparse.Namespace) -> str:
    require_working(device)
    dbench.load_dataset(DATASET)  # rendered once, for the other parts
    versions = f"dbench {dbench.__version__}, torch {torch.__version__}, Python {platform.python_version()}"
    return f"{describe_device(str(device))}; {versions}, {platform.system()}"


def agreement(device: torch.device, _: argparse.Namespace) -> str:
    dataset, sides = dbench.load_dataset(DATASET), []
    spec, rows = spec_of("dae", "paper", dataset), np.random.default_rng(0).choice(len(dataset), 64)
    for side in (torch.device("cpu"), device):
        trainer = Trainer(build_model(spec, dataset), 0, side)
        trainer.model.interpolation = False  # each device draws other noise
        with full_float32():
            loss = trainer.take_step(read_images(dataset, rows, side)).objectives[0].item()
        sides.append(
            (loss, torch.cat([one.grad.flatten().cpu().double() for one in trainer.model.parameters()]))
        )
    (expected, expected_gradient), (loss, gradient) = sides
    errors = (
        abs(loss / expected - 1),
        ((gradient - expected_gradient).norm() / expected_gradient.norm()).item(),
    )
    finding = f"The loss differs by {errors[0]:.1e} of its size, and the gradient by {errors[1]:.1e}"
    if not (errors[0] < 1e-4 and errors[1] < 1e-2):
        sys.exit(f"{finding}: more than rounding.")
    return finding


def headline(device: torch.device, arguments: argparse.Namespace) -> str:
    dataset = dbench.load_dataset(DATASET)
    size = len(dataset) * int(np.prod(dataset.image_shape))
    workers = (
        min(4, len(worker_devices(Options(device=str(device)), SEEDS, size))) if arguments.workers else 1
    )
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(workers, spawn) as pool:
        together = manager.Barrier(workers)
        tasks = [pool.submit(headline_rate, device, arguments, together) for _ in range(workers)]
        rate = sum(task.result() for task in tasks)
    return projection(rate, spec_of("dae", "paper", dataset), workers)


def headline_rate(device: torch.device, arguments: argparse.Namespace, together: Any) -> float:
    dataset = dbench.load_dataset(DATASET)
    trainer = Trainer(build_model(spec_of("dae", "paper", dataset), dataset), 0, device, arguments.compile)
    if arguments.nchw:
        trainer.model.to(memory_format=torch.contiguous_format)
        take_step = trainer.take_step
        trainer.take_step = lambda batch: take_step(batch.contiguous())
    return steps_a_second(trainer, dataset, device, together)


def components(device: torch.device, _: argparse.Namespace) -> str:
    whole = dbench.load_dataset(DATASET)
    rows = np.random.default_rng(0).choice(len(whole), 2000)  # a step costs the same, and fitting far less
    dataset = replace(whole, pixels=whole.images(rows), factors=whole.factors[rows], fingerprint="sample")
    spec = spec_of("torus_vae", "components", dataset)
    return projection(
        steps_a_second(Trainer(build_model(spec, dataset), 0, device), dataset, device), spec, 1
    )


def steps_a_second(
    trainer: Trainer, dataset: dbench.Dataset, device: torch.device, together: Any = None
) -> float:
    """With the settings of a worker."""
    keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    steps = trainer.steps(DeviceImages(dataset, dataset.training_rows, device))

    def clock() -> float:
        next(trainer.model.parameters()).sum().item()  # waits for the device
        return time.perf_counter()

    with full_float32():
        next(step for step in steps if step == WARM_UP_STEPS)
        if together:
            together.wait()
        start = clock()
        next(
            step
            for step in steps
            if time.perf_counter() - start > TIMED_SECONDS or step == trainer.settings.steps
        )
        return (trainer.step - WARM_UP_STEPS) / (clock() - start)


def projection(rate: float, spec: Any, workers: int) -> str:
    total = duration(SEEDS * spec.training["steps"] / rate)
    return f"{1000 * workers / rate:.2f} ms a step, {workers} at a time: {SEEDS} seeds would train in {total}"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (machine, agreement, headline, components)}
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=parts)
    parser.add_argument("--device", required=True)
    for flag in ("--nchw", "--compile", "--workers"):
        parser.add_argument(flag, action="store_true")
    given = parser.parse_args()
    try:
        print(parts[given.part](torch.device(choose_devices(given.device)[0]), given))
    except dbench.InputError as error:
        sys.exit(str(error))
