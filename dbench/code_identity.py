"""Telling a user's code from the libraries, and giving it a digest. Run ids depend on that digest."""

import ast
import dis
import hashlib
import importlib.machinery
import inspect
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_LIBRARIES = (Path(__file__).parent, Path(sysconfig.get_path("stdlib")))
_plugin_files: set[str] = set()  # these are a user's code even when they lie among the libraries


def identify_code(target: Callable[..., Any]) -> Callable[[], str]:
    """A function that gives the SHA-256 of the file that defines `target` and the user's files it imports.

    A notebook has no file, so there the compiled code stands in. Any later cell can redefine a helper or a
    constant, so that digest is taken anew each time.
    """
    file, root = _home(target)
    if not file.is_file():
        at_first = _Compiled(target, containers=True).outline
        return lambda: _sha256([at_first, _Compiled(target, containers=False).outline])
    sources = own_sources(file, root)
    definitions = [getattr(node, "name", None) for node in ast.walk(ast.parse(sources[file]))]
    # The text cannot tell apart the products of a factory, or two definitions under one name.
    is_ambiguous = definitions.count(target.__qualname__) != 1
    compiled = _Compiled(target, containers=True).outline if is_ambiguous else None
    found = _sha256(
        [target.__qualname__, [hashlib.sha256(text).hexdigest() for text in sources.values()], compiled]
    )
    _plugin_files.update(map(str, sources))
    return lambda: found


def loadable_sources(target: Callable[..., Any]) -> dict[str, bytes]:
    """The files that the digest of `target` covers, by their paths. The first loads it; a notebook has none."""
    file, root = _home(target)
    if not file.is_file():
        return {}
    sources = {path.relative_to(root).as_posix(): text for path, text in own_sources(file, root).items()}
    if file.parent == root:
        return sources
    # A package's module cannot be run as a file. No module has a hyphen, so this name is free.
    return {"load-it.py": f"import {target.__module__}\n".encode(), **sources}


def _home(target: Callable[..., Any]) -> tuple[Path, Path]:
    """The file that defines `target`, which may not exist, and the folder that its imports start from."""
    module = sys.modules.get(target.__module__)
    file = Path(getattr(module, "__file__", None) or "")
    package = getattr(module, "__package__", None)
    return file, file.parents[package.count(".") + 1] if package and file.is_file() else file.parent


def own_sources(file: Path, root: Path) -> dict[Path, bytes]:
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
    folders = [folder for folder in sys.path if is_library(folder)]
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
        if id(thing) in self._seen or (home != self._home and (not file or is_library(file))):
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


def is_library(file: str) -> bool:
    path = Path(file)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    shared = installed or file.startswith("<frozen") or any(map(path.is_relative_to, _LIBRARIES))
    return shared and file not in _plugin_files
