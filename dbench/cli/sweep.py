"""Run a study: models x datasets x settings x seeds, declared in gin.

`dbench list studies` shows the built-in ones. Repeating the command runs only what remains.
"""

import argparse

import dbench
from dbench.cli import _flags, run


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", help="a built-in study's name, or a .gin file")
    parser.add_argument("--model", metavar="NAMES", help="only these of its models")
    parser.add_argument("--dataset", metavar="NAMES", help="only these of its datasets")
    parser.add_argument(
        "--look-alikes", action="store_true", help="use NAME-rendered for each dataset that has one"
    )
    parser.add_argument("--seeds", help=f"in place of the study's: {_flags.SEEDS_HELP}")
    parser.add_argument("--protocol", help="in place of the study's; see `dbench list protocols`")
    _flags.add_training_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    request = _flags.training_request(arguments)
    return run.report(dbench.sweep(arguments.study, look_alikes=arguments.look_alikes, **request))
