"""A frozen network's outputs, computed once for each image and kept in the cache for all runs.

They are filed by the image's own bytes, so any choice or order of rows finds them. Each few images make one
file, so little is lost to an interruption, and workers share the work out.
"""

import hashlib
import itertools
import logging
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import filelock
import numpy as np
import torch
from torch import Tensor

from dbench.datasets.cache import cache_path, read_arrays, write_arrays
from dbench.errors import InputError

_IMAGES_A_FILE = 32
_FIRST_NOTICE_SECONDS = 10.0
_SHARING = ContextVar("sharing_features", default=False)


@contextmanager
def sharing_features() -> Iterator[None]:
    """For a dataset's images, which other runs will meet too. Elsewhere nothing is looked up or kept."""
    token = _SHARING.set(True)
    try:
        yield
    finally:
        _SHARING.reset(token)


class FeatureCache:
    def __init__(self, identity: str) -> None:
        self._key = f"features-v1-{identity[:16]}"
        self._known: dict[bytes, np.ndarray] = {}
        self._read: set[str] = set()
        self._seconds, self._next_notice = 0.0, _FIRST_NOTICE_SECONDS

    def through(self, network: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """`network(images)`"""
        if torch.compiler.is_compiling() or not _SHARING.get():
            return network(images)
        folder = cache_path(self._key, "")
        keys = [
            hashlib.sha256(repr(one.shape).encode() + one.tobytes()).digest() for one in images.cpu().numpy()
        ]
        try:
            # First the parts that no other worker is busy with.
            for patience, start in itertools.product((0, -1), range(0, len(keys), _IMAGES_A_FILE)):
                part = slice(start, start + _IMAGES_A_FILE)
                if self._lacking(keys[part]):
                    with suppress(filelock.Timeout), filelock.FileLock(folder / f"{start}.lock", patience):
                        self._compute(network, images[part], keys[part])
        except OSError as error:
            raise InputError(
                f"Cannot write in {folder}: {error}. Set DBENCH_DATA to a writable folder with enough space."
            ) from error
        return torch.from_numpy(np.stack([self._known[key] for key in keys])).to(images.device)

    def _compute(self, network: Callable[[Tensor], Tensor], images: Tensor, keys: list[bytes]) -> None:
        if positions := self._lacking(keys):
            started = time.monotonic()
            features = network(images[positions]).cpu().numpy()
            new = [keys[position] for position in positions]
            arrays = {"keys": np.stack([np.frombuffer(key, np.uint8) for key in new]), "features": features}
            write_arrays(cache_path(self._key, "") / f"{uuid.uuid4().hex}.npz", arrays)
            self._known.update(zip(new, features, strict=True))
            self._report(time.monotonic() - started, len(new))

    def _report(self, seconds: float, count: int) -> None:
        """Ever more rarely. A run without steps has no progress bar."""
        self._seconds += seconds
        if self._seconds > self._next_notice:
            self._next_notice *= 2
            logging.getLogger(__name__).warning(
                "Computing features, at %.2g s an image. %s are cached so far, for every seed and later command.",
                seconds / count,
                f"{len(self._known):,}",
            )

    def _lacking(self, keys: list[bytes]) -> list[int]:
        """A damaged file is passed over, so its images are computed again."""
        if not all(key in self._known for key in keys):
            for path in sorted(cache_path(self._key, "").glob("[!.]*.npz")):
                if path.name not in self._read and (stored := read_arrays(path)):
                    self._known.update(zip(map(bytes, stored["keys"]), stored["features"], strict=True))
                self._read.add(path.name)
        return [position for position, key in enumerate(keys) if key not in self._known]
