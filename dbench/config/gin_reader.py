"""Gin text to a list of bindings. The only module that sees gin.

Only gin's parser is used. Its global configuration is never touched, so nothing leaks between runs.
"""

import logging
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from gin import config_parser

from dbench.errors import InputError
from dbench.inputs.formats import read_text

log = logging.getLogger(__name__)

BUILT_IN = Path(str(files("dbench.gin_configs")))
_MAX_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Binding:
    """`scope/scope/owner.name = value`. A macro's definition has no name."""

    scopes: tuple[str, ...]
    owner: str
    name: str
    value: Any
    place: str

    @property
    def key(self) -> str:
        return f"{self.owner}.{self.name}"


@dataclass(frozen=True)
class _Macro:
    name: str


class _Delegate(config_parser.ParserDelegate):
    def configurable_reference(self, name: str, evaluate: bool) -> None:
        raise ValueError(f"@{name} is a reference, and settings hold plain values. Write '{name}' in quotes")

    def macro(self, name: str) -> _Macro:
        return _Macro(name)


def read_file(path: Path) -> list[Binding]:
    """The bindings of a built-in file and of those it includes."""
    return _expand_macros([list(_file_bindings(path, ()))])[0]


def read_overrides(gin_files: Sequence[str | Path], bindings: Sequence[str]) -> list[list[Binding]]:
    """One layer for each file, then one for each `--bind`. Macros are shared among them all."""
    layers = [list(_file_bindings(Path(path).expanduser(), ())) for path in gin_files]
    for path, layer in zip(gin_files, layers, strict=True):
        if not layer:
            log.warning("%s sets nothing.", path)
    for text in bindings:
        layers.append(list(_parse(text, f"--bind {text!r}", ())))
        if not layers[-1]:
            raise InputError(f"--bind {text!r} sets nothing. Write it as in --bind 'training.steps=1000'.")
    return _expand_macros(layers)


def _file_bindings(path: Path, including: tuple[Path, ...]) -> Iterator[Binding]:
    if path.resolve() in including:
        raise InputError(f"{path} includes itself, by way of {including[-1]}. Remove that include.")
    yield from _parse(read_text(path, _MAX_BYTES), str(path), (*including, path.resolve()))


def _parse(text: str, source: str, open_files: tuple[Path, ...]) -> Iterator[Binding]:
    def place(line: int | None) -> str:
        return f"{source}, line {line}" if open_files else source

    for statement in _statements(text, place):
        where = place(statement.location.line_num)
        if isinstance(statement, config_parser.ImportStatement):
            raise InputError(f"{where}: gin files may not import code. Load it with --plugin FILE instead.")
        if isinstance(statement, config_parser.IncludeStatement):
            yield from _file_bindings(_find_include(statement.filename, open_files, where), open_files)
        elif isinstance(statement, config_parser.BindingStatement):
            scopes = tuple(scope.lower() for scope in statement.scope.split("/") if scope)
            owner = statement.selector.lower() if statement.arg_name else statement.selector
            yield Binding(scopes, owner, statement.arg_name, statement.value, where)


def _statements(text: str, place: Any) -> list[Any]:
    statements: list[Any] = []
    parser = None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about backslashes in Windows paths
            parser = config_parser.ConfigParser(
                text.replace("\xa0", " ") + "\n", _Delegate()
            )  # as pasted from a web page
            statements.extend(parser)
    except tokenize.TokenError as error:
        done = statements[-1].location.line_num if statements else 0
        lines = enumerate(text.splitlines()[done:], done + 1)
        start = next((number for number, line in lines if "=" in line.partition("#")[0]), done + 1)
        raise InputError(
            f"{place(start)}: a bracket or quote is never closed, or a value is malformed. Mend that binding."
        ) from error
    except (SyntaxError, ValueError, TypeError, RecursionError) as error:
        line = getattr(error, "lineno", None) or (parser.current_token.start[0] if parser else 1)
        cause = str(getattr(error, "msg", error)).splitlines()[0].rstrip(".")
        cause = "the value cannot be read" if cause.startswith("malformed node") else cause
        raise InputError(
            f"{place(line)}: {cause}. A binding reads owner.setting = value, with text in quotes, True, False "
            "and None capitalised, a decimal point, and _ for - in names."
        ) from error
    return statements


def _find_include(name: str, open_files: tuple[Path, ...], where: str) -> Path:
    beside = open_files[-1].parent if open_files else Path()
    for folder in (beside, BUILT_IN):
        if (folder / name).is_file():
            return folder / name
    raise InputError(
        f"{where}: the included file {name!r} is neither in {beside} nor built in. Fix its path."
    )


def _expand_macros(layers: list[list[Binding]]) -> list[list[Binding]]:
    macros = {"/".join((*one.scopes, one.owner)): one for layer in layers for one in layer if not one.name}
    used = set()

    def expand(value: Any, place: str, within: tuple[str, ...] = ()) -> Any:
        if isinstance(value, _Macro):
            if value.name not in macros or value.name in within:
                raise InputError(f"{place}: %{value.name} has no value. Define it, as in {value.name} = 1.")
            used.add(value.name)
            return expand(macros[value.name].value, place, (*within, value.name))
        if isinstance(value, list | tuple):
            return tuple(expand(item, place, within) for item in value)
        if isinstance(value, dict):
            return {key: expand(item, place, within) for key, item in value.items()}
        return value

    expanded = [
        [replace(one, value=expand(one.value, one.place)) for one in layer if one.name] for layer in layers
    ]
    for name in sorted(macros.keys() - used):
        raise InputError(
            f"{macros[name].place}: {name} = ... defines a macro that nothing uses, so it would have no "
            f"effect. Name the setting's owner, as in my_model.{name} or training.{name}."
        )
    return expanded
