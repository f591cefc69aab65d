"""Add scores to trained runs.

Nothing is trained. Scores that a record already holds, from the same metric version, are kept. UDR and
reference scores belong to a whole row, so they go to a row.json beside its seed folders.
"""

import argparse

from dbench.cli import _flags, _running
from dbench.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", metavar="RESULTS", help="folders written by `dbench run`")
    parser.add_argument("--metrics", metavar="NAMES", help="a,b or all")
    parser.add_argument("--udr", action="store_true", help="rank each row's seeds without labels")
    parser.add_argument("--references", action="store_true", help="score exact and random codes")
    parser.add_argument("--dataset", metavar="PATH", help="your own data, if the runs were given it by path")
    _flags.add_plugin_flag(parser)
    _flags.add_execution_flags(parser, training=False)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.metrics is None and not arguments.udr and not arguments.references:
        raise InputError("There is nothing to evaluate. Give --metrics NAMES, --udr or --references.")

    from dbench.execution import runner

    options = runner.checked_options(**_flags.execution_options(arguments))
    jobs = runner.scoring_jobs(
        arguments.results, arguments.metrics or "none", arguments.dataset, arguments.plugin
    )
    status = 0
    if arguments.metrics is not None:
        status = _running.report(runner.execute(jobs, options), [job.folder.path.parent for job in jobs])
    if arguments.udr or arguments.references:
        from dbench.evaluation.row_scores import store_row_scores

        folders = [job.folder for job in jobs]
        print(store_row_scores(folders, arguments.udr, arguments.references, arguments.dataset))
    return status
