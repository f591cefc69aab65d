"""Choosing devices, finding out why one does not work, and describing them for the record."""

import logging
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from dbench import __version__
from dbench.errors import InputError

log = logging.getLogger(__name__)

# What a worker takes on a GPU besides its images: context, networks and activations. An allowance, not measured.
_WORKER_BYTES = 1_500_000_000
# The first driver that runs each major version of CUDA.
_OLDEST_DRIVERS = {"12": 525, "13": 580}
_OTHER_BUILD = "Install a build of torch that suits the card and its driver: see docs/hardware.md."
_CHECK_DRIVER = "Check the GPU and its driver with nvidia-smi. After an update of the driver, reboot."
# What torch says when the device is at fault, and the remedies. Failed assertions and illegal accesses in a
# kernel are absent, because a model's own code causes them.
_FAULTS = {
    r"busy or unavailable|exclusive-thread device": (
        "Another process holds the GPU, which may be in exclusive mode. Wait for it, or add --jobs 1."
    ),
    r"no kernel image|unsupported toolchain|CU\w+_STATUS_ARCH_MISMATCH|driver version is insufficient"
    r"|driver on your system is too old|not (compiled|linked) with (CUDA|support for)": _OTHER_BUILD,
    r"(CUDA|HIP|MPS)\b.*out of memory|CU\w+_STATUS_(ALLOC_FAILED|NOT_INITIALIZED)|ALLOCATION_FAILED": (
        "Free some of the GPU's memory, or lower --jobs."
    ),
    r"CUDA (error: )?(unknown|initialization) error|driver initialization failed|cudaGetDeviceCount"
    r"|no NVIDIA driver|no CUDA GPUs|no CUDA-capable device|unsupported display driver|system not yet initialized"
    r"|uncorrectable (ECC|NVLink) error|launch timed out": _CHECK_DRIVER,
}


def choose_devices(request: str) -> list[str]:
    """The devices that `--device` means: for `auto`, every CUDA device that torch can use, else the CPU.

    MPS is taken only by name: no run has been checked on it, and torch has had wrong gradients there.
    """
    name = request.lower()
    if name == "cpu":
        return ["cpu"]
    gpus = [gpu for gpu in _visible_gpus() if not _missing_kernels(gpu)]
    mps = ["mps"] if torch.backends.mps.is_available() else []
    choices = {"auto": gpus or ["cpu"], "cuda": gpus, "mps": mps, "cpu": ["cpu"]}
    choices |= {gpu: [gpu] for gpu in gpus}
    if not (chosen := choices.get(name)):
        reason = why_gpu_is_unusable() if name.startswith("cuda") else ""
        present = ", ".join(choice for choice, devices in choices.items() if devices)
        raise InputError(
            f"There is no device {request!r} here. {reason}".strip() + f" Choose from: {present}."
        )
    if name in ("auto", "cuda") and (reason := why_gpu_is_unusable()):
        _warn_once(f"{reason} Using {', '.join(gpus) or 'the CPU'} instead.")
    return chosen


def why_gpu_is_unusable() -> str:
    """Cause and remedy if there is an NVIDIA GPU that torch cannot use; otherwise empty."""
    if gpus := _visible_gpus():
        return next(filter(None, map(_missing_kernels, gpus)), "")
    try:
        cards = _ask_driver("name", "driver_version")
    except subprocess.CalledProcessError as error:
        answer = _first_line(error.stdout + error.stderr)
        return "" if "No devices" in answer else f"nvidia-smi failed: {answer}. {_CHECK_DRIVER}"
    if not cards:
        return ""
    (card, driver), cuda = cards[0], torch.version.cuda
    if not cuda:
        return f"The {card} cannot be used: torch {torch.__version__} was built without CUDA. {_OTHER_BUILD}"
    oldest = _OLDEST_DRIVERS.get(cuda.partition(".")[0], 0)
    if (major := driver.partition(".")[0]).isdigit() and int(major) < oldest:
        return (
            f"The {card} cannot be used: its driver is {driver}, and this torch's CUDA {cuda} needs {oldest} or "
            "newer. Update the driver, or install a build of torch for an older CUDA: see docs/hardware.md."
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and visible.partition(",")[0] not in map(str, range(len(cards))):
        return (
            f"The {card} seems hidden by CUDA_VISIBLE_DEVICES={visible!r}. Unset that or, on a cluster, ask for "
            "a GPU. If you mean to do without, add --device cpu."
        )
    return f"The {card} cannot be used: CUDA {cuda} does not start with driver {driver}. {_CHECK_DRIVER}"


def _visible_gpus() -> list[str]:
    return (
        [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    )


def _missing_kernels(gpu: str) -> str:
    """Machine code (sm) runs on later cards of its generation, and PTX (compute) on all later cards."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built:  # as for AMD's cards
        return ""
    card = torch.cuda.get_device_properties(gpu)
    for kind, major, minor in built:
        if (int(major), int(minor)) <= (card.major, card.minor) and (
            kind != "sm" or int(major) == card.major
        ):
            return ""
    return (
        f"The {card.name} ({gpu}) cannot be used: torch {torch.__version__} has no kernels for its compute "
        f"capability, {card.major}.{card.minor}. {_OTHER_BUILD}"
    )


def _ask_driver(*fields: str) -> list[list[str]]:
    """These fields of each NVIDIA card. Asking torch would leave a CUDA context, and its memory, in this process."""
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(command, capture_output=True, errors="replace", check=True, timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [row for line in answer.splitlines() if len(row := line.split(", ")) == len(fields)]


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0].rstrip(".")


def require_working(device: torch.device) -> None:
    """Try an accelerator out, so that its faults are not taken for a seed's. Draws no random numbers."""
    if device.type not in ("cuda", "mps"):
        return
    try:
        _convolve(device)
    except Exception as error:
        raise InputError(explain_device_fault(device, error)) from error


def _convolve(device: torch.device) -> float:
    with torch.enable_grad():
        weight = torch.ones(4, 3, 3, 3, device=device, requires_grad=True)
        output = torch.nn.functional.conv2d(torch.ones(2, 3, 8, 8, device=device), weight)
        return torch.autograd.grad(output.sum(), weight)[0].sum().item()  # reading it waits for the kernels


def is_device_fault(error: BaseException) -> bool:
    """Whether an error is the device's, and so says nothing about the run that met it."""
    return bool(_remedy(error))


def explain_device_fault(device: torch.device, error: BaseException) -> str:
    remedy = _remedy(error) or "Check its driver and the build of torch: see docs/hardware.md."
    return f"The device {device} does not work: {_first_line(str(error))}. {remedy} Or add --device cpu."


def _remedy(error: BaseException) -> str:
    if isinstance(error, RuntimeError | AssertionError | torch.cuda.DeferredCudaCallError):
        for symptoms, remedy in _FAULTS.items():
            if re.search(symptoms, str(error), re.IGNORECASE):
                return remedy
    return _remedy(error.__cause__) if error.__cause__ else ""


def has_room_for(device: torch.device, size: int) -> bool:
    """Whether an accelerator can hold `size` bytes of images and still leave plenty for its other users."""
    if device.type == "cuda":
        return size < torch.cuda.mem_get_info(device)[0] / 2
    return device.type == "mps" and size < torch.mps.recommended_max_memory() / 16


def workers_that_fit(device: str, image_bytes: int) -> int:
    """The most workers on `device` of which even the last `has_room_for` its own images; at least 1.

    Only a CUDA device sets a limit.
    """
    if torch.device(device).type != "cuda":
        return sys.maxsize
    card = torch.cuda.get_device_properties(device)
    try:
        cards = _ask_driver("uuid", "memory.free", "compute_mode")
    except subprocess.CalledProcessError:
        cards = []
    free = card.total_memory  # for a card that the driver does not list, such as a MIG slice
    for uuid, mebibytes, mode in cards:
        if uuid.endswith(str(card.uuid)):  # the driver and CUDA number the cards differently
            if mode.startswith("Exclusive"):
                return 1
            if mebibytes.isdigit():
                free = min(free, int(mebibytes) << 20)
    # The last worker must find more than twice its images free, so one copy's room stays empty.
    return max(1, (free - image_bytes - 1) // (image_bytes + _WORKER_BYTES))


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


@contextmanager
def keeping_random_state(device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        yield


def describe_device(device: str) -> str:
    """As in "cuda:0 (NVIDIA H100, 85 GB)"."""
    kind = torch.device(device).type
    if kind == "cuda":
        card = torch.cuda.get_device_properties(device)
        return f"{device} ({card.name}, {card.total_memory / 1e9:.0f} GB)"
    return "mps (Apple's GPU, on which dbench is untested)" if kind == "mps" else f"the CPU, {_processor()}"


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
    """By default cuDNN rounds to 10 bits (TF32), which would swamp second differences and small latents.

    Torch has older switches beside each operator's `fp32_precision`, and reading one raises while the two
    disagree. Its own code reads them, so both kinds are set.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    operators = (backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
    precisions = [operator.fp32_precision for operator in operators]

    def set_operators() -> None:
        for operator in operators:
            operator.fp32_precision = "ieee"

    set_operators()
    matmul = torch.get_float32_matmul_precision()
    try:
        allowed = cudnn.allow_tf32
    except RuntimeError:  # it disagrees with "ieee"
        allowed = True
    try:
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        set_operators()  # the older switches overwrite them
        yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        cudnn.allow_tf32 = allowed
        for operator, precision in zip(operators, precisions, strict=True):
            operator.fp32_precision = "none"  # one that followed its backend's setting goes on doing so
            if operator.fp32_precision != precision:
                operator.fp32_precision = precision


@contextmanager
def training_settings(device: torch.device, threads: int, deterministic: bool) -> Iterator[None]:
    """Torch's global state as training needs it, put back afterwards, as the process may be the user's own."""
    before = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    benchmark = torch.backends.cudnn.benchmark
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = not deterministic
    try:
        with threadpool_limits(threads), torch.random.fork_rng(devices=[]), full_float32():
            torch.set_num_threads(threads)
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cudnn.benchmark = benchmark
        if deterministic:
            torch.use_deterministic_algorithms(before[1])


def device_of(module: torch.nn.Module) -> torch.device:
    """The CPU, if it holds no tensor."""
    return next(module.parameters(), next(module.buffers(), torch.empty(0))).device
