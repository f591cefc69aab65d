"""When the fast CPU paths apply."""

import contextlib
import contextvars
from collections.abc import Iterator

import torch
from torch import Tensor

_STOCK = contextvars.ContextVar("stock_layers", default=False)


@contextlib.contextmanager
def stock_layers() -> Iterator[None]:
    """Run PyTorch's own kernels, as second derivatives and `torch.func` need. The forward pass decides."""
    token = _STOCK.set(True)
    try:
        yield
    finally:
        _STOCK.reset(token)


def runs_fast(*tensors: Tensor) -> bool:
    """Whether these operands take a fast path: float32 on the CPU, in eager mode."""
    return (
        not torch.compiler.is_compiling()
        and not _STOCK.get()
        and not torch.is_autocast_enabled("cpu")
        and all(one.is_cpu and one.dtype is torch.float32 and one.numel() > 0 for one in tensors)
    )


def refuse_second_derivatives() -> None:
    """For a `backward` that autograd cannot see through, whose second derivative would be silently wrong."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            "The fast CPU layers have no second derivative. Run the forward pass inside "
            "`with dbench.networks.dispatch.stock_layers():`."
        )
