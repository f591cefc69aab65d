"""Train models over many seeds, score them and print the table.

Finished seeds are never run again, and an interrupted one resumes, so repeating a command is safe.
"""

import argparse

import dbench
from dbench.cli import _flags, _running


def configure(parser: argparse.ArgumentParser) -> None:
    _flags.add_request_flags(parser, seeds="1")
    _flags.add_training_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    return _running.report(dbench.run(**_flags.training_request(arguments)))
