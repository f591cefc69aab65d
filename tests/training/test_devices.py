import pytest
import torch

from dbench.errors import InputError
from dbench.training.devices import choose_devices, describe_environment


@pytest.mark.parametrize(
    ("gpus", "mps", "expected"), [(2, True, ["cuda:0", "cuda:1"]), (0, True, ["mps"]), (0, False, ["cpu"])]
)
def test_auto_takes_cuda_then_mps_then_the_cpu(monkeypatch, gpus, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert choose_devices("auto") == expected
    with pytest.raises(InputError, match="Choose from: auto"):
        choose_devices("cuda:2")


def test_like_named_processors_with_other_instruction_sets_are_other_hardware(monkeypatch):
    from_each = []
    for capability in ("AVX2", "AVX512"):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda name=capability: name)
        from_each.append(describe_environment(torch.device("cpu"))["hardware"])
    assert from_each[0] != from_each[1]
