"""Names for datasets, models, metrics and network families.

Built-ins are found by reading their source for `@register_...("name")`, and installed plugins by their
entry points, so listing names imports none of them. A name's module is imported when it is first used.
"""

import ast
import functools
import importlib
import importlib.metadata
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from dbench.errors import InputError, suggest
from dbench.plugins import import_plugin, source_digest

Target = TypeVar("Target", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent
_NAME = re.compile(r"[a-z0-9][a-z0-9_]{0,63}")


@dataclass(frozen=True)
class Entry:
    """One registered thing: its class or function, and what it declared."""

    name: str
    target: Callable[..., Any]
    version: int
    source_digest: str | None  # None for built-ins, whose declared version stands for their code
    declared: Mapping[str, Any] = field(default_factory=dict)

    @property
    def summary(self) -> str:
        return _first_line(self.target.__doc__)


class Registry:
    def __init__(self, kind: str, folder: str, separator: str = "_") -> None:
        self.kind = kind
        self._folder = folder
        self._separator = separator
        self._entries: dict[str, Entry] = {}

    def spell(self, name: str) -> str:
        """The one spelling of a name. Names ignore case and treat - and _ alike."""
        return re.sub("[-_]", self._separator, name.strip().lower())

    def register(self, name: str, version: int, **declared: Any) -> Callable[[Target], Target]:
        if not isinstance(name, str) or not _NAME.fullmatch(name.lower().replace("-", "_")):
            raise InputError(
                f"A {self.kind} needs a name of letters, digits, _ and -, as in "
                f'@dbench.register_{self.kind}("my_{self.kind}"); got {name!r}.'
            )
        name = self.spell(name)

        def decorator(target: Target) -> Target:
            built_in = name in self._built_ins
            if built_in and target.__module__ != self._built_ins[name][0]:
                raise InputError(f"{name} is the name of a built-in {self.kind}. Give yours another name.")
            code = None if built_in else source_digest(target)
            self._entries[name] = Entry(name, target, version, code, declared)
            return target

        return decorator

    def names(self) -> list[str]:
        return sorted({*self._built_ins, *self._installed, *self._entries})

    def __contains__(self, name: str) -> bool:
        name = self.spell(name)
        return name in self._entries or name in self._built_ins or name in self._installed

    def summary(self, name: str) -> str:
        """The first line of the docstring, found without importing anything."""
        if name in self._built_ins:
            return self._built_ins[name][1]
        if name in self._entries:
            return self._entries[name].summary
        return f"From the installed module {self._installed[name]}."

    def get(self, name: str) -> Entry:
        name = self.spell(name)
        if name not in self:
            raise InputError(f"Unknown {self.kind} {name!r}. {suggest(name, self.names())}")
        if name not in self._entries:
            if name in self._built_ins:
                importlib.import_module(self._built_ins[name][0])
            else:
                import_plugin(self._installed[name])
        if name not in self._entries:
            raise InputError(
                f"The installed module {self._installed[name]} offers the {self.kind} {name!r} but does not "
                f'register it. Add @dbench.register_{self.kind}("{name}") there.'
            )
        return self._entries[name]

    def is_installed(self, name: str) -> bool:
        """Whether a fresh process finds this name with no plugin file."""
        return name in self._built_ins or name in self._installed

    @functools.cached_property
    def _built_ins(self) -> dict[str, tuple[str, str]]:
        """name -> (module, summary)"""
        decorator_name = f"register_{self.kind}"
        found = {}
        for path in sorted((_PACKAGE / self._folder).rglob("*.py")):
            source = path.read_text(encoding="utf-8")
            if f"@{decorator_name}(" not in source:
                continue
            module = ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts)
            for node in ast.parse(source).body:
                if not isinstance(node, ast.ClassDef | ast.FunctionDef):
                    continue
                for call in node.decorator_list:
                    if isinstance(call, ast.Call) and ast.unparse(call.func) == decorator_name:
                        name = self.spell(ast.literal_eval(call.args[0]))
                        found[name] = (module, _first_line(ast.get_docstring(node)))
        return found

    @functools.cached_property
    def _installed(self) -> dict[str, str]:
        """name -> module, from entry point groups such as dbench.models"""
        points = importlib.metadata.entry_points(group=f"dbench.{self._folder}")
        return {self.spell(point.name): point.module for point in points}


def _first_line(docstring: str | None) -> str:
    return inspect.cleandoc(docstring or "").partition("\n")[0]


DATASETS = Registry("dataset", "datasets", separator="-")
METRICS = Registry("metric", "metrics")
MODELS = Registry("model", "models")
NETWORKS = Registry("networks", "networks")


def register_model(name: str, *, version: int = 1) -> Callable[[Target], Target]:
    """Register a `dbench.Model` subclass. Raise a built-in's `version` whenever its results change."""
    return MODELS.register(name, version)


def register_networks(name: str, *, version: int = 1) -> Callable[[Target], Target]:
    """Register a `Networks` subclass: a family of encoders and decoders that a protocol can choose."""
    return NETWORKS.register(name, version)
