"""The leading singular values of a training set, for the DAE's Algorithm 1."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

_OVERSAMPLING = 24
_PASSES = 6


def singular_values(batches: Callable[[], Iterable[Tensor]], count: int) -> np.ndarray:
    """The `count` largest singular values of the centred images, by subspace iteration (Halko et al. 2011).

    The images are streamed, and the starting subspace is fixed, so no run's seed has any say.
    """
    images, total = 0, torch.zeros((), dtype=torch.float64)
    for batch in batches():
        images += len(batch)
        total = total + batch.cpu().flatten(1).sum(0).double()
    mean = (total / images).float()
    start = np.random.default_rng(0).standard_normal((len(mean), min(count + _OVERSAMPLING, len(mean))))
    product = torch.from_numpy(start)
    for _ in range(_PASSES):
        basis = torch.linalg.qr(product).Q
        product = torch.zeros_like(basis)
        for batch in batches():
            centred = batch.cpu().flatten(1) - mean
            product += centred.T @ (centred @ basis.float())
    variances = torch.linalg.eigvalsh(basis.T @ product).flip(0)[:count].clamp(min=0)
    return np.pad(variances.sqrt().numpy(), (0, count - len(variances)))
