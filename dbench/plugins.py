"""Loading users' Python files, and blaming their faults on the right line."""

import hashlib
import importlib
import importlib.machinery
import importlib.util
import sys
import traceback
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dbench.code_identity import Source, is_library, own_sources, was_edited
from dbench.errors import InputError

FILE_MODULE_PREFIX = "dbench_plugin_"


class _SourceLoader(importlib.machinery.SourceFileLoader):
    """Compiles afresh: a cached .pyc would hide an edit made within the same second."""

    def get_code(self, fullname: str) -> types.CodeType:
        return compile(Path(self.path).read_bytes(), self.path, "exec", dont_inherit=True)


class _Neighbours(dict[str, Path]):
    """Makes a plugin import the very files that its digest covers, whatever else shares their names."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self or not self[name].is_file():
            return None
        file = str(self[name])
        return importlib.util.spec_from_file_location(name, file, loader=_SourceLoader(name, file))

    def adopt(self, plugin: Path) -> None:
        sources = self._sources(plugin)
        names = {
            file: ".".join(one.place.with_suffix("").parts).removesuffix(".__init__")
            for file, one in sources.items()
            if file != plugin
        }
        # A package from elsewhere may not bear being run twice, so it is only run again if it has changed.
        is_stale = any(
            was_edited(file, sources[file]) or self.get(name, file) != file for file, name in names.items()
        )
        for file, name in names.items():
            self[name] = file
            if is_stale or file == plugin.parent / sources[file].place:
                sys.modules.pop(name, None)
        if not any(finder is self for finder in sys.meta_path):
            sys.meta_path.insert(0, self)
        if str(plugin.parent) not in sys.path:
            sys.path.append(str(plugin.parent))  # for folders with no __init__.py

    def _sources(self, plugin: Path) -> dict[Path, Source]:
        """As if no other plugin had been loaded, whose modules may have the same names."""
        others, modules = dict(self), {name: sys.modules.pop(name) for name in self if name in sys.modules}
        self.clear()
        try:
            return own_sources(plugin, plugin.parent)
        finally:
            self.update(others)
            sys.modules.update(modules)


_NEIGHBOURS = _Neighbours()


def load_plugin(path: str | Path) -> None:
    """Run a Python file, so that its `@register_...` decorators take effect."""
    path = Path(path).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"There is no plugin file {path}. Check the path given to --plugin.")
    module = types.ModuleType(_module_name(path))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        with blaming_plugin(str(path), refusals_too=True):
            _NEIGHBOURS.adopt(path)
            _SourceLoader(module.__name__, str(path)).exec_module(module)
    except InputError:
        del sys.modules[module.__name__]
        raise


def import_plugin(module: str) -> None:
    with blaming_plugin(module, refusals_too=True):
        importlib.import_module(module)


def load_listed(files: Iterable[str], modules: Iterable[str]) -> None:
    """Load those that this process has not loaded yet."""
    for module in modules:
        import_plugin(module)
    for file in files:
        if _module_name(Path(file)) not in sys.modules:
            load_plugin(file)


@contextmanager
def blaming_plugin(plugin: str, refusals_too: bool = False) -> Iterator[None]:
    """Turn a crash in a user's code into an InputError that names its file and line."""
    try:
        yield
    except SyntaxError as error:
        place = f"{error.filename or plugin}, line {error.lineno or 1}"
        raise InputError(f"{place}: {error.msg}. Fix the plugin.") from error
    except (Exception, SystemExit) as error:
        if isinstance(error, InputError) and not refusals_too:
            raise
        place = place_in_plugin(error) or plugin
        if isinstance(error, InputError):
            raise InputError(f"{place}: {error}") from error
        cause = f"{type(error).__name__}: {error}".rstrip(".")
        raise InputError(f"{place}: {cause}. Fix that code, or the settings that it was given.") from error


def place_in_plugin(error: BaseException) -> str | None:
    """The file and line of the user's own code that `error` last passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    users = [frame for frame in frames if not is_library(frame.filename)]
    blamed = users or [frame for frame in frames if frame.name == "<module>"][:1]
    return f"{blamed[-1].filename}, line {blamed[-1].lineno}" if blamed else None


def _module_name(path: Path) -> str:
    return FILE_MODULE_PREFIX + hashlib.sha256(bytes(path)).hexdigest()[:12]
