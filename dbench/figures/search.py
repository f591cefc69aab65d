"""The best score to expect from a number of trials (Dodge et al. 2019), from each tuned row's search."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dbench.figures._drawing import line_style, panels, user_text
from dbench.metrics.contract import NotApplicable
from dbench.reporting.tables import ScoreTable
from dbench.results.wording import file_name_part


def compare(table: ScoreTable) -> dict[str, tuple[str, Figure]]:
    """One figure for each rule."""
    tuned = [(row, values) for row in table.rows if row.search and (values := worst_to_best(row.search))]
    if not tuned:
        raise NotApplicable("no row comes from `dbench tune`")
    figures = {}
    for rule in dict.fromkeys(row.search["rule"] for row, _ in tuned):
        lines = [(row, values) for row, values in tuned if row.search["rule"] == rule]
        figure, (axes,) = panels(1, extra_height=0.2 * len(lines))
        for index, (row, values) in enumerate(lines):
            counts = range(1, len(values) + 1)
            axes.plot(
                counts,
                [expected_best(values, n) for n in counts],
                label=user_text(row.label),
                **line_style(index),
            )
        axes.set(xlabel="trials", ylabel=f"expected best {user_text(rule)}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="outside lower center")
        figures[file_name_part(rule)] = ("First round of the search", figure)
    return figures


def worst_to_best(search: Mapping[str, Any]) -> list[float]:
    """Each trial's value in the first round. One that failed counts as the worst that did not."""
    rounds = [list(trial["rounds"][0].values()) for trial in search["trials"]]
    known = sorted(
        (fmean(one) for one in rounds if one and None not in one), reverse=not search["higher_is_better"]
    )
    return known[:1] * (len(rounds) - len(known)) + known


def expected_best(ordered: Sequence[float], count: int) -> float:
    """The mean, over all subsets of `count` trials, of the subset's best: Σ_i v_i C(i − 1, n − 1) / C(N, n)."""
    subsets = math.comb(len(ordered), count)
    return math.fsum(value * (math.comb(place, count - 1) / subsets) for place, value in enumerate(ordered))
