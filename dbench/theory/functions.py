"""A user's decoder or encoder as a checked function of NumPy arrays, and its central differences."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dbench.errors import InputError
from dbench.evaluation.encoders import evaluating
from dbench.metrics.columns import Floats, is_whole
from dbench.metrics.validation import Blocks, checked_blocks
from dbench.models.contract import Model

_SMALLEST_STEP = 1e-4


def as_floats(values: Any) -> Floats:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().double().numpy()
    return np.array(values, dtype=np.float64)


def checked_points(what: str, points: Any) -> Floats:
    try:
        table = as_floats(points)
    except (TypeError, ValueError):
        table = np.empty(0)
    if table.ndim != 2 or not table.size or not np.isfinite(table).all():
        raise InputError(f"{what} must be a table of finite numbers with one row for each point, N x L.")
    return table


def checked_partition(what: str, blocks: Any, count: int) -> Blocks:
    """None gives each column its own block."""
    partition = checked_blocks(what, blocks, count) or tuple((column,) for column in range(count))
    if sum(map(len, partition)) != count:
        raise InputError(f"{what} is {blocks!r}. It must hold each of the columns 0 to {count - 1} once.")
    return partition


def declared_blocks(function: Any) -> Blocks | None:
    """The `latent_blocks` of a model, or of the model whose method this is."""
    return getattr(getattr(function, "__self__", function), "latent_blocks", None)


def steps_for(points: Floats, step: float) -> Floats:
    """`step` standard deviations of each column, or `step` itself for a column that does not vary."""
    if not _SMALLEST_STEP <= step <= 1:
        raise InputError(f"step must be from {_SMALLEST_STEP} to 1 standard deviation, not {step}.")
    return step * np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), 1)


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


# Central differences, which are not divided by their steps, so that each latent's unit drops out.
#
# Autograd would not do: a ReLU network's exact Hessian is zero almost everywhere, however it couples its inputs.


# A difference counts as real when it is this many times what rounding would give.
NOISE_MARGIN = 4.0
# A second difference weighs its outputs by (1, -2, 1) or (1, -1, -1, 1), and so their noise by at most this.
SECOND_NOISE_GAIN = 6**0.5

_PROBED_POINTS = 16
_PROBE_SHARE = 1 / 256
_FOURTH_DIFFERENCE = np.array([1, -4, 6, -4, 1]) / 70**0.5


def first_differences(function: Function, point: Floats, steps: Floats) -> Floats:
    """L x outputs: f(z + h_i/2) - f(z - h_i/2)."""
    half = np.diag(steps) / 2
    above, below = function(point + np.concatenate([half, -half])).reshape(2, len(steps), -1)
    return above - below


def second_differences(
    function: Function, point: Floats, steps: Floats, pairs: Sequence[tuple[int, int]]
) -> Floats:
    """pairs x outputs: the first difference along i of the first difference along j."""
    one, other = (np.diag(steps) / 2)[np.array(pairs).T]
    corners = np.concatenate([one + other, one - other, other - one, -one - other])
    both, first, second, neither = function(point + corners).reshape(4, len(pairs), -1)
    return (both - first) - (second - neither)


def rounding_noise(function: Function, points: Floats, steps: Floats) -> Floats:
    """The sd of each output's rounding error, whatever precision the function works in.

    A fourth difference over a tiny distance holds nothing else (Moré and Wild's estimate of computational noise).
    """
    rng = np.random.default_rng(0)
    squares, seen = [], []
    for point in points[np.linspace(0, len(points) - 1, _PROBED_POINTS, dtype=int)]:
        direction = _PROBE_SHARE * steps * rng.uniform(0.5, 1, len(steps))
        start = point + steps * rng.uniform(-0.5, 0.5, len(steps))
        outputs = function(start + np.arange(5)[:, None] * direction).reshape(5, -1)
        least = np.finfo(np.float64).eps * outputs[0]
        squares.append((_FOURTH_DIFFERENCE @ (outputs - outputs[0])) ** 2 + least**2)
        seen.append(outputs[0])
    if is_whole(np.array(seen)):  # uint8 pixels: levels lie too far apart for the probes to cross
        return (np.ptp(seen, axis=0) > 0) / 12**0.5
    return np.sqrt(np.mean(squares, axis=0))
