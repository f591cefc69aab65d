"""Choosing devices, and describing them for the record."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from dbench.errors import InputError
from dbench.version import __version__


def choose_devices(request: str) -> list[str]:
    """The devices that `--device` means: for `auto`, every CUDA device, else MPS, else the CPU."""
    gpus = (
        [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    )
    mps = ["mps"] if torch.backends.mps.is_available() else []
    choices = {"auto": gpus or mps or ["cpu"], "cuda": gpus, "mps": mps, "cpu": ["cpu"]}
    choices |= {gpu: [gpu] for gpu in gpus}
    if not choices.get(request.lower()):
        present = ", ".join(name for name, devices in choices.items() if devices)
        raise InputError(f"There is no device {request!r} here. Choose from: {present}.")
    return choices[request.lower()]


def has_room_for(device: torch.device, size: int) -> bool:
    """Whether an accelerator can hold `size` bytes of images and still leave plenty for its other users."""
    if device.type == "cuda":
        return size < torch.cuda.mem_get_info(device)[0] / 2
    return device.type == "mps" and size < torch.mps.recommended_max_memory() / 16


def random_state(device: torch.device) -> Any:
    return (
        torch.get_rng_state()
        if device.type == "cpu"
        else torch.get_device_module(device).get_rng_state(device)
    )


def set_random_state(device: torch.device, state: Any) -> None:
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


def describe_environment(device: torch.device) -> dict[str, Any]:
    libraries = {name: version(name) for name in ("torch", "numpy", "scipy", "scikit-learn")}
    return {
        "versions": {"dbench": __version__, "python": platform.python_version(), **libraries},
        "system": f"{platform.system()} {platform.machine()}",
        "device": device.type,
        "hardware": torch.cuda.get_device_name(device) if device.type == "cuda" else _processor(),
        "threads": torch.get_num_threads(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
    }


def _processor() -> str:
    """With its instruction set, which decides the rounding: virtual machines give many processors one name."""
    details = Path("/proc/cpuinfo")
    lines = details.read_text().splitlines() if details.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    name = next(names, platform.processor() or platform.machine())
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


@contextmanager
def full_float32() -> Iterator[None]:
    """By default cuDNN rounds to 10 bits (TF32), which would swamp second differences and small latents."""
    allowed = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed
