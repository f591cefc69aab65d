"""Check result records, and repeat their scoring or training.

Always checked: the schema, the id, the folder and the protocol's settings. Nothing is changed, and a mismatch
makes the exit status 1. Repeated scores must agree within 1e-6 on the same CPU and library versions; elsewhere
within 0.02 after --rescore and 0.1 after --retrain (as a share of the value, for scores above 1 or unbounded).
"""

import argparse

from dbench.cli import _flags
from dbench.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", metavar="RESULTS", help="results or leaderboards folders")
    parser.add_argument("--rescore", action="store_true", help="score every seed again from its weights")
    parser.add_argument("--retrain", type=int, metavar="SEED", help="train this seed of each row again")
    parser.add_argument("--dataset", metavar="PATH", help="your own data, if the runs were given it by path")
    _flags.add_plugin_flag(parser)
    _flags.add_execution_flags(parser, training=False)


def execute(arguments: argparse.Namespace) -> int:
    from dbench.contributing.submission.repetition import repeat
    from dbench.contributing.submission.verification import inspect_records
    from dbench.plugins import load_plugin
    from dbench.reporting.text import printable

    for plugin in arguments.plugin:
        load_plugin(plugin)
    rows, problems = inspect_records(arguments.results)
    rescored = [(row.folder_of(one), one) for row in rows for one in row.ok if arguments.rescore]
    retrained = [
        (row.folder_of(one), one) for row in rows for one in row.records if one["seed"] == arguments.retrain
    ]
    if arguments.retrain is not None and len(retrained) < len(rows) and not problems:
        raise InputError(f"Not every row has a seed {arguments.retrain}. Choose another, or fewer rows.")
    print(f"Records that are sound: {sum(len(row.records) for row in rows)}.")
    for problem in problems:
        print(printable(f"MISMATCH {problem}"))
    for verb, runs, retrain in (("Rescored", rescored, False), ("Retrained", retrained, True)):
        for one in repeat(runs, retrain, arguments.dataset, _flags.execution_options(arguments)):
            print(printable(f"{verb} {one.folder.path} ({one.tolerance})."))
            for mismatch in one.mismatches:
                print(printable(f"MISMATCH {one.folder.record}: {mismatch}."))
            problems += one.mismatches
    print(f"Mismatches: {len(problems)}." if problems else "Verified.")
    return 1 if problems else 0
