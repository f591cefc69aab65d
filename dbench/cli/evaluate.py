"""Add scores to trained runs.

Nothing is trained. Scores that a record already holds, from the same metric version, are kept. UDR and
reference scores belong to a whole row, so they go to a row.json beside its seed folders.
"""

import argparse

import dbench
from dbench.cli import _flags, run


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", metavar="RESULTS", help="folders written by `dbench run`")
    parser.add_argument("--metrics", metavar="NAMES", help="a,b or all")
    parser.add_argument("--udr", action="store_true", help="rank each row's seeds without labels")
    parser.add_argument("--references", action="store_true", help="score exact and random codes")
    parser.add_argument("--dataset", metavar="PATH", help="your own data, if the runs were given it by path")
    _flags.add_plugin_flag(parser)
    _flags.add_execution_flags(parser, training=False)


def execute(arguments: argparse.Namespace) -> int:
    same = {name: getattr(arguments, name) for name in ("results", "metrics", "dataset", "udr", "references")}
    return run.report(
        dbench.evaluate(**same, plugins=arguments.plugin, **_flags.execution_options(arguments))
    )
