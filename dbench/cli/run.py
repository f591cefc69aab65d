"""Train models over many seeds, score them and print the table.

Finished seeds are never run again, and an interrupted one resumes, so repeating a command is safe.
"""

import argparse
from pathlib import Path

from dbench.cli import _shared


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="NAMES", help="one or more, with commas between")
    parser.add_argument("--dataset", required=True, metavar="NAMES", help="names, or paths of your own data")
    parser.add_argument(
        "--seeds", default="1", help="a count (20 is seeds 0 to 19), a range 5-9, or a list 3,7"
    )
    parser.add_argument("--protocol", default="paper", help="see `dbench list protocols` (default: paper)")
    parser.add_argument("--steps", type=int, metavar="N", help="training steps; marks the runs as custom")
    parser.add_argument("--metrics", metavar="NAMES", help="a,b or all or none (default: the protocol's)")
    _shared.add_gin_flags(parser)
    _shared.add_plugin_flag(parser)
    parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR", help="default: results")
    parser.add_argument(
        "--dry-run", action="store_true", help="show the plan and the settings; train nothing"
    )
    _shared.add_execution_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    from dbench.execution import runner
    from dbench.execution.describe import describe_plan
    from dbench.execution.plan import plan_jobs

    options = runner.checked_options(**_shared.execution_options(arguments))
    rows = runner.request_rows(
        arguments.model,
        arguments.dataset,
        arguments.seeds,
        arguments.protocol,
        arguments.steps,
        arguments.metrics,
        arguments.gin_file,
        arguments.bind,
        arguments.plugin,
    )
    jobs = plan_jobs(rows, arguments.out.expanduser(), arguments.dry_run)
    if arguments.dry_run:
        print(describe_plan(rows, jobs, options))
        return 0
    return _shared.report(runner.execute(jobs, options), [job.folder.path.parent for job in jobs])
