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
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from dbench.code_identity import identify_code, loadable_sources
from dbench.errors import InputError, suggest
from dbench.plugins import import_plugin

Target = TypeVar("Target", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent
_NAME = re.compile(r"[a-z0-9][a-z0-9_]{0,63}")
# These already mean something in gin or on the command line.
_RESERVED = ("all", "dataset", "evaluation", "networks", "scopes", "training")


@dataclass(frozen=True)
class Entry:
    """One registered thing: its class or function, and what it declared."""

    name: str
    target: Callable[..., Any]
    version: int
    declared: Mapping[str, Any]
    _identify: Callable[[], str] | None
    # A plugin's files as they were when it was registered, whatever has been saved over them since.
    sources: dict[str, bytes]
    _identify_narrowly: Callable[[], str] | None = None

    @property
    def source_digest(self) -> str | None:
        """None for built-ins, whose declared version stands for their code."""
        return self._identify() if self._identify else None

    def made(self, source_digest: str | None) -> bool:
        """Whether it is the code of a stored run, whose digest may cover only the plugin's own folder."""
        narrow = self._identify_narrowly
        return source_digest == self.source_digest or (narrow is not None and source_digest == narrow())

    @property
    def code(self) -> dict[str, Any]:
        """What identifies it in a record."""
        return {"name": self.name, "version": self.version, "source_digest": self.source_digest}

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

    def checked_name(self, name: Any) -> str:
        """The spelling of a name that something may be given."""
        spelt = self.spell(name) if isinstance(name, str) else ""
        # Gin binds settings under the name, and cannot start one with a digit. Datasets bind as dataset.*.
        if not _NAME.fullmatch(spelt.replace("-", "_")) or (self._separator == "_" and spelt[0].isdigit()):
            raise InputError(
                f"A {self.kind} needs a name of at most 64 letters, digits, _ and -, starting with a letter, "
                f'as in @dbench.register_{self.kind}("my_{self.kind}"); got {name!r}.'
            )
        if spelt in _RESERVED:
            raise InputError(f"{spelt} has a meaning of its own. Give your {self.kind} another name.")
        return spelt

    def register(self, name: str, version: int, **declared: Any) -> Callable[[Target], Target]:
        name = self.checked_name(name)
        if type(version) is not int or version < 1:
            raise InputError(f"The version of {name} must be a whole number from 1, not {version!r}.")

        def decorator(target: Target) -> Target:
            if not (inspect.isclass(target) or inspect.isfunction(target)):
                raise InputError(f"{name} is {target!r}. Register a class or a function.")
            built_in = name in self._built_ins
            if built_in and target.__module__ != self._built_ins[name][0]:
                raise InputError(f"{name} is the name of a built-in {self.kind}. Give yours another name.")
            narrowly = None if built_in else identify_code(target, narrow=True)
            identify = None if built_in else identify_code(target)
            sources = {} if built_in else loadable_sources(target)
            self._entries[name] = Entry(name, target, version, declared, identify, sources, narrowly)
            return target

        return decorator

    def names(self) -> list[str]:
        return sorted({*self._built_ins, *self._installed, *self._entries})

    def __contains__(self, name: str) -> bool:
        name = self.spell(name)
        return name in self._entries or name in self._built_ins or name in self._installed

    def is_built_in(self, name: str) -> bool:
        return name in self._built_ins

    def summary(self, name: str) -> str:
        """The first line of the docstring, found without importing anything."""
        if name in self._built_ins:
            return self._built_ins[name][1]
        if name in self._entries:
            return self._entries[name].summary
        return f"From the installed module {' or '.join(self._installed[name])}."

    def get(self, name: str) -> Entry:
        name = self.spell(name)
        if name not in self:
            raise InputError(f"Unknown {self.kind} {name!r}. {suggest(name, self.names())}")
        if name not in self._entries:
            if name in self._built_ins:
                importlib.import_module(self._built_ins[name][0])
            else:
                self._import_installed(name)
        return self._entries[name]

    def is_installed(self, name: str) -> bool:
        """Whether a fresh process finds the same thing under this name with no plugin file."""
        if name in self._built_ins or name not in self._entries:
            return name in self
        package = str(self._entries[name].target.__module__).partition(".")[0]
        return [module.partition(".")[0] for module in self._installed.get(name, ())] == [package]

    def _import_installed(self, name: str) -> None:
        module, *rivals = self._installed[name]
        if rivals:
            raise InputError(
                f"The installed modules {module} and {rivals[0]} both offer the {self.kind} {name!r}. "
                "Uninstall one of them."
            )
        before = dict(self._entries)
        try:
            import_plugin(module)
        except InputError:
            self._entries = before  # what a module registered before it crashed may be incomplete
            raise
        self._entries |= before  # a plugin file that took over another of the module's names keeps it
        if name not in self._entries:
            raise InputError(
                f"The installed module {module} offers the {self.kind} {name!r} but does not "
                f'register it. Add @dbench.register_{self.kind}("{name}") there.'
            )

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
    def _installed(self) -> dict[str, list[str]]:
        """name -> the modules that offer it, from entry point groups such as dbench.models"""
        offers: dict[str, set[str]] = {}
        for point in importlib.metadata.entry_points(group=f"dbench.{self._folder}"):
            offers.setdefault(self.spell(point.name), set()).add(point.value.partition(":")[0].strip())
        return {name: sorted(modules) for name, modules in offers.items()}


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


_SUFFIX = "-rendered"


def look_alike(dataset: str) -> str:
    """The name of our rendering of `dataset`, or its own if there is none."""
    return dataset + _SUFFIX if dataset + _SUFFIX in DATASETS else dataset


def original(dataset: str) -> str:
    """The name of the dataset that `dataset` looks like, or its own."""
    return dataset.removesuffix(_SUFFIX)
