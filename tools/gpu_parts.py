"""The measurements behind tools/gpu-report. Each prints one line, or exits with its cause."""

import argparse
import platform
import sys
import tempfile
import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch

import dbench
from dbench.config.resolve import resolve, with_data
from dbench.execution.options import RUNS_PER_GPU
from dbench.networks.allocator import keep_freed_memory
from dbench.results.wording import duration
from dbench.training.batches import read_images
from dbench.training.building import build_model
from dbench.training.cohort import Cohort, seconds_per_step
from dbench.training.devices import choose_devices, describe_device, full_float32, require_working
from dbench.training.loop import Trainer
from dbench.training.replay import has_graphs

DATASET, SEEDS = "3dshapes-rendered", 20
TIMED_SECONDS = 3.0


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
    return timings("dae", "paper", dbench.load_dataset(DATASET), device, arguments.compile)


def components(device: torch.device, _: argparse.Namespace) -> str:
    whole = dbench.load_dataset(DATASET)
    rows = np.random.default_rng(0).choice(len(whole), 2000)  # a step costs the same, and fitting far less
    dataset = replace(whole, pixels=whole.images(rows), factors=whole.factors[rows], fingerprint="sample")
    return timings("torus_vae", "components", dataset, device, compiled=False)


def timings(model: str, protocol: str, dataset: dbench.Dataset, device: torch.device, compiled: bool) -> str:
    keep_freed_memory()  # as in a worker
    spec, cohort = spec_of(model, protocol, dataset), Cohort(device, 1, False, compiled)
    cohort.take_up(dataset)
    pace = eager = seconds_per_step(cohort, spec, 1, False, TIMED_SECONDS)
    finding = f"{1000 * eager:.2f} ms a step eagerly"
    for count in (1, RUNS_PER_GPU) if has_graphs(str(device)) else ():
        pace = seconds_per_step(cohort, spec, count, True, TIMED_SECONDS)
        finding += f"; {1000 * pace:.2f} replayed, {count} at a time ({eager / pace:.1f} times as fast)"
    return f"{finding}: {SEEDS} seeds would train in {duration(SEEDS * spec.steps * pace)}"


def command(device: torch.device, _: argparse.Namespace) -> str:
    """With everything around the step: workers, checkpoints, history, encoding and scoring."""
    seeds, steps = (RUNS_PER_GPU, 4000) if has_graphs(str(device)) else (1, 10)
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        records = dbench.run(
            "dae", DATASET, seeds, steps=steps, metrics="dcimig", device=str(device), out=out
        )
        total = duration(time.perf_counter() - start)
    if records.problems:
        sys.exit(records.problems[0])
    pace = np.mean([one["timings"]["training_seconds"] for one in records]) / steps
    replayed = sum(one["environment"]["replayed"] for one in records)
    whole = f"{seeds} seeds of {steps} steps took {total} in all, and {replayed} were replayed"
    return f"{1000 * pace:.2f} ms a step, warm-up included; {whole}"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (machine, agreement, headline, components, command)}
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=parts)
    parser.add_argument("--device", required=True)
    parser.add_argument("--compile", action="store_true")
    given = parser.parse_args()
    try:
        print(parts[given.part](torch.device(choose_devices(given.device)[0]), given))
    except dbench.InputError as error:
        sys.exit(str(error))
