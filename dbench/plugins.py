"""Loading users' Python files, and identifying the code in them."""

import ast
import hashlib
import importlib
import inspect
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dbench.errors import InputError

FILE_MODULE_PREFIX = "dbench_plugin_"

_LIBRARIES = (Path(__file__).parent, Path(sysconfig.get_path("stdlib")), Path(sysconfig.get_path("purelib")))


def load_plugin(path: str | Path) -> None:
    """Run a Python file, so that its `@register_...` decorators take effect."""
    path = Path(path).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"There is no plugin file {path}. Check the path given to --plugin.")
    module = types.ModuleType(_module_name(path))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import its neighbours
    with blaming_plugin(str(path), refusals_too=True):
        # Compiled afresh: a cached .pyc would hide an edit made within the same second.
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), module.__dict__)


def import_plugin(module: str) -> None:
    with blaming_plugin(module, refusals_too=True):
        importlib.import_module(module)


def load_listed(files: Iterable[str], modules: Iterable[str]) -> None:
    """Load those that this process has not loaded yet."""
    for file in files:
        if _module_name(Path(file)) not in sys.modules:
            load_plugin(file)
    for module in modules:
        import_plugin(module)


@contextmanager
def blaming_plugin(plugin: str, refusals_too: bool = False) -> Iterator[None]:
    """Turn a crash in a user's code into an InputError that names its file and line."""
    try:
        yield
    except SyntaxError as error:
        raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}. Fix the plugin.") from error
    except (Exception, SystemExit) as error:
        if isinstance(error, InputError) and not refusals_too:
            raise
        frames = traceback.extract_tb(error.__traceback__)
        users = [frame for frame in frames if not _is_library(frame.filename)]
        frames_of_plugin = users or [frame for frame in frames if frame.name == "<module>"][:1]
        place = (
            f"{frames_of_plugin[-1].filename}, line {frames_of_plugin[-1].lineno}"
            if frames_of_plugin
            else plugin
        )
        if isinstance(error, InputError):
            raise InputError(f"{place}: {error}") from error
        cause = f"{type(error).__name__}: {error}".rstrip(".")
        raise InputError(f"{place}: {cause}. Fix that code, or the settings that it was given.") from error


def source_digest(target: Callable[..., Any]) -> str:
    """SHA-256 of the file that defines `target` and of the user's own files that it imports.

    A notebook has no file, so there the compiled code stands in.
    """
    module = sys.modules.get(target.__module__)
    file = getattr(module, "__file__", None)
    if not file or not Path(file).is_file():
        return hashlib.sha256(repr(_compiled_code(target)).encode()).hexdigest()
    package = getattr(module, "__package__", None) or ""
    root = Path(file).parents[len(package.split(".")) if package else 0]
    # Among installed packages, only the plugin's own counts.
    limit = root / (package.partition(".")[0] or Path(file).name) if _is_library(file) else root
    sources: dict[Path, bytes] = {}
    waiting = [Path(file)]
    while waiting:
        path = waiting.pop()
        if path not in sources and path.is_file() and path.is_relative_to(limit):
            sources[path] = path.read_bytes().replace(b"\r\n", b"\n")
            waiting += _imported_files(sources[path], path, root)
    return hashlib.sha256(b"\0".join(sources.values())).hexdigest()


def _imported_files(source: bytes, path: Path, root: Path) -> Iterator[Path]:
    """Where each import would be, if it were one of the user's files."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            base, names = root, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = path.parents[node.level - 1] if node.level else root
            names = [node.module or "", *(f"{node.module or ''}.{alias.name}" for alias in node.names)]
        else:
            continue
        for name in names:
            if node.__dict__.get("level") or name.partition(".")[0] != "dbench":
                stem = base.joinpath(*name.split("."))
                yield from (stem.with_name(f"{stem.name}.py"), stem / "__init__.py")


def _compiled_code(thing: Any) -> Any:
    if inspect.isclass(thing):
        own = [kind for kind in thing.__mro__ if kind.__module__ == thing.__module__]
        members = [(name, member) for kind in own for name, member in vars(kind).items()]
        return [(name, _compiled_code(member)) for name, member in members if name != "__firstlineno__"]
    if isinstance(thing, types.CodeType):
        return thing.co_code, thing.co_names, [_compiled_code(constant) for constant in thing.co_consts]
    if inspect.isfunction(thing):
        return _compiled_code(thing.__code__)
    return thing if isinstance(thing, int | float | str | tuple) else None


def _module_name(path: Path) -> str:
    return FILE_MODULE_PREFIX + hashlib.sha256(bytes(path)).hexdigest()[:12]


def _is_library(file: str) -> bool:
    return file.startswith("<frozen") or any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)
