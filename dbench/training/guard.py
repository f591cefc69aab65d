"""Finding out whether a training step depends on anything that a CUDA graph would freeze.

A graph repeats the device's work and none of the Python around it. So a step may change only tensors on the device,
and those in place.
"""

import inspect
import logging
import pickle
import random
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from dbench.models.contract import Model
from dbench.training.checkpoints import checksum
from dbench.training.optimisers import Optimisers

_SCALARS = (bool, int, float, complex, str, bytes, np.generic)
# Their code keeps nothing of a run in globals or classes. Their instances are looked into like any other.
_LIBRARIES = {*sys.stdlib_module_names, "dbench", "numpy", "torch"}
_GENERATORS = {
    "Python's": random.getstate,
    "NumPy's": lambda: pickle.dumps(np.random.get_state(legacy=False)),
    "the CPU's": lambda: torch.get_rng_state().numpy().tobytes(),
}


class NotReplayable(Exception):
    """Its text is the cause, as in "a step changes model.count"."""


class Guard:
    """Watches eager steps. The first may set things up; whatever it leaves must then stay as it is."""

    def __init__(self, model: Model, optimisers: Optimisers, device: torch.device, compiled: bool) -> None:
        self._model, self._optimisers, self._device, self._compiled = model, optimisers, device, compiled
        self._state: dict[str, Any] | None = None
        self._numbers: dict[Any, list[str]] = {}
        self._scalars: list[Any] = []
        self._layers = (
            list(model.modules()) if type(model).learning_rate_share is not Model.learning_rate_share else []
        )

    @contextmanager
    def step(self, form: Any = None) -> Iterator[None]:
        """Around one step. Those on batches of one `form` must give torch the same Python numbers."""
        # On the CPU, its generator is the device's.
        watched = [name for name in _GENERATORS if name != "the CPU's" or self._device.type != "cpu"]
        before, numbers = {name: _GENERATORS[name]() for name in watched}, _Numbers(self._optimisers)
        with nullcontext() if self._compiled else numbers:  # the compiler would trace the watcher too
            yield
        if self._state is None:
            self._state, self._scalars = self._python_state(), self._own_scalars()
            return
        for name in (name for name in watched if _GENERATORS[name]() != before[name]):
            raise NotReplayable(f"a step draws {name} random numbers")
        self.require_unchanged()
        if self._numbers.setdefault(form, numbers.seen) != numbers.seen:
            raise NotReplayable("it uses Python numbers that differ from step to step")

    def glance(self) -> None:
        """Quick enough for every step. A model's own `learning_rate_share` may set a weight, and later put it back."""
        if self._layers and self._own_scalars() != self._scalars:
            self.require_unchanged()

    def _own_scalars(self) -> list[Any]:
        return [one for layer in self._layers for one in vars(layer).values() if isinstance(one, _SCALARS)]

    def require_unchanged(self) -> None:
        if self._optimisers.has_own_rates():
            raise NotReplayable("it sets its own learning rate, in Python")
        if self._state is not None:
            now = self._python_state()
            for path in (path for path in now | self._state if now.get(path) != self._state.get(path)):
                raise NotReplayable(f"a step changes {path}")

    def _python_state(self) -> dict[str, Any]:
        """Everything within reach of the model and its optimisers, under its shortest name."""
        found: dict[str, list[Any]] = defaultdict(list)  # two things may have one name
        seen: dict[int, Any] = {}  # keeps each alive, so that no id comes twice
        waiting = deque[tuple[str, Any]](
            [("model", self._model), ("optimizers", self._optimisers.optimizers)]
        )
        while waiting:
            path, value = waiting.popleft()
            if isinstance(value, Tensor):
                on_host = value.device.type != self._device.type
                # Its memory, which a graph holds by address. This reference keeps that from being used again.
                found[path].append(
                    (value.untyped_storage(), value.requires_grad, on_host and checksum(value))
                )
            elif (contents := _contents(value)) is not None:
                found[path].append(contents)
            elif id(value) not in seen:
                found[path].append(value if inspect.isfunction(value) else type(value))
                seen[id(value)] = value
                waiting += _parts(path, value)
        return found


def _contents(value: Any) -> Any:
    """What tells two states of `value` apart, or None if it is made of parts."""
    if value is None or isinstance(value, _SCALARS):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return pickle.dumps(value)
    if isinstance(value, torch.Generator) and value.device.type == "cpu":
        return checksum(value.get_state())
    if isinstance(value, Iterator) and not hasattr(value, "write"):
        return object()  # its place cannot be read, so it counts as moved
    return None


def _parts(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for index, (key, one) in enumerate(value.items()):
            yield f"{path}[{key if isinstance(key, str) else index!r}]", one
    elif isinstance(value, list | tuple | set | frozenset | deque):
        yield from ((f"{path}[{index}]", one) for index, one in enumerate(value))
    elif inspect.ismethod(value):
        yield from ((f"{path}.__self__", value.__self__), (f"{path}.__func__", value.__func__))
    elif isinstance(value, partial):
        yield f"{path}.arguments", (value.func, value.args, value.keywords)
    elif isinstance(value, property | staticmethod | classmethod):
        yield path, value.fget if isinstance(value, property) else value.__func__
    elif inspect.isfunction(value):
        yield from _variables(value)
    elif inspect.isclass(value):
        for kind in filter(_is_users, value.__mro__):
            yield from ((f"{kind.__name__}.{name}", one) for name, one in vars(kind).items())
    elif not inspect.ismodule(value) and not isinstance(value, logging.Logger):
        yield f"type({path})", type(value)
        yield from ((f"{path}.{name}", one) for name, one in _attributes(value).items())


def _attributes(value: Any) -> dict[str, Any]:
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    found: dict[str, Any] = {name: getattr(value, name, None) for name in slots} | getattr(
        value, "__dict__", {}
    )
    if isinstance(value, torch.nn.Module):  # under the names that their owner knows
        for group in ("_modules", "_parameters", "_buffers"):
            found |= found.pop(group)
    if isinstance(value, torch.optim.Optimizer):
        found["param_groups"] = [group | {"lr": None} for group in value.param_groups]
        if "capturable" in value.defaults:  # its promise to count its steps on the device
            found["state"] = [
                one | {"step": None} if torch.is_tensor(one.get("step")) else one
                for one in value.state.values()
            ]
    return found


def _variables(function: Any) -> Iterator[tuple[str, Any]]:
    """Its closure, defaults and attributes, and the globals that it names, in its own module or in others."""
    if not _is_users(function):
        yield f"{function.__qualname__}.__wrapped__", getattr(function, "__wrapped__", None)
        return
    codes, names = [function.__code__], set[str]()
    for code in codes:
        names.update(code.co_names)
        codes += filter(inspect.iscode, code.co_consts)
    variables = vars(function) | {"a default": (function.__defaults__, function.__kwdefaults__)}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            variables[name] = cell.cell_contents
    yield from ((f"{name} in {function.__qualname__}", one) for name, one in variables.items())
    scopes = [function.__globals__]
    for scope in scopes:
        for name in sorted(names & scope.keys()):
            if not inspect.ismodule(one := scope[name]):
                yield f"the global {name}" if scope is scopes[0] else f"{scope['__name__']}.{name}", one
            elif _is_users(one) and not any(vars(one) is other for other in scopes):
                scopes.append(vars(one))


def _is_users(code: Any) -> bool:
    module = code.__name__ if inspect.ismodule(code) else code.__module__
    return str(module).partition(".")[0] not in _LIBRARIES


class _Numbers(TorchFunctionMode):
    """The Python numbers that a model hands to torch. They betray what leaves no trace, such as the clock."""

    def __init__(self, optimisers: Optimisers) -> None:
        super().__init__()
        self._optimisers = optimisers
        self.seen: list[str] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self._optimisers.are_stepping:  # where nothing is captured, Adam counts in Python
            self.seen += (repr(one) for one in tree_leaves((args, kwargs)) if isinstance(one, _SCALARS))
        return func(*args, **(kwargs or {}))
