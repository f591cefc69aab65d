"""Check that a model keeps the contract, in seconds and with no GPU.

The checks: finite loss, shapes, gradients, deterministic encoding, reproducible seeds, save and resume,
device safety, and replay. Each failure says how to fix it, and makes the exit status 1.
"""

import argparse
import itertools

from dbench.cli import _flags


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="NAMES", help="a,b or all")
    parser.add_argument("--dataset", metavar="NAME", help="train on this, instead of made-up 64x64 images")
    _flags.add_gin_flags(parser)
    _flags.add_plugin_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    from dbench.config.layers import Overrides
    from dbench.contributing.conformance import check_models
    from dbench.plugins import load_plugin

    for plugin in arguments.plugin:
        load_plugin(plugin)
    findings = check_models(arguments.model, arguments.dataset, Overrides(arguments.gin_file, arguments.bind))
    failed = []
    for model, group in itertools.groupby(findings, lambda finding: finding.model):
        print(model)
        for finding in group:
            print(
                f"  {finding.outcome:8}{finding.check}" + (f": {finding.message}" if finding.message else "")
            )
            if finding.outcome == "FAILED":
                failed.append(model)
    print(f"Failed: {', '.join(dict.fromkeys(failed))}." if failed else "Every check passed.")
    return 1 if failed else 0
