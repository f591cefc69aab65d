"""What a notebook's bytecode does not show: its arrays, networks, objects of settings, and lists assigned anew."""

import argparse
import dataclasses
import functools
import hashlib
import inspect
import sys
import types
from contextlib import suppress
from pathlib import Path
from typing import Any

_DEEPEST = 8


@dataclasses.dataclass
class Reached:
    """What a walk through the code came by."""

    passed_over: list[Any] = dataclasses.field(default_factory=list)  # neither code nor constants
    globals: list[tuple[str, Any]] = dataclasses.field(default_factory=list)
    assigned: set[str] = dataclasses.field(default_factory=set)  # the globals that the code itself sets


class Values:
    """Training may change any of them in place, so each counts as it was when it was first seen."""

    def __init__(self, at_first: Reached) -> None:
        self._seen: dict[int, tuple[Any, Any]] = {}
        of_globals = {id(value) for _, value in at_first.globals}
        self._fixed = [one for one in at_first.passed_over if id(one) not in of_globals]
        first = {id(one): self._first_seen(one) for one in at_first.passed_over}
        self._outlined = [first[id(one)] for one in at_first.passed_over if first[id(one)] and _is_plain(one)]

    def beyond_the_outline(self, now: Reached) -> list[Any]:
        skipped = set(map(id, now.passed_over))
        named = [value for name, value in now.globals if name not in now.assigned and id(value) in skipped]
        found = map(self._first_seen, [*self._fixed, *named])
        return [one for one in found if one and one not in self._outlined]

    def _first_seen(self, thing: Any) -> Any:
        if id(thing) not in self._seen:
            self._seen[id(thing)] = thing, None  # held, so that its id is not used again
            with suppress(RuntimeError, ValueError, TypeError):  # a tensor may have no values yet
                self._seen[id(thing)] = thing, _content(thing)
        return self._seen[id(thing)][1]


def _is_plain(thing: Any, depth: int = _DEEPEST) -> bool:
    """Whether the outline of the bytecode holds all that `_content` does."""
    if depth and isinstance(thing, dict | list | tuple):
        return all(_is_plain(one, depth - 1) for one in (thing.items() if isinstance(thing, dict) else thing))
    return isinstance(thing, int | float | str | bytes | None) or _content(thing, depth) is None


def _content(thing: Any, depth: int = _DEEPEST) -> Any:
    """Plain values that stand for `thing`, or None for a kind of thing that is not looked into."""
    if isinstance(thing, int | float | str | bytes | Path):
        return repr(thing)
    if not depth or inspect.isclass(thing):
        return None
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(thing, torch.Tensor):
        thing = thing.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8).numpy()
    if numpy and isinstance(thing, numpy.ndarray | numpy.generic):
        return None if thing.dtype.hasobject else (thing.shape, hashlib.sha256(thing.tobytes()).hexdigest())
    if torch and isinstance(thing, torch.nn.Module):
        thing = [type(thing).__name__, thing.state_dict()]
    elif isinstance(thing, functools.partial):
        thing = [getattr(thing.func, "__name__", None), thing.args, thing.keywords]
    elif isinstance(thing, types.SimpleNamespace | argparse.Namespace) or dataclasses.is_dataclass(thing):
        thing = getattr(thing, "__dict__", None)
    if isinstance(thing, dict | list | tuple):
        return [_content(one, depth - 1) for one in (thing.items() if isinstance(thing, dict) else thing)]
    return None
