"""Check result records, and repeat their scoring or training.

Always checked: the schema, the id, the folder, the protocol's settings, and that every score is there and within
its range. The last line says what was not checked. Nothing is changed, and a mismatch makes the exit status 1.

Repeated scores must agree within 1e-6 on the same CPU and library versions. Elsewhere, rescored ones must agree
within 0.02, and a retrained seed is a new draw, which is judged against the spread of its row.
"""

import argparse
from functools import partial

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
    from dbench.contributing.repetition import claim_of, rescore, retrain
    from dbench.contributing.standards import inspect_records, unchecked, whole_row
    from dbench.plugins import load_plugin
    from dbench.results.wording import counted, printable

    for plugin in arguments.plugin:
        load_plugin(plugin)
    rows, problems = inspect_records(arguments.results)
    runs = [(row, record) for row in rows for record in row.records]
    # Those trained elsewhere cannot be repeated. With no others, the attempt says why.
    own = [row for row in rows if not row.spec.trained_elsewhere] or rows
    # A seed that is called failed is rescored too, if it left weights.
    to_rescore = [
        claim_of(row, record)
        for row in own
        for record in row.records
        if arguments.rescore and (record["status"] == "ok" or row.folder_of(record).weights.exists())
    ]
    to_retrain = [whole_row(row) for row in own if arguments.retrain in row.seeds]
    if arguments.retrain is not None and len(to_retrain) < len(own) and not problems:
        raise InputError(f"Not every row has a seed {arguments.retrain}. Choose another, or fewer rows.")
    print(f"Records that are sound: {len(runs)}.")
    for problem in problems:
        print(printable(f"MISMATCH {problem}"))
    done = []
    for verb, repeat in (
        ("Rescored", partial(rescore, to_rescore)),
        ("Retrained", partial(retrain, to_retrain, arguments.retrain)),
    ):
        done.append(repeat(arguments.dataset, _flags.execution_options(arguments)))
        for one in done[-1]:
            print(printable(f"{verb} {one.claim.folder.path} ({one.standard})."))
            for remark in one.remarks:
                print(printable(f"  {remark}."))
            for mismatch in one.mismatches:
                print(printable(f"MISMATCH {one.claim.folder.record}: {mismatch}."))
            problems += one.mismatches
    checked = [
        f"the schema, id, folder, protocol, score ranges and completeness of {counted(len(runs), 'record')}"
    ]
    checked += [
        f"{count} {verb}"
        for verb, repetitions in zip(("rescored", "retrained"), done, strict=True)
        if (count := sum(one.is_judged for one in repetitions))
    ]
    verdict = f"Mismatches: {len(problems)}" if problems else f"Verified: {'; '.join(checked)}"
    print(printable(f"{verdict}. Not checked: {'; '.join(unchecked(rows, *done))}."))
    return 1 if problems else 0
