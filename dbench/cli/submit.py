"""Add finished runs to the leaderboards, ready for a pull request.

Everything is validated first. A row needs a real protocol (not smoke, not custom), one version of the code, and
seeds 0 to n - 1 with their failures. Every seed is scored again from its weights, and gets any metric that its
table has, and those scores are published. Weights and data are never copied. Submitting again with more seeds is fine.
"""

import argparse
from pathlib import Path

from dbench.cli import _flags


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", metavar="RESULTS", help="folders written by `dbench run`")
    parser.add_argument(
        "--to", type=Path, default=Path("leaderboards"), metavar="DIR", help="default: leaderboards"
    )
    parser.add_argument("--description", metavar="TEXT", help="the idea, in a sentence or two")
    parser.add_argument("--authors", metavar="TEXT")
    parser.add_argument("--source", metavar="TEXT", help="where the code and the paper are")
    parser.add_argument("--settings-tried", type=int, metavar="N", help="how many settings you tuned over")
    parser.add_argument(
        "--pictures",
        action="store_true",
        help="publish traversals, which show the data, whatever its licence",
    )
    parser.add_argument("--dataset", metavar="PATH", help="your own data, if the runs were given it by path")
    _flags.add_plugin_flag(parser)
    _flags.add_execution_flags(parser, training=False)


def execute(arguments: argparse.Namespace) -> int:
    from dbench.contributing.submit import rebuild_tables, submit
    from dbench.plugins import load_plugin
    from dbench.results.row import BLANK_CARD

    for plugin in arguments.plugin:
        load_plugin(plugin)
    to, card = arguments.to.expanduser(), {name: getattr(arguments, name) for name in BLANK_CARD}
    folders = submit(
        arguments.results,
        to,
        card,
        arguments.dataset,
        arguments.pictures,
        **_flags.execution_options(arguments),
    )
    print("Submitted:", *folders, sep="\n  ")
    if faults := rebuild_tables(to, folders):
        print(
            "The tables had to leave out other files. Mend them, then run `dbench leaderboard`:",
            *faults,
            sep="\n  ",
        )
        return 1
    print(f"The tables are rebuilt: see {to / 'index.html'}. Commit {to} and open a pull request.")
    return 0
