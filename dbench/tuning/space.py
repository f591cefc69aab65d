"""A model's search space, and the settings of its trials."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from scipy.stats import qmc

from dbench.config.layers import Layer, Scopes, built_in_layer
from dbench.config.protocol import FIXED_TRAINING
from dbench.config.spec import RunSpec, Training
from dbench.errors import InputError
from dbench.registry import MODELS
from dbench.settings import check_setting, declared_settings

log = logging.getLogger(__name__)

MAX_TRIALS = 1000
_POINTS = 4096
_RATE = "training.learning_rate"
_EXAMPLE = f"{{'my_setting': ('log', 0.1, 100), '{_RATE}': ('log', 1e-4, 1e-2)}}"

# gin name -> ("log", low, high), ("linear", low, high) or ("choice", value, value, ...)
Space = dict[str, tuple[Any, ...]]


def space_of(spec: RunSpec, user_layers: Sequence[Layer]) -> Space:
    """From gin, else from the model's class. A setting that the user has bound stays as bound."""
    model = spec.model["name"]
    scopes = Scopes(model, spec.dataset["name"], spec.protocol["name"])
    in_gin = scopes.values([built_in_layer("models", model), *user_layers])["search"]
    declared = in_gin.get("space", getattr(MODELS.get(model).target, "search_space", None))
    if not declared and not spec.steps:
        raise InputError(
            f"{model} takes no steps, and has no search space. Leave it out here, and give it its row with "
            f"`dbench run`. To search its own settings, bind them to {model}/search.space in a --gin-file."
        )
    if not declared or not isinstance(declared, Mapping):
        raise InputError(
            f"{model} has no search space. Give its class the attribute search_space = {_EXAMPLE}, or bind that "
            f"dictionary to {model}/search.space in a --gin-file."
        )
    named = {key if "." in str(key) else f"{model}.{key}": axis for key, axis in declared.items()}
    space = {key: _checked(model, key, axis) for key, axis in named.items()}
    bound = {binding.key for layer in user_layers for binding in layer if scopes.admit(binding)}
    if fixed := sorted(bound & space.keys()):
        log.warning("%s: %s is bound, and so is not searched.", model, " and ".join(fixed))
    if spec.steps and _RATE not in space.keys() | bound:
        log.warning("The search space of %s lacks %s, which the built-in models search.", model, _RATE)
    return {key: space[key] for key in sorted(space.keys() - bound)}


def draws(model: str, space: Space) -> Iterator[dict[str, Any]]:
    """Points of a scrambled Sobol sequence. It is always the same, so a longer search extends a shorter one."""
    for point in qmc.Sobol(len(space), seed=0).random(_POINTS) if space else ():
        yield {
            key: _at(model, key, space[key], float(share)) for key, share in zip(space, point, strict=True)
        }


def _at(model: str, key: str, axis: tuple[Any, ...], share: float) -> Any:
    kind, *values = axis
    if kind == "choice":
        return values[int(share * len(values))]
    low, high = values
    whole = _takes_whole_numbers(model, key, low, high)
    top = high + 1 if whole else high
    value = low * (top / low) ** share if kind == "log" else low + (top - low) * share
    # Short enough to type, and to be the same on any machine.
    digits = 2 - math.floor(math.log10(min(high - low, value) if kind == "log" else high - low))
    return math.floor(value) if whole else min(max(round(value, digits), low), high)


def _takes_whole_numbers(model: str, key: str, low: float, high: float) -> bool:
    try:
        _value(model, key, low + min(0.5, (high - low) / 2))
    except InputError:
        return True
    return False


def _checked(model: str, key: str, axis: Any) -> tuple[Any, ...]:
    try:
        kind, *values = axis if isinstance(axis, tuple | list) and axis else (None,)
        if kind == "choice" and values:
            return (kind, *(_value(model, key, value) for value in values))
        numbers = len(values) == 2 and all(type(value) in (int, float) for value in values)
        if not (
            kind in ("log", "linear")
            and numbers
            and values[0] < values[1]
            and (kind != "log" or values[0] > 0)
        ):
            raise InputError(
                f"{key} is {axis!r}. Write ('log', low, high) with 0 < low < high, ('linear', low, high), or "
                "('choice', one, another, ...)."
            )
        return (kind, *(_value(model, key, value) for value in values))
    except InputError as error:
        raise InputError(f"In the search space of {model}: {error}") from None


def _value(model: str, key: str, value: Any) -> Any:
    owner, _, name = key.partition(".")
    if owner not in (model, "training") or (owner == "training" and name in FIXED_TRAINING):
        raise InputError(
            f"{key} is no setting of the model or its optimiser. The protocol fixes the rest: remove it."
        )
    declared = declared_settings(MODELS.get(model).target if owner == model else Training)
    return check_setting(owner, declared, name, value)
