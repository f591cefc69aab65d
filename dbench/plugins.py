"""Loading users' Python files, and identifying the code in them."""

import hashlib
import importlib
import inspect
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dbench.errors import InputError

FILE_MODULE_PREFIX = "dbench_plugin_"


def load_plugin(path: str | Path) -> None:
    """Run a Python file, so that its `@register_...` decorators take effect."""
    path = Path(path).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"There is no plugin file {path}. Check the path given to --plugin.")
    module = types.ModuleType(FILE_MODULE_PREFIX + hashlib.sha256(bytes(path)).hexdigest()[:12])
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import its neighbours
    with _blaming_plugin(str(path)):
        # Compiled afresh: a cached .pyc would hide an edit made within the same second.
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), module.__dict__)


def import_plugin(module: str) -> None:
    with _blaming_plugin(module):
        importlib.import_module(module)


def source_digest(target: Callable[..., Any]) -> str:
    """SHA-256 of the file that defines `target`; in a notebook, which has none, of its compiled code."""
    file = getattr(sys.modules.get(target.__module__), "__file__", None)
    if file and Path(file).is_file():
        code = Path(file).read_bytes().replace(b"\r\n", b"\n")
    else:
        code = repr(_compiled_code(target)).encode()
    return hashlib.sha256(code).hexdigest()


def _compiled_code(thing: Any) -> Any:
    if inspect.isclass(thing):
        own = [kind for kind in thing.__mro__ if kind.__module__ == thing.__module__]
        return [(name, _compiled_code(member)) for kind in own for name, member in vars(kind).items()]
    if isinstance(thing, types.CodeType):
        return thing.co_code, thing.co_names, [_compiled_code(constant) for constant in thing.co_consts]
    if inspect.isfunction(thing):
        return _compiled_code(thing.__code__)
    return thing if isinstance(thing, int | float | str | tuple) else None


@contextmanager
def _blaming_plugin(plugin: str) -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}. Fix the plugin.") from error
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f"{frames[0].filename}, line {frames[0].lineno}" if frames else plugin
        cause = f"{type(error).__name__}: {error}".rstrip(".")
        raise InputError(f"{place}: {cause}. Fix the plugin.") from error
