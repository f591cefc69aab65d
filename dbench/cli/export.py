"""Write a trained model's encoder as a program that needs only torch.

Run it with torch.export.load(FILE).module()(images), on a batch of any size. Loading a .pt2 file can run any
code, so load only those that you trust.
"""

import argparse

import dbench
from dbench.cli import _flags


def configure(parser: argparse.ArgumentParser) -> None:
    _flags.add_trained_run(parser)
    parser.add_argument("file", metavar="FILE.pt2")
    parser.add_argument("--replace", action="store_true", help="overwrite FILE if it exists")


def execute(arguments: argparse.Namespace) -> int:
    names = ("run", "file", "by", "dataset", "replace")
    shapes = dbench.export(**{name: getattr(arguments, name) for name in names}, plugins=arguments.plugin)
    sample, code = (" x ".join(map(str, ("B", *shape))) for shape in shapes)
    kind = "pixels from 0 to 1" if len(shapes[0]) == 3 else "values"
    print(f"Wrote {arguments.file}. It takes float32 {kind}, {sample}, and gives codes of {code}.")
    return 0
