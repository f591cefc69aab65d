"""Tune every model with the same budget, then train and rank each winner.

Each model gets --trials settings: its default, then a Sobol sequence over its search space. Trials run on seeds from
100, the best three on two further seeds, and only the winner on the ranked seeds. Repeating the command resumes it.
"""

import argparse

import dbench
from dbench.cli import _flags, run


def configure(parser: argparse.ArgumentParser) -> None:
    _flags.add_request_flags(parser, seeds="5")
    parser.add_argument("--trials", type=int, default=12, metavar="N", help="for each model (default: 12)")
    parser.add_argument(
        "--by",
        default="dcimig",
        metavar="RULE",
        help="a score, or udr, which uses no labels (default: dcimig)",
    )
    _flags.add_training_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    from dbench.reporting.collection import collect
    from dbench.reporting.terminal import format_tables

    outcome = dbench.tune(trials=arguments.trials, by=arguments.by, **_flags.training_request(arguments))
    if outcome and not outcome.queued:
        print(outcome.report, end="\n\n\n")
        outcome.report = ""
    return run.report(outcome, lambda: format_tables(collect(dict.fromkeys(outcome.folders)).tables))
