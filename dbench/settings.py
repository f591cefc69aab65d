"""Settings are the keyword-only parameters of a model, dataset, metric or network family.

Their annotations are the validation rules, so a setting is declared once, in its signature.
"""

import inspect
import math
import numbers
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from dbench import paths
from dbench.errors import InputError, suggest


@dataclass(frozen=True)
class Bound:
    """A condition on a setting's value, for use in `Annotated`."""

    phrase: str
    holds: Callable[[Any], bool]


PositiveInt = Annotated[int, Bound("of at least 1", lambda value: value >= 1)]
NonNegativeInt = Annotated[int, Bound("of at least 0", lambda value: value >= 0)]
AtLeastTwo = Annotated[int, Bound("of at least 2", lambda value: value >= 2)]
PositiveFloat = Annotated[float, Bound("above 0", lambda value: value > 0)]
NonNegativeFloat = Annotated[float, Bound("of at least 0", lambda value: value >= 0)]
Fraction = Annotated[float, Bound("from 0 to 1", lambda value: 0 <= value <= 1)]
Momentum = Annotated[float, Bound("of at least 0 and below 1", lambda value: 0 <= value < 1)]

# Annotate a setting with this when adding it to something already released. While at its default it
# is left out of the resolved settings, so the ids of earlier runs hold.
ADDED_LATER = "added later"

_PLAIN_TYPES = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    type(None): "None",
}


class _Mismatch(Exception):
    pass


def declared_settings(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(target, eval_str=True).parameters
    return {name: one for name, one in parameters.items() if one.kind is inspect.Parameter.KEYWORD_ONLY}


def check_setting(owner: str, declared: Mapping[str, inspect.Parameter], name: str, value: Any) -> Any:
    """`value` in its canonical form (4 becomes 4.0 for a float, a list becomes a tuple), or an InputError."""
    if name not in declared:
        remedy = suggest(name, declared) if declared else "It has no settings."
        raise InputError(f"{owner} has no setting {name!r}. {remedy}")
    annotation = _annotation(declared[name])
    try:
        return _convert(value, annotation)
    except _Mismatch:
        raise InputError(f"{owner}.{name} must be {_describe(annotation)}, not {value!r}.") from None


def resolve_settings(
    owner: str,
    target: Callable[..., Any],
    given: Mapping[str, Any],
    *,
    partial: bool = False,
    complete: bool = False,
    recorded: bool = False,
) -> dict[str, Any]:
    """Every setting of `target`, defaults included, checked and in canonical form.

    With `partial`, a setting that has neither a default nor a value is left out instead of refused.
    With `complete`, one that was ADDED_LATER is there even at its default.
    With `recorded`, a plugin's paths are as a record holds them, and not as the plugin takes them.
    """
    declared = declared_settings(target)
    checked = {name: check_setting(owner, declared, name, value) for name, value in given.items()}
    resolved = {}
    for name, parameter in declared.items():
        if parameter.default is parameter.empty:
            if name in checked:
                resolved[name] = checked[name]
            elif not partial:
                raise InputError(f"{owner}.{name} has no default. Set it with --bind '{owner}.{name}=...'.")
            continue
        default = check_setting(owner, declared, name, parameter.default)
        value = checked.get(name, default)
        if (
            complete
            or value != default
            or ADDED_LATER not in getattr(parameter.annotation, "__metadata__", ())
        ):
            resolved[name] = value
    if target.__module__.startswith("dbench."):
        return resolved
    return paths.hidden(resolved) if recorded else paths.revealed(resolved)


def _annotation(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    # Unannotated plugins: `beta=4` must still accept 0.5.
    kind = type(parameter.default)
    return {int: int | float, bool: bool, float: float, str: str}.get(kind, Any)


def _convert(value: Any, annotation: Any) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if origin is Annotated:
        value = _convert(value, arguments[0])
        if all(rule.holds(value) for rule in arguments[1:] if isinstance(rule, Bound)):
            return value
    elif origin in (typing.Union, types.UnionType):
        for option in arguments:
            try:
                return _convert(value, option)
            except _Mismatch:
                continue
    elif origin is Literal:
        if any(value == option and type(value) is type(option) for option in arguments):
            return value
    elif (origin or annotation) in (tuple, list, Sequence):
        if isinstance(value, tuple | list):
            fixed = origin is tuple and ... not in arguments
            kinds = arguments if fixed else (arguments[:1] or (Any,)) * len(value)
            if len(kinds) == len(value):
                return tuple(_convert(item, kind) for item, kind in zip(value, kinds, strict=True))
    elif (origin or annotation) in (dict, Mapping):
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {key: _convert(value[key], arguments[1] if arguments else Any) for key in sorted(value)}
    elif annotation is float:
        if is_number and math.isfinite(value):
            return float(value) + 0.0  # -0.0 and 0.0 must hash alike
    elif annotation is int:
        if is_number and math.isfinite(value) and value == int(value):
            return int(value)
    elif annotation in _PLAIN_TYPES:
        if isinstance(value, annotation):
            return value
    else:
        return _convert(value, bool | int | float | str | tuple | dict | None)
    raise _Mismatch


def _describe(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        bounds = [rule.phrase for rule in arguments[1:] if isinstance(rule, Bound)]
        return " ".join([_describe(arguments[0]), *bounds])
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_describe, [Any] if Any in arguments else arguments))
    if origin is Literal:
        return " or ".join(repr(option) for option in arguments)
    if origin in (tuple, list, Sequence):
        size = f" of {len(arguments)} items" if origin is tuple and ... not in arguments else ""
        return f"a list{size} (each {_describe(arguments[0])})"
    if origin in (dict, Mapping):
        return f"a dictionary from names to {_describe(arguments[1])}"
    return _PLAIN_TYPES.get(annotation, "a number, text, True, False, None, or a list or dictionary of these")
