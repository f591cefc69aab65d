"""What stands in for a GPU: the device "cpu:N", and a graph that freezes whatever a CUDA graph would.

The graph records a step's operations with their very tensors and Python scalars, and replays just those. No Python
of the model runs again, so a frozen rate, batch or counter gives wrong weights here, as it would on a GPU.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dbench.training import replay

_HANDING_OVER = (torch.Tensor.item, torch.Tensor.tolist, torch.Tensor.__bool__, torch.Tensor.__int__)


def _tensors(values):
    return [one for one in tree_leaves(values) if isinstance(one, torch.Tensor)]


def _memory(tensor):
    return tensor.untyped_storage().data_ptr()


def _waits(func, args):
    if func is torch.ops.aten.index.Tensor:
        return any(one.dtype is torch.bool for one in _tensors(args[1]))
    return torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags


class Graph(TorchDispatchMode):
    replays = 0  # of all graphs

    def __init__(self):
        super().__init__()
        self._operations, self._own, self.before = [], set(), {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if _waits(func, args):
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        given = {_memory(one): one.untyped_storage() for one in _tensors((args, kwargs))}
        for address in given.keys() - self._own - self.before.keys():
            self.before[address] = given[address], given[address].clone()
        # Aliases hold the memory and the shape as they are now, whatever Python does to the tensors later.
        operands = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}))
        result = func(*args, **(kwargs or {}))
        new = {place: one.detach() for place, one in enumerate(_tensors(result)) if _memory(one) not in given}
        self._own.update(map(_memory, new.values()))
        if func.namespace == "aten" and torch.Tag.inplace_view not in func.tags:
            self._operations.append((func, *operands, new))
        return result

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        for func, args, kwargs, new in self._operations:
            results = _tensors(func(*args, **kwargs))
            for place, static in new.items():
                static.copy_(results[place])


@contextmanager
def _capturing(graph, stream):
    """A capture computes nothing, so what the operations did is undone."""
    with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False), graph:
        yield
    for storage, values in graph.before.values():
        storage.copy_(values)


class _SyncDebugMode(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in _HANDING_OVER:
            raise RuntimeError("called a synchronizing CUDA operation")
        return func(*args, **(kwargs or {}))


def install(set_attribute=setattr):
    """In place of torch's own calls, so that the product's code is the one that a GPU gets."""
    watching = _SyncDebugMode()

    def set_sync_debug_mode(mode):
        watching.__enter__() if mode == "error" else watching.__exit__(None, None, None)

    set_attribute(torch.cuda, "CUDAGraph", Graph)
    set_attribute(torch.cuda, "graph", _capturing)
    set_attribute(torch.cuda, "current_stream", lambda: None)
    set_attribute(torch.cuda, "get_sync_debug_mode", lambda: 0)
    set_attribute(torch.cuda, "set_sync_debug_mode", set_sync_debug_mode)
    set_attribute(replay, "has_graphs", lambda device: device.startswith("cpu:"))
