"""Score saved codes against their factors, with no training.

    dbench score FILE.npz                        arrays called codes and factors
    dbench score --codes z.npy --factors y.csv   npy, npz, HDF5, CSV, TSV, text or xlsx

Both have one row per sample, paired by id if both have one; only labelled rows are scored.
Without factors, only label-free metrics apply.
Codes of N x K x D are K vector latents, and the first principal component of each is scored.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from dbench import __version__
from dbench.cli import _flags
from dbench.errors import InputError
from dbench.inputs.options import ReadOptions, add_table_options, comma_list, user_path
from dbench.plugins import load_plugin

if TYPE_CHECKING:
    from dbench.metrics.representation import Representation

_BETTER = {True: "higher", False: "lower", None: ""}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", type=user_path, metavar="FILE", help="npz or HDF5 with both arrays"
    )
    for role in ("codes", "factors"):
        parser.add_argument(
            f"--{role}", type=user_path, metavar="FILE", help=f"the {role}, one row per sample"
        )
        parser.add_argument(
            f"--{role}-key", metavar="NAME", help=f"the array of {role} in an npz or HDF5 file"
        )
    parser.add_argument(
        "--metrics", metavar="NAMES", help="a,b or all (default: the DAE paper's six, and recovery)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument("--json", action="store_true", help="print an object whose scores are name -> number")
    parser.add_argument("--references", action="store_true", help="show what exact and random codes score")
    parser.add_argument("--details", action="store_true", help="show matrices and per-factor values")
    parser.add_argument("--reduction", choices=["pca", "ica"], help="reduce wide codes first, without labels")
    parser.add_argument("--reduced-size", type=int, metavar="N", help="default: the number of factors, or 10")
    parser.add_argument(
        "--cyclic", type=comma_list, default=(), metavar="NAMES", help="factors that wrap round, as hue does"
    )
    _flags.add_gin_flags(parser)
    _flags.add_plugin_flag(parser)
    add_table_options(parser, samples=False)


def execute(arguments: argparse.Namespace) -> int:
    from dbench.config.resolve import metric_settings
    from dbench.metrics.api import log_omissions
    from dbench.metrics.contract import DEFAULT_METRICS
    from dbench.metrics.notices import warn
    from dbench.metrics.scoring import describe_metric, reference_scores, score_representation, select_metrics
    from dbench.registry import METRICS

    for plugin in arguments.plugin:
        load_plugin(plugin)
    names = select_metrics(DEFAULT_METRICS if arguments.metrics is None else arguments.metrics)
    if not names:
        raise InputError("--metrics names no metric. See `dbench list metrics`.")
    representation, doubts = _read_files(arguments)
    if arguments.metrics is None and not representation.n_factors:
        names += [name for name in METRICS.names() if not describe_metric(name)["needs"]]
    settings = metric_settings(names, arguments.gin_file, arguments.bind)
    references = reference_scores(representation, settings, arguments.seed) if arguments.references else {}
    report = score_representation(representation, settings, arguments.seed)
    report.notices[:0] = doubts
    warn(report.notices)
    log_omissions(report)
    result = {
        "scores": report.scores,
        "factors": [
            one | {"verdict": report.verdicts[one["name"]]} for one in report.factors.get("recovery", ())
        ],
        "skipped": report.skipped,
        "failed": report.failed,
        "notices": report.notices,
        "seed": arguments.seed,
        "samples": len(representation),
        "codes": representation.n_codes,
        "reduction": report.reduction,
        "factor_names": representation.factor_names,
        "continuous_factors": representation.continuous_factors,
        "categorical_factors": representation.categorical_factors,
        "cyclic_factors": representation.cyclic_factors,
        "rows": report.rows,
        "settings": report.settings,
        "versions": {name: describe_metric(name)["version"] for name in names},
        "dbench_version": __version__,
        **({"references": references} if arguments.references else {}),
        **({"details": report.details} if arguments.details else {}),
    }
    print(json.dumps(result, indent=1, allow_nan=False) if arguments.json else _as_text(result))
    return 1 if report.failed else 0


def _read_files(arguments: argparse.Namespace) -> tuple["Representation", Sequence[str]]:
    from dbench.inputs.formats import file_kind
    from dbench.inputs.samples import open_samples
    from dbench.inputs.table import CODES
    from dbench.metrics.notices import alphabetical
    from dbench.metrics.reduction import reduced
    from dbench.metrics.representation import Representation
    from dbench.metrics.validation import checked_subset

    if bool(arguments.file) == bool(arguments.codes):
        raise InputError(
            "Give either one FILE.npz with codes and factors, or --codes FILE and --factors FILE."
        )
    if arguments.file and not arguments.factors and file_kind(arguments.file) in ("text", "xlsx"):
        raise InputError(
            f"{arguments.file} is a single table, so its codes cannot be told from its factors. Give them as "
            "--codes FILE and --factors FILE."
        )
    options = ReadOptions.from_arguments(arguments)
    options = replace(options, no_factors=not (arguments.file or options.factors or options.factors_key))
    samples = open_samples(arguments.file or arguments.codes, options, role=CODES)
    (codes,), factors, notices = samples.raw.slabs(), samples.factors, list(samples.doubts)
    if factors:  # In the order of their table, so that the order of the codes changes no score.
        rows = factors.labelled[factors.rows[factors.labelled].argsort()]
        if len(rows) < len(codes):
            notices.append(
                f"Only {len(rows):,} of the {len(codes):,} samples are labelled. The scores rest on those."
            )
        codes, factors = codes[rows], replace(factors, values=factors.values[rows])
    count = len(factors.names) if factors else 0
    represent = partial(
        Representation, **reduced(codes, None, arguments.reduction, arguments.reduced_size, count)
    )
    cyclic = checked_subset("--cyclic", arguments.cyclic, factors.names if factors else ())
    if factors is None:
        return represent(), ()
    worded = [name for name in factors.categories if name not in cyclic]
    given = partial(
        represent,
        factors=factors.values,
        factor_names=factors.names,
        categorical_factors=(*worded, *factors.categorical),
        cyclic_factors=cyclic,
    )
    representation = given()
    if stated := factors.continuous:
        representation = given(continuous_factors=(*(representation.continuous_factors or ()), *stated))
    return representation, [
        *notices,
        *alphabetical(name for name in cyclic if name in factors.categories),
    ]


def _as_text(result: dict[str, Any]) -> str:
    from tabulate import tabulate

    from dbench.metrics.reduction import describe_reduction
    from dbench.metrics.scoring import describe_metric
    from dbench.reporting.factors import factor_view
    from dbench.reporting.terminal import format_titled

    declared = {
        score: about
        for name in result["versions"]
        for score, about in describe_metric(name)["scores"].items()
    }
    references = result.get("references", {})
    rows = [
        [
            name,
            value,
            *(one.get(name) for one in references.values()),
            _BETTER[declared[name]["higher_is_better"]],
        ]
        for name, value in result["scores"].items()
    ]
    headers = ["score", "value", *(f"{kind} codes" for kind in references), "better"]
    factors = ", ".join(
        f"{name} (continuous)" if name in result["continuous_factors"] else name
        for name in result["factor_names"]
    )
    parts = [
        f"{result['samples']:,} samples, {result['codes']} codes, seed {result['seed']}. Factors: {factors or 'none'}.",
        tabulate(rows, headers, floatfmt=".4f") if rows else "No metric applies.",
    ]
    if result["reduction"]:
        parts[0] += f" {describe_reduction(result['reduction'])}"
    for metric, details in result.get("details", {}).items():
        parts += [
            f"{metric}: {key}\n{_detail(value, result['factor_names'])}" for key, value in details.items()
        ]
    if result["factors"]:
        parts.append(format_titled(factor_view([result["factors"]])))
    return "\n\n".join(parts)


def _detail(value: Any, factor_names: tuple[str, ...]) -> str:
    from tabulate import tabulate

    if isinstance(value, dict) and all(isinstance(row, list) for row in value.values()):
        return tabulate([[name, *row] for name, row in value.items()], tablefmt="plain", floatfmt=".4f")
    is_matrix = isinstance(value, list) and value and all(isinstance(row, list) for row in value)
    if is_matrix and len(value) == len(factor_names):
        rows = [[name, *row] for name, row in zip(factor_names, value, strict=True)]
        return tabulate(rows, tablefmt="plain", floatfmt=".4f", disable_numparse=[0])
    if isinstance(value, list):
        return tabulate(value if is_matrix else [value], tablefmt="plain", floatfmt=".4f")
    return json.dumps(value)
