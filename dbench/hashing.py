"""Stable digests of plain values and of tensors, and the random streams derived from a seed."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any


def plain(value: Any) -> Any:
    """`value` as JSON would give it back."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def digest(value: Any) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys. Run ids depend on it: never change it."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def checksum(state: Any) -> str:
    """SHA-256 of nested tensors and values, in order. Stored weights hold it: never change it."""
    import torch

    hasher = hashlib.sha256()

    def add(value: Any) -> None:
        if isinstance(value, torch.Tensor):
            hasher.update(f"{value.dtype}{tuple(value.shape)}".encode())
            hasher.update(value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
        elif isinstance(value, Mapping):
            add(list(value.items()))
        elif isinstance(value, list | tuple):
            hasher.update(f"[{len(value)}".encode())
            for item in value:
                add(item)
        else:
            hasher.update(f"{value!r},".encode())

    add(state)
    return hasher.hexdigest()


def stream_seed(seed: int, purpose: str) -> int:
    """The 63-bit seed of one purpose's random stream, unrelated to those of other purposes and seeds."""
    return int(digest([seed, purpose])[:16], 16) >> 1
