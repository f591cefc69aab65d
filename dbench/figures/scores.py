"""The scores of `--score-every` against the step, for every seed and model of a table."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from dbench.figures._drawing import line_style, panels, user_text
from dbench.figures._run import read_history
from dbench.metrics.columns import Floats
from dbench.metrics.contract import NotApplicable
from dbench.reporting.tables import ScoreTable
from dbench.results.wording import counted


def compare(table: ScoreTable) -> dict[str, tuple[str, Figure]]:
    watched: dict[str, list[dict[str, Floats]]] = {}
    for row in table.rows:
        folders = [folder for folder in map(row.folder_of, row.records) if folder.history.exists()]
        runs = {folder: scores for folder in folders if (scores := read_history(folder.history)[1])}
        unfinished = sum(not folder.record.exists() for folder in runs)
        if runs:
            remark = f", {unfinished} unfinished" if unfinished else ""
            watched[f"{user_text(row.label)}: {counted(len(runs), 'seed')}{remark}"] = list(runs.values())
    if not watched:
        raise NotApplicable("no run was trained with --score-every")
    names = list({name: None for runs in watched.values() for run in runs for name in run})
    figure, grid = panels(len(names), extra_height=0.2 * len(watched))
    for axes, name in zip(grid, names, strict=True):
        for index, seeds in enumerate(watched.values()):
            curves = [seed[name] for seed in seeds if name in seed]
            for steps, values in curves:
                axes.plot(steps, values, color=line_style(index)["color"], alpha=0.3, linewidth=0.8)
            if curves:
                axes.plot(*_mean(curves), **line_style(index))
        axes.set(xlabel="step", ylabel=user_text(name))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    handles = [Line2D([], [], **line_style(index)) for index in range(len(watched))]
    figure.legend(handles, list(watched), loc="outside lower center")
    return {"by-step": ("Each seed, and the mean where all have a score", figure)}


def _mean(curves: list[Floats]) -> tuple[list[float], Floats]:
    shared = sorted(set.intersection(*(set(steps) for steps, _ in curves)))
    return shared, np.mean([values[np.isin(steps, shared)] for steps, values in curves], axis=0)
