"""Loading users' Python files, and identifying the code in them."""

import ast
import dis
import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dbench.errors import InputError

FILE_MODULE_PREFIX = "dbench_plugin_"

_LIBRARIES = (Path(__file__).parent, Path(sysconfig.get_path("stdlib")))
_plugin_files: set[str] = set()  # these are a user's code even when they lie among the libraries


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
        for file in _own_sources(plugin, plugin.parent).keys() - {plugin}:
            name = ".".join(file.relative_to(plugin.parent).with_suffix("").parts).removesuffix(".__init__")
            self[name] = file
            sys.modules.pop(name, None)
        if not any(finder is self for finder in sys.meta_path):
            sys.meta_path.insert(0, self)
        if str(plugin.parent) not in sys.path:
            sys.path.append(str(plugin.parent))  # for folders with no __init__.py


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
    users = [frame for frame in frames if not _is_library(frame.filename)]
    blamed = users or [frame for frame in frames if frame.name == "<module>"][:1]
    return f"{blamed[-1].filename}, line {blamed[-1].lineno}" if blamed else None


def identify_code(target: Callable[..., Any]) -> Callable[[], str]:
    """A function that gives the SHA-256 of the file that defines `target` and the user's files it imports.

    A notebook has no file, so there the compiled code stands in. Any later cell can redefine a helper or a
    constant, so that digest is taken anew each time.
    """
    module = sys.modules.get(target.__module__)
    file = Path(getattr(module, "__file__", None) or "")
    if not file.is_file():
        at_first = _Compiled(target, containers=True).outline
        return lambda: _sha256([at_first, _Compiled(target, containers=False).outline])
    package = getattr(module, "__package__", None)
    sources = _own_sources(file, file.parents[package.count(".") + 1 if package else 0])
    definitions = [getattr(node, "name", None) for node in ast.walk(ast.parse(sources[file]))]
    # The text cannot tell apart the products of a factory, or two definitions under one name.
    is_ambiguous = definitions.count(target.__qualname__) != 1
    compiled = _Compiled(target, containers=True).outline if is_ambiguous else None
    found = _sha256(
        [target.__qualname__, [hashlib.sha256(text).hexdigest() for text in sources.values()], compiled]
    )
    _plugin_files.update(map(str, sources))
    return lambda: found


def _own_sources(file: Path, root: Path) -> dict[Path, bytes]:
    """`file` and what it imports from under `root`. If it was installed, only its own distribution counts."""
    listings = (record.read_text(encoding="utf-8") for record in root.glob("*.dist-info/RECORD"))
    installed = next(
        (text for text in listings if f"\n{file.relative_to(root).as_posix()}," in f"\n{text}"), None
    )

    def is_own(path: Path) -> bool:
        if not path.is_file() or not path.is_relative_to(root):
            return False
        if installed:
            return f"\n{path.relative_to(root).as_posix()}," in f"\n{installed}"
        top = path.relative_to(root).parts[0]
        return top == file.relative_to(root).parts[0] or not is_library_name(top.removesuffix(".py"))

    sources: dict[Path, bytes] = {}
    waiting = [file]
    while waiting:
        if (path := waiting.pop()) not in sources:
            sources[path] = path.read_bytes().replace(b"\r\n", b"\n")
            waiting += filter(is_own, _imported_files(ast.parse(sources[path], str(path)), path, root))
    return sources


def is_library_name(name: str) -> bool:
    """Whether `import name` means dbench, the standard library or an installed package."""
    folders = [folder for folder in sys.path if _is_library(folder)]
    known = name == "dbench" or name in sys.stdlib_module_names
    return known or importlib.machinery.PathFinder.find_spec(name, folders) is not None


def _imported_files(tree: ast.AST, path: Path, root: Path) -> Iterator[Path]:
    """Where each import would be, if it were one of the user's files."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            base, names = root, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            base = path.parents[node.level - 1] if node.level else root
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            folder = base
            for part in name.split("."):
                yield from (folder / f"{part}.py", folder / part / "__init__.py")
                folder /= part


class _Compiled:
    """The bytecode of a class or function, with the user's helpers and constants that it reaches."""

    def __init__(self, target: Callable[..., Any], containers: bool) -> None:
        self._home, self._seen = target.__module__, set[int]()
        # Lists and dictionaries may fill up while a model trains, so they count only at registration.
        self._sequences = (tuple, list) if containers else (tuple,)
        self.outline = self._of(target)

    def _of(self, thing: Any) -> Any:
        if isinstance(thing, int | float | str | bytes | None):
            return repr(thing)
        if isinstance(thing, frozenset):
            return sorted(repr(self._of(item)) for item in thing)
        if isinstance(thing, self._sequences):
            return [self._of(item) for item in thing]
        if isinstance(thing, dict) and list in self._sequences:
            return self._of(tuple(thing.items()))
        if isinstance(thing, types.CodeType):
            return thing.co_code, thing.co_names, self._of(thing.co_consts)
        if isinstance(thing, property):
            return self._of(thing.fget)
        if callable(thing) or isinstance(thing, classmethod | types.ModuleType):
            return self._of_definition(thing)
        return None

    def _of_definition(self, thing: Any) -> Any:
        if not inspect.ismodule(thing) and not inspect.isclass(thing) and hasattr(thing, "__wrapped__"):
            return self._of(thing.__wrapped__)
        home = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", None)
        file = getattr(sys.modules.get(home or ""), "__file__", None)
        if id(thing) in self._seen or (home != self._home and (not file or _is_library(file))):
            return home, getattr(thing, "__qualname__", None)
        self._seen.add(id(thing))
        if inspect.isfunction(thing):
            defaults = thing.__defaults__, tuple((thing.__kwdefaults__ or {}).items())
            return self._of((thing.__code__, defaults, tuple(_free_values(thing))))
        if not inspect.isclass(thing) and not inspect.ismodule(thing):
            return None
        # Python keeps its own notes under names such as __firstlineno__.
        members = [pair for pair in vars(thing).items() if callable(pair[1]) or not pair[0].startswith("__")]
        return self._of((getattr(thing, "__bases__", ()), tuple(members)))


def _free_values(function: types.FunctionType) -> Iterator[Any]:
    """Its closure, and the globals that it reads but does not write."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            yield cell.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    uses = [(one.opname, one.argval) for code in codes for one in dis.get_instructions(code)]
    for action, name in uses:
        if action == "LOAD_GLOBAL" and ("STORE_GLOBAL", name) not in uses:
            yield function.__globals__.get(name)


def _sha256(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def _module_name(path: Path) -> str:
    return FILE_MODULE_PREFIX + hashlib.sha256(bytes(path)).hexdigest()[:12]


def _is_library(file: str) -> bool:
    path = Path(file)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    shared = installed or file.startswith("<frozen") or any(map(path.is_relative_to, _LIBRARIES))
    return shared and file not in _plugin_files
