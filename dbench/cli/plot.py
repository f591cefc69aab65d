"""Draw figures of trained runs.

Give one seed's folder, or any folder above: then each row's best, median and worst seed are drawn.
An unfinished run is drawn from its checkpoint.
Every figure that applies is drawn, unless --figures names some of

  traversals       each latent swept while the others are held, as a grid and as a GIF
  reconstructions  images above their reconstructions
  latent_pairs     each pair of latents, coloured by factor
  information      mutual information between factors and latents
  losses           the training curves
  scores           the scores of --score-every against the step, for all seeds and models of a table
  search           the best score to expect from a number of trials, for tuned rows
  hyperparameter   scores against a setting in which rows differ
  extrapolation    the support of two latents, and the images decoded in and around it
  responses        the latents as one factor moves
  blocks           the image of each block of an additive decoder
"""

import argparse
from pathlib import Path

from dbench.cli import _flags


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", metavar="RESULTS", help="folders written by `dbench run`")
    parser.add_argument("--figures", default="all", metavar="NAMES", help="a,b or all (default: all)")
    parser.add_argument(
        "--select", default="best,median,worst", metavar="RANKS", help="seeds (default: %(default)s)"
    )
    parser.add_argument("--by", metavar="RULE", help="what ranks the seeds: a score, or udr")
    parser.add_argument("--format", default="png", type=str.lower, choices=("png", "pdf"))
    parser.add_argument("--out", default="figures", type=Path, metavar="DIR", help="(default: figures)")
    parser.add_argument("--replace", action="store_true", help="also overwrite files that it did not draw")
    parser.add_argument("--dataset", metavar="PATH", help="your own data, if the runs were given it by path")
    _flags.add_plugin_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    from dbench.figures._plotting import PlotRequest, plot
    from dbench.plugins import load_plugin

    for plugin in arguments.plugin:
        load_plugin(plugin)
    request = PlotRequest(
        arguments.out,
        arguments.figures,
        arguments.select,
        arguments.by,
        arguments.format,
        arguments.dataset,
        arguments.replace,
    )
    for path in plot(arguments.results, request):
        print(path)
    return 0
