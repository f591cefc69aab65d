"""A user's decoder or encoder as a function of NumPy arrays, computed as precisely as it allows."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dbench.errors import InputError
from dbench.evaluation.encoders import evaluating
from dbench.metrics.columns import Floats
from dbench.models.contract import Model
from dbench.theory.arguments import as_floats

Function = Callable[[Floats], Floats]

_BATCH_SIZE = 128
_BATCH_TOLERANCE = 0.01


def as_decoder(what: str, decoder: Any, points: Floats) -> Function:
    if isinstance(decoder, Model):
        if not decoder.can_decode:
            raise InputError(f"{type(decoder).__name__} has no decode(codes) method. Give a model with one.")
        decoder = decoder.decode
    return as_function(what, decoder, points)


def as_function(what: str, given: Any, examples: Floats) -> Function:
    """Calls `given` in the first way that works on `examples`, in evaluation mode if it is a module."""
    examples = examples[np.linspace(0, len(examples) - 1, min(len(examples), 8), dtype=int)]
    failures: dict[str, Exception] = {}
    for way, call in _ways_to_call(given):
        try:
            with torch.no_grad():
                as_floats(call(np.concatenate([examples, examples])))
        except InputError:
            raise
        except Exception as error:
            failures[way] = error
        else:
            function = _batched(what, call)
            _require_independent_rows(what, function, examples)
            return function
    reasons = "; ".join(f"as {way}, {type(error).__name__}: {error}" for way, error in failures.items())
    raise InputError(
        f"The {what} failed on a batch of rows of shape {examples.shape[1:]} ({reasons}). Wrap it so that "
        "it maps such a batch to one array."
    ) from failures.popitem()[1]


def _ways_to_call(given: Any) -> Iterator[tuple[str, Callable[[Floats], Any]]]:
    owner = getattr(given, "__self__", given)
    if not isinstance(owner, nn.Module):
        yield "a NumPy array", lambda inputs: given(inputs.copy())
        yield "a float64 tensor", lambda inputs: given(torch.tensor(inputs))
        yield "a float32 tensor", lambda inputs: given(torch.tensor(inputs, dtype=torch.float32))
        return
    module = _Method(owner, given)
    state = dict(itertools.chain(module.named_parameters(), module.named_buffers()))
    floats = {name: tensor for name, tensor in state.items() if tensor.is_floating_point()}
    native = next(iter(floats.values()), torch.empty(0))
    doubles: dict[str, Tensor] = {}

    def in_float64(inputs: Floats) -> Tensor:
        if not doubles:
            doubles.update({name: tensor.double() for name, tensor in floats.items()})
        return torch.func.functional_call(module, doubles, torch.tensor(inputs, device=native.device))

    yield "a float64 tensor", in_float64
    yield "its own dtype", lambda inputs: module(torch.tensor(inputs).to(native))


class _Method(nn.Module):
    """Makes any method a `forward`, which `functional_call` can run on other weights than the user's."""

    def __init__(self, owner: nn.Module, method: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.owner = owner
        self._call = lambda inputs: method(inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        with evaluating(self.owner):
            return self._call(inputs.contiguous())  # users' code may call view()


def _batched(what: str, call: Callable[[Floats], Any]) -> Function:
    @torch.no_grad()
    def run(batch: Floats) -> Floats:
        outputs = as_floats(call(batch))
        if outputs.shape[:1] != batch.shape[:1] or not outputs.size:
            raise InputError(
                f"The {what} gave shape {outputs.shape} for {len(batch)} rows. It must give one row for each."
            )
        if not np.isfinite(outputs).all():
            raise InputError(
                f"The {what} gave NaN or infinity. Keep the points further than `step` from the edge of its "
                "domain."
            )
        return outputs

    def function(inputs: Floats) -> Floats:
        return np.concatenate(list(map(run, np.array_split(inputs, -(-len(inputs) // _BATCH_SIZE)))))

    return function


def _require_independent_rows(what: str, function: Function, examples: Floats) -> None:
    """A closure may hide batch norm or dropout in training mode, which would make any decoder look coupled."""
    others = examples if len(examples) > 1 else examples + 1
    mixed = function(np.concatenate([examples[:1], others]))
    alike = function(np.repeat(examples[:1], len(mixed), axis=0))
    if np.linalg.norm(mixed[0] - alike[0]) > _BATCH_TOLERANCE * np.linalg.norm(mixed - mixed[0], axis=None):
        raise InputError(
            f"The {what}'s output for a point is random, or depends on the rest of the batch. Call .eval() on "
            "its modules, or pass the module itself."
        )
