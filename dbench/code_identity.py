"""Telling a user's code from the libraries, and giving it a digest. Run ids depend on that digest."""

import argparse
import ast
import dataclasses
import dis
import functools
import hashlib
import importlib.machinery
import importlib.metadata
import importlib.util
import inspect
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

_LIBRARIES = (Path(__file__).parent, Path(sysconfig.get_path("stdlib")))
# Libraries, even where they are built from a checkout.
_NEVER_OWN = ("dbench", "numpy", "scipy", "sklearn", "torch", "transformers")
# The text of each file that a digest covers. These are a user's code even when they lie among the libraries.
_identified: dict[str, bytes] = {}


class Source(NamedTuple):
    place: Path  # as its module's name spells it
    text: bytes


def identify_code(target: Callable[..., Any], narrow: bool = False) -> Callable[[], str]:
    """A function that gives the SHA-256 of the file that defines `target` and the user's files it imports.

    A notebook has no file, so there the compiled code stands in. Any later cell can redefine a helper or a
    constant, so that digest is taken anew each time. `narrow` is as for `own_sources`.
    """
    file, root = _home(target)
    if not file.is_file():
        at_first = _Compiled(target, containers=True).outline
        if narrow:
            return lambda: _sha256([at_first, _Compiled(target, containers=False).outline])
        values = Values(_Compiled(target, containers=False).reached)

        def anew() -> str:
            compiled = _Compiled(target, containers=False)
            return _sha256([at_first, compiled.outline, *values.beyond_the_outline(compiled.reached)])

        return anew
    sources = own_sources(file, root, narrow)
    definitions = [getattr(node, "name", None) for node in ast.walk(ast.parse(sources[file].text))]
    # The text cannot tell apart the products of a factory, or two definitions under one name.
    is_ambiguous = definitions.count(target.__qualname__) != 1
    compiled = _Compiled(target, containers=True).outline if is_ambiguous else None
    found = _sha256(
        [target.__qualname__, [hashlib.sha256(one.text).hexdigest() for one in sources.values()], compiled]
    )
    if not narrow:
        _identified.update({str(path): one.text for path, one in sources.items()})
    return lambda: found


def loadable_sources(target: Callable[..., Any]) -> dict[str, bytes]:
    """The files that the digest of `target` covers, by their paths. The first loads it; a notebook has none."""
    file, root = _home(target)
    if not file.is_file():
        return {}
    sources = {one.place.as_posix(): one.text for one in own_sources(file, root).values()}
    if file.parent == root:
        return sources
    # A package's module cannot be run as a file. No module has a hyphen, so this name is free.
    return {"load-it.py": f"import {target.__module__}\n".encode(), **sources}


def was_edited(path: Path, source: Source) -> bool:
    """Since a digest last covered it."""
    return _identified.get(str(path), source.text) != source.text


def _home(target: Callable[..., Any]) -> tuple[Path, Path]:
    """The file that defines `target`, which may not exist, and the folder that its imports start from."""
    module = sys.modules.get(target.__module__)
    file = Path(getattr(module, "__file__", None) or "")
    package = getattr(module, "__package__", None)
    return file, file.parents[package.count(".") + 1] if package and file.is_file() else file.parent


def own_sources(file: Path, root: Path, narrow: bool = False) -> dict[Path, Source]:
    """`file` and the user's modules that it imports, wherever they lie.

    Those under `root` come first; if `file` was installed, only its own distribution's do. `narrow` finds only
    those, by import statements alone: the digests of dbench 0.1 covered no more, and their runs must still open.
    """
    installed = _listing(root, file)

    def is_beside(path: Path) -> bool:
        if not path.is_file() or not path.is_relative_to(root):
            return False
        if installed:
            return f"\n{path.relative_to(root).as_posix()}," in f"\n{installed[1]}"
        top = path.relative_to(root).parts[0]
        return top == file.relative_to(root).parts[0] or not is_library_name(top.removesuffix(".py"))

    elsewhere = functools.cache(lambda top: [] if narrow else _own_folders(top))

    def found(name: str, base: Path | None, home: Path) -> list[tuple[Path, Path]]:
        """The files of an import, each with the folder that its name starts from."""
        if base:
            within = (path for path in _files(base, name) if path.is_relative_to(home))
            return [(path, home) for path in filter(is_beside if home == root else Path.is_file, within)]
        beside = [(path, root) for path in _files(root, name) if is_beside(path)]
        if beside and home == root:
            return beside
        folders = elsewhere(name.partition(".")[0])
        return [(path, one) for one in folders for path in _files(one, name) if path.is_file()] or beside

    sources: dict[Path, Source] = {}
    waiting = [(file, root)]
    while waiting:
        path, home = waiting.pop()
        if path not in sources:
            sources[path] = Source(path.relative_to(home), path.read_bytes().replace(b"\r\n", b"\n"))
            try:
                tree = ast.parse(sources[path].text, str(path))
            except SyntaxError:
                if home == root:
                    raise
                continue  # it may be a module that is never run
            for name, base in _imports(tree, path, narrow):
                waiting += found(name, base, home)
    return sources


def _listing(folder: Path, file: Path) -> tuple[Path, str] | None:
    """The metadata folder and RECORD of the distribution that installed `file` in `folder`."""
    line = f"\n{file.relative_to(folder).as_posix()}{'/' if file.is_dir() else ','}"
    records = ((one.parent, one.read_text(encoding="utf-8")) for one in folder.glob("*.dist-info/RECORD"))
    return next((one for one in records if line in f"\n{one[1]}"), None)


def _own_folders(top: str) -> list[Path]:
    """The folders from which Python would import `top`, if it is the user's."""
    if top in _NEVER_OWN or top in sys.stdlib_module_names:
        return []
    try:
        spec = importlib.util.find_spec(top)  # which runs nothing for a name without dots
    except (ImportError, ValueError):
        return []
    places = (spec.submodule_search_locations or filter(None, [spec.origin])) if spec else ()
    return [place.parent for place in map(Path, places) if place.is_absolute() and _is_own(place)]


@functools.cache
def _is_own(place: Path) -> bool:
    """Whether a top-level module or package is no third party's: not installed, or installed from a folder."""
    if not (installed := _listing(place.parent, place)):
        return not is_library(str(place.parent))
    about = importlib.metadata.Distribution.at(installed[0])
    # Conda's packages name the folder that they were built in.
    return '"dir_info"' in (about.read_text("direct_url.json") or "") and "conda" not in (
        about.read_text("INSTALLER") or ""
    )


def is_library_name(name: str) -> bool:
    """Whether `import name` means dbench, the standard library or an installed package."""
    folders = [folder for folder in sys.path if is_library(folder)]
    known = name == "dbench" or name in sys.stdlib_module_names
    return known or importlib.machinery.PathFinder.find_spec(name, folders) is not None


def _imports(tree: ast.AST, path: Path, narrow: bool) -> Iterator[tuple[str, Path | None]]:
    """Each imported name, with the folder that it starts from if it is relative."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            base = path.parents[node.level - 1] if node.level else None
            yield from ((f"{node.module or ''}.{alias.name}", base) for alias in node.names)
        elif not narrow and isinstance(node, ast.Call) and node.args:
            called, name = getattr(node.func, "attr", getattr(node.func, "id", "")), node.args[0]
            if called in ("import_module", "__import__") and isinstance(name, ast.Constant):
                relative = str(name.value).startswith(".")
                yield str(name.value), path.parent if relative else None
        elif not narrow and isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            # `from package import *` imports the modules that it lists.
            listed = (one.value for one in ast.walk(node.value) if isinstance(one, ast.Constant))
            yield from ((str(one), path.parent) for one in listed if path.name == "__init__.py")


def _files(folder: Path, name: str) -> Iterator[Path]:
    """Where each part of a dotted name would be."""
    for part in name.split("."):
        yield from (folder / f"{part}.py", folder / part / "__init__.py")
        folder /= part


class _Compiled:
    """The bytecode of a class or function, with the user's helpers and constants that it reaches."""

    def __init__(self, target: Callable[..., Any], containers: bool) -> None:
        self._home, self._seen = target.__module__, set[int]()
        # Lists and dictionaries may fill up while a model trains, so they count only at registration.
        self._sequences = (tuple, list) if containers else (tuple,)
        self.reached = Reached()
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
        self.reached.passed_over.append(thing)
        return None

    def _of_definition(self, thing: Any) -> Any:
        if not inspect.ismodule(thing) and not inspect.isclass(thing) and hasattr(thing, "__wrapped__"):
            return self._of(thing.__wrapped__)
        if not (inspect.isroutine(thing) or inspect.isclass(thing) or inspect.ismodule(thing)):
            self.reached.passed_over.append(thing)
        home = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", None)
        file = getattr(sys.modules.get(home or ""), "__file__", None)
        if id(thing) in self._seen or (home != self._home and (not file or is_library(file))):
            return home, getattr(thing, "__qualname__", None)
        self._seen.add(id(thing))
        if inspect.isfunction(thing):
            defaults = thing.__defaults__, tuple((thing.__kwdefaults__ or {}).items())
            return self._of((thing.__code__, defaults, tuple(self._free_values(thing))))
        if not inspect.isclass(thing) and not inspect.ismodule(thing):
            return None
        # Python keeps its own notes under names such as __firstlineno__.
        members = [pair for pair in vars(thing).items() if callable(pair[1]) or not pair[0].startswith("__")]
        return self._of((getattr(thing, "__bases__", ()), tuple(members)))

    def _free_values(self, function: types.FunctionType) -> Iterator[Any]:
        """Its closure, and the globals that it reads but does not write."""
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                yield cell.cell_contents
        codes = [function.__code__]
        for code in codes:
            codes += filter(inspect.iscode, code.co_consts)
        uses = [(one.opname, one.argval) for code in codes for one in dis.get_instructions(code)]
        self.reached.assigned |= {name for action, name in uses if action == "STORE_GLOBAL"}
        for action, name in uses:
            if action == "LOAD_GLOBAL" and ("STORE_GLOBAL", name) not in uses:
                self.reached.globals.append((name, function.__globals__.get(name)))
                yield function.__globals__.get(name)


def _sha256(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def is_library(file: str) -> bool:
    path = Path(file)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    shared = installed or file.startswith("<frozen") or any(map(path.is_relative_to, _LIBRARIES))
    return shared and file not in _identified


_DEEPEST = 8


@dataclasses.dataclass
class Reached:
    """What a walk through the code came by."""

    passed_over: list[Any] = dataclasses.field(default_factory=list)  # neither code nor constants
    globals: list[tuple[str, Any]] = dataclasses.field(default_factory=list)
    assigned: set[str] = dataclasses.field(default_factory=set)  # the globals that the code itself sets


class Values:
    """Training may change any of them in place, so each counts as it was when it was first seen."""

    def __init__(self, at_first: Reached) -> None:
        self._seen: dict[int, tuple[Any, Any]] = {}
        of_globals = {id(value) for _, value in at_first.globals}
        self._fixed = [one for one in at_first.passed_over if id(one) not in of_globals]
        first = {id(one): self._first_seen(one) for one in at_first.passed_over}
        self._outlined = [first[id(one)] for one in at_first.passed_over if first[id(one)] and _is_plain(one)]

    def beyond_the_outline(self, now: Reached) -> list[Any]:
        skipped = set(map(id, now.passed_over))
        named = [value for name, value in now.globals if name not in now.assigned and id(value) in skipped]
        found = map(self._first_seen, [*self._fixed, *named])
        return [one for one in found if one and one not in self._outlined]

    def _first_seen(self, thing: Any) -> Any:
        if id(thing) not in self._seen:
            self._seen[id(thing)] = thing, None  # held, so that its id is not used again
            with suppress(RuntimeError, ValueError, TypeError):  # a tensor may have no values yet
                self._seen[id(thing)] = thing, _content(thing)
        return self._seen[id(thing)][1]


def _is_plain(thing: Any, depth: int = _DEEPEST) -> bool:
    """Whether the outline of the bytecode holds all that `_content` does."""
    if depth and isinstance(thing, dict | list | tuple):
        return all(_is_plain(one, depth - 1) for one in (thing.items() if isinstance(thing, dict) else thing))
    return isinstance(thing, int | float | str | bytes | None) or _content(thing, depth) is None


def _content(thing: Any, depth: int = _DEEPEST) -> Any:
    """Plain values that stand for `thing`, or None for a kind of thing that is not looked into."""
    if isinstance(thing, int | float | str | bytes | Path):
        return repr(thing)
    if not depth or inspect.isclass(thing):
        return None
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(thing, torch.Tensor):
        thing = thing.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8).numpy()
    if numpy and isinstance(thing, numpy.ndarray | numpy.generic):
        return None if thing.dtype.hasobject else (thing.shape, hashlib.sha256(thing.tobytes()).hexdigest())
    if torch and isinstance(thing, torch.nn.Module):
        thing = [type(thing).__name__, thing.state_dict()]
    elif isinstance(thing, functools.partial):
        thing = [getattr(thing.func, "__name__", None), thing.args, thing.keywords]
    elif isinstance(thing, types.SimpleNamespace | argparse.Namespace) or dataclasses.is_dataclass(thing):
        thing = getattr(thing, "__dict__", None)
    if isinstance(thing, dict | list | tuple):
        return [_content(one, depth - 1) for one in (thing.items() if isinstance(thing, dict) else thing)]
    return None
