"""Give a trained model's codes for your own images or real values.

They are prepared exactly as the training data was, and any that cannot be are refused by name. The CSV has the
column `file` (or `id`, or `row`), then z0, z1, ...; an npz has that array and `codes`. `dbench score` takes either.
"""

import argparse

import dbench
from dbench.cli import _flags
from dbench.inputs.options import TableOptions, add_table_options


def configure(parser: argparse.ArgumentParser) -> None:
    _flags.add_trained_run(parser)
    add = parser.add_argument
    add(
        "--images",
        required=True,
        metavar="PATH",
        help="a folder, an image, a file of arrays, a table or a dataset",
    )
    add("--out", required=True, metavar="FILE", help="a .csv or .npz file")
    add("--replace", action="store_true", help="overwrite FILE if it exists")
    add("--images-key", metavar="NAME", help="the array of images or real values in an npz or HDF5 file")
    add(
        "--pixel-range",
        nargs=2,
        type=float,
        metavar=("BLACK", "WHITE"),
        help="for images on another scale than the training images",
    )
    add("--extrapolate", action="store_true", help="take real values that are far from the training values")
    add("--device", default="auto", help="auto (CUDA, else the CPU), cpu, cuda, cuda:N or mps")
    add_table_options(parser, factors=False)


def execute(arguments: argparse.Namespace) -> int:
    names = ("run", "images", "out", "by", "dataset", "images_key", "pixel_range", "device", "replace")
    encoding = dbench.encode(
        **{name: getattr(arguments, name) for name in names},
        extrapolate=arguments.extrapolate,
        plugins=arguments.plugin,
        **vars(TableOptions.from_arguments(arguments)),
    )
    print(f"Wrote {arguments.out}: codes of {' x '.join(f'{size:,}' for size in encoding.codes.shape)}.")
    return 0
