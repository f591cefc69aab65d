"""Start a model, dataset or metric of your own.

Writes NAME.py here: a short plugin that already works. An existing file is never overwritten.
"""

import argparse
from pathlib import Path

from dbench.contributing.scaffold import write_plugin


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=("model", "dataset", "metric"), type=str.lower)
    parser.add_argument("name", metavar="NAME", help="letters, digits and _")


def execute(arguments: argparse.Namespace) -> int:
    path, commands = write_plugin(arguments.kind, arguments.name, Path())
    print(f"Wrote {path}. Edit it, then:", *commands, sep="\n  ")
    return 0
