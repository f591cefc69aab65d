"""Write one page that shows what a trained model learnt, and opens offline in any browser.

It has each latent's meaning in words, your samples sorted along it, a slider that moves a sample along it, and
a scatter of any two latents. The page holds up to 1,000 of your samples, with their names and labels.
"""

import argparse

from dbench.cli import _flags
from dbench.inputs.options import user_path


def configure(parser: argparse.ArgumentParser) -> None:
    _flags.add_trained_run(parser, dataset="your own data, if the run was given it by path")
    parser.add_argument("--out", required=True, type=user_path, metavar="FILE.html")
    parser.add_argument("--replace", action="store_true", help="also overwrite a file that it did not write")


def execute(arguments: argparse.Namespace) -> int:
    from dbench.figures._explorer import explore
    from dbench.plugins import load_plugin

    for plugin in arguments.plugin:
        load_plugin(plugin)
    held = explore(arguments.run, arguments.out, arguments.by, arguments.dataset, arguments.replace)
    print(f"Wrote {arguments.out} ({arguments.out.stat().st_size / 1e6:.1f} MB). {held}")
    return 0
