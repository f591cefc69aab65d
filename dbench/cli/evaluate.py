"""Add scores to trained runs.

Nothing is trained. Scores that a record already holds, from the same metric version, are kept.
"""

import argparse

from dbench.cli import _shared


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", metavar="RESULTS", help="folders written by `dbench run`")
    parser.add_argument("--metrics", required=True, metavar="NAMES", help="a,b or all")
    parser.add_argument("--dataset", metavar="PATH", help="your own data, if the runs were given it by path")
    _shared.add_plugin_flag(parser)
    _shared.add_execution_flags(parser, training=False)


def execute(arguments: argparse.Namespace) -> int:
    from dbench.execution import runner

    options = runner.checked_options(**_shared.execution_options(arguments))
    jobs = runner.scoring_jobs(arguments.results, arguments.metrics, arguments.dataset, arguments.plugin)
    return _shared.report(runner.execute(jobs, options), [job.folder.path.parent for job in jobs])
