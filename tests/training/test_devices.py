"""The cards and nvidia-smi are stand-ins, so none of this needs a GPU."""

import os
import random
from types import SimpleNamespace

import pytest
import torch

from dbench.errors import InputError
from dbench.training import devices
from dbench.training.devices import (
    choose_devices,
    describe_device,
    describe_environment,
    full_float32,
    has_room_for,
    is_device_fault,
    require_working,
    why_gpu_is_unusable,
    workers_that_fit,
)

GB = 10**9
V100 = SimpleNamespace(name="Tesla V100", major=7, minor=0, total_memory=32 * GB, uuid="aa-00")
H100 = SimpleNamespace(name="NVIDIA H100", major=9, minor=0, total_memory=85 * GB, uuid="bb-11")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Set the `cards` that torch sees and the `kernels` of its build; `smi` installs an nvidia-smi."""

    def smi(answer, status=0):
        if os.name == "nt":
            pytest.skip("needs a shell")
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{answer}'\nexit {status}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    state = SimpleNamespace(cards=[], kernels=["sm_75", "sm_80", "sm_90", "sm_100", "compute_120"], smi=smi)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(state.cards))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(state.cards))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: state.kernels)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda gpu: state.cards[torch.device(gpu).index])
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    devices._warn_once.cache_clear()
    return state


def test_auto_takes_cuda_or_the_cpu_and_mps_must_be_asked_for(machine, monkeypatch, caplog):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (choose_devices("auto"), choose_devices("MPS")) == (["cpu"], ["mps"])
    machine.cards = [H100, H100]
    assert choose_devices("auto") == choose_devices("cuda") == ["cuda:0", "cuda:1"]
    with pytest.raises(InputError, match="Choose from: auto, cuda, mps, cpu, cuda:0, cuda:1"):
        choose_devices("cuda:2")
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("cuda", "driver", "visible", "cause"),
    [
        (None, "580.65.06", None, "built without CUDA. Install"),
        ("13.0", "535.104.05", "0", "driver is 535.104.05, and this torch's CUDA 13.0 needs 580"),
        ("12.6", "535.104.05", "", "CUDA_VISIBLE_DEVICES=''. Unset"),
        ("13.0", "580.65.06", "1", "CUDA_VISIBLE_DEVICES='1'. Unset"),
        ("13.0", "580.65.06", "0", "does not start with driver 580.65.06"),
    ],
)
def test_a_gpu_that_torch_does_not_see_is_explained(
    machine, monkeypatch, caplog, cuda, driver, visible, cause
):
    machine.smi(f"NVIDIA H100, {driver}")
    monkeypatch.setattr(torch.version, "cuda", cuda)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert choose_devices("cpu") == ["cpu"]
    assert caplog.text == ""
    assert choose_devices("auto") == choose_devices("auto") == ["cpu"]
    assert caplog.text.count(cause) == caplog.text.count("Using the CPU instead") == 1
    with pytest.raises(InputError, match=f"NVIDIA H100.*{cause}"):
        choose_devices("cuda")


def test_a_broken_driver_is_explained_but_a_missing_card_is_no_fault(machine):
    machine.smi("Failed to initialize NVML: Driver/library version mismatch", status=18)
    assert "version mismatch. Check" in why_gpu_is_unusable()
    machine.smi("No devices were found", status=6)
    assert why_gpu_is_unusable() == ""


def test_a_card_without_kernels_is_left_out(machine, caplog):
    machine.cards = [V100, H100]
    assert choose_devices("cuda:1") == ["cuda:1"]
    assert caplog.text == ""
    assert choose_devices("auto") == ["cuda:1"]
    assert "Tesla V100 (cuda:0) cannot be used" in caplog.text
    with pytest.raises(InputError, match=r"no kernels for its compute capability, 7\.0"):
        choose_devices("cuda:0")


@pytest.mark.parametrize(
    ("kernels", "usable"),
    [
        ("sm_86", True),
        ("sm_75 sm_90", False),
        ("compute_75", True),
        ("sm_100 compute_120", False),
        ("gfx90a", True),
    ],
)
def test_which_kernels_run_on_a_card(machine, kernels, usable):
    machine.cards, machine.kernels = [SimpleNamespace(name="L4", major=8, minor=9)], kernels.split()
    assert choose_devices("auto") == ["cuda:0" if usable else "cpu"]


def test_devices_are_named(machine):
    machine.cards = [V100, H100]
    assert describe_device("cuda:1") == "cuda:1 (NVIDIA H100, 85 GB)"
    assert "untested" in describe_device("mps")
    assert describe_device("cpu") == f"the CPU, {describe_environment(torch.device('cpu'))['hardware']}"


def test_the_trial_convolution_takes_a_gradient_and_no_random_numbers():
    before = torch.get_rng_state()
    with torch.no_grad():
        # Each of the 108 weights meets 36 positions in each of 2 images.
        assert devices._convolve(torch.device("cpu")) == 108 * 36 * 2
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="needs a build without CUDA")
def test_a_device_that_the_build_lacks_does_not_work():
    require_working(torch.device("cpu"))
    with pytest.raises(InputError, match=r"cuda:0 does not work: .*Install a build.*--device cpu"):
        require_working(torch.device("cuda:0"))


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (torch.AcceleratorError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"), "--jobs 1"),
        (RuntimeError("CUDA error: no kernel image is available for execution on the device"), "Install"),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB."), "lower --jobs"),
        (RuntimeError("CUDA error: out of memory\nCompile with TORCH_USE_CUDA_DSA"), "lower --jobs"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"), "lower --jobs"),
        (RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB)"), "lower --jobs"),
        (RuntimeError("CUDA error: uncorrectable ECC error encountered"), "nvidia-smi"),
        (torch.cuda.DeferredCudaCallError("CUDA call failed lazily: CUDA unknown error"), "nvidia-smi"),
    ],
)
def test_faults_of_a_device_get_their_remedies(monkeypatch, error, remedy):
    def fail(device):
        raise error

    monkeypatch.setattr(devices, "_convolve", fail)
    with pytest.raises(InputError, match=remedy) as caught:
        require_working(torch.device("cuda:0"))
    assert "\n" not in str(caught.value)
    assert is_device_fault(error)
    assert is_device_fault(caught.value)


@pytest.mark.parametrize(
    "error",
    [
        torch.AcceleratorError("CUDA error: device-side assert triggered"),
        torch.AcceleratorError("CUDA error: an illegal memory access was encountered"),
        RuntimeError("Expected all tensors to be on the same device, but found cuda:0 and cpu!"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
        ValueError("the server is busy or unavailable"),
    ],
)
def test_faults_of_a_model_are_not_the_devices(error):
    assert not is_device_fault(error)


def test_workers_are_as_many_as_find_room_one_after_another(machine, monkeypatch):
    def all_find_room(count, free, images):
        left = free - count * devices._WORKER_BYTES - (count - 1) * images
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (left, H100.total_memory))
        return has_room_for(torch.device("cuda:0"), images)

    machine.cards, draw = [H100], random.Random(0)
    for _ in range(30):
        mebibytes, images = draw.randrange(80_000), draw.randrange(13 * GB)
        machine.smi(f"GPU-aa-00, 5, Exclusive_Process\nGPU-bb-11, {mebibytes}, Default")
        count = workers_that_fit("cuda:0", images)
        assert count == 1 or all_find_room(count, mebibytes << 20, images)
        assert count >= 1
        assert not all_find_room(count + 1, mebibytes << 20, images)


def test_workers_where_free_memory_is_unknown_or_beside_the_point(machine):
    machine.cards = [V100]
    assert workers_that_fit("cuda:0", 6 * GB) == 3  # 3 x 7.5 + 6 < 32
    machine.smi("GPU-aa-00, [N/A], Default")
    assert workers_that_fit("cuda:0", 6 * GB) == 3
    machine.smi("GPU-aa-00, 30000, Exclusive_Process")
    assert workers_that_fit("cuda:0", 1) == 1
    assert workers_that_fit("cpu", 100 * GB) > 1000


BACKENDS = torch.backends
OPERATORS = [BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn, BACKENDS.mkldnn.matmul]


def precisions():
    found = [operator.fp32_precision for operator in OPERATORS]
    for switch in (
        lambda: BACKENDS.cudnn.allow_tf32,
        lambda: BACKENDS.cuda.matmul.allow_tf32,
        torch.get_float32_matmul_precision,
    ):
        try:
            found.append(switch())
        except RuntimeError:
            found.append("raises")
    return found


@pytest.fixture
def precisions_put_back():
    yield
    BACKENDS.fp32_precision = "none"
    BACKENDS.cudnn.allow_tf32 = True
    torch.set_float32_matmul_precision("highest")
    BACKENDS.cuda.matmul.fp32_precision = BACKENDS.mkldnn.matmul.fp32_precision = "none"


@pytest.mark.parametrize(
    "choose",
    [
        lambda: None,
        lambda: setattr(BACKENDS.cudnn.conv, "fp32_precision", "ieee"),
        lambda: setattr(BACKENDS.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(BACKENDS, "fp32_precision", "tf32"),
        lambda: setattr(BACKENDS.cudnn, "allow_tf32", False),
        lambda: setattr(BACKENDS.cuda.matmul, "allow_tf32", True),
        lambda: torch.set_float32_matmul_precision("medium"),
    ],
)
def test_full_float32_overrides_and_restores_either_kind_of_setting(choose, precisions_put_back):
    choose()
    before = precisions()
    with pytest.raises(KeyError), full_float32():
        assert precisions() == ["ieee"] * 4 + [False, False, "highest"]
        raise KeyError
    assert precisions() == before


def test_operators_go_on_following_the_general_setting(precisions_put_back):
    BACKENDS.fp32_precision = "tf32"
    with full_float32():
        pass
    BACKENDS.fp32_precision = "ieee"
    assert precisions()[:4] == ["ieee"] * 4


def test_like_named_processors_with_other_instruction_sets_are_other_hardware(monkeypatch):
    from_each = []
    for capability in ("AVX2", "AVX512"):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda name=capability: name)
        from_each.append(describe_environment(torch.device("cpu"))["hardware"])
    assert from_each[0] != from_each[1]
