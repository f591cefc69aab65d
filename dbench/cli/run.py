"""Train models over many seeds, score them and print the table.

Finished seeds are never run again, and an interrupted one resumes, so repeating a command is safe.
"""

import argparse

import dbench
from dbench.cli import _flags, _running


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="NAMES", help="one or more, with commas between")
    parser.add_argument("--dataset", required=True, metavar="NAMES", help="names, or paths of your own data")
    parser.add_argument("--seeds", default="1", help=_flags.SEEDS_HELP)
    parser.add_argument("--protocol", default="paper", help="see `dbench list protocols` (default: paper)")
    _flags.add_training_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    return _running.report(dbench.run(**_flags.training_request(arguments)))
