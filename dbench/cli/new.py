"""Start a model, dataset or metric of your own.

Writes NAME.py here: a short plugin that already works. An existing file is never overwritten.
"""

import argparse
import builtins
import keyword
from importlib.resources import files
from pathlib import Path
from string import Template

from dbench.code_identity import is_library_name
from dbench.errors import InputError
from dbench.registry import DATASETS, METRICS, MODELS, NETWORKS

_REGISTRIES = {registry.kind: registry for registry in (MODELS, DATASETS, METRICS)}
_NEXT_COMMANDS = {
    "model": (
        "dbench check --plugin {file} --model {name}",
        "dbench run --plugin {file} --model {name} --dataset xy --protocol quick --seeds 2",
        "dbench submit results --plugin {file}",
    ),
    "dataset": ("dbench run --plugin {file} --model vae --dataset {name} --protocol smoke",),
    "metric": ("dbench run --plugin {file} --model vae --dataset xy --protocol smoke --metrics {name}",),
}


def _write_plugin(kind: str, name: str, folder: Path) -> tuple[Path, list[str]]:
    """Write NAME.py in `folder`. Returns its path, and the commands to try next."""
    name = _REGISTRIES[kind].checked_name(name.removesuffix(".py"))
    identifier = name.replace("-", "_")
    for registry in (*_REGISTRIES.values(), NETWORKS):
        if name in registry:
            raise InputError(f"{name} already names a {registry.kind}. Choose another name.")
    if not identifier.isidentifier() or keyword.iskeyword(identifier) or is_library_name(identifier):
        raise InputError(
            f"Python could not import {identifier}.py, or has such a module. Choose another name."
        )
    class_name = identifier.title().replace("_", "")
    template = files("dbench.contributing").joinpath("templates", f"{kind}.txt").read_text(encoding="utf-8")
    source = Template(template).substitute(
        name=name,
        identifier=f"{identifier}_" if identifier in ("np", *dir(builtins)) else identifier,
        class_name=f"{class_name}Model" if keyword.iskeyword(class_name) else class_name,
    )
    path = folder / f"{identifier}.py"
    try:
        with path.open("x", encoding="utf-8") as stream:
            stream.write(source)
    except FileExistsError:
        raise InputError(f"{path} already exists, and was left as it is. Choose another name.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Work in another folder.") from error
    return path, [command.format(file=path, name=name) for command in _NEXT_COMMANDS[kind]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=("model", "dataset", "metric"), type=str.lower)
    parser.add_argument("name", metavar="NAME", help="letters, digits and _")


def execute(arguments: argparse.Namespace) -> int:
    path, commands = _write_plugin(arguments.kind, arguments.name, Path())
    print(f"Wrote {path}. Edit it, then:", *commands, sep="\n  ")
    return 0
