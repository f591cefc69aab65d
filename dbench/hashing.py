"""Stable digests of plain values, and the random streams derived from a seed."""

import hashlib
import json
from typing import Any


def digest(value: Any) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys. Run ids depend on it: never change it."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def stream_seed(seed: int, purpose: str) -> int:
    """The 63-bit seed of one purpose's random stream, unrelated to those of other purposes and seeds."""
    return int(digest([seed, purpose])[:16], 16) >> 1
