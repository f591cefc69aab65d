"""Everything that training logged, against the step."""

import csv
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dbench.errors import InputError
from dbench.figures.common.drawing import line_style, panels, use_log_scale_if_wide, user_text
from dbench.figures.common.run import TrainedRun
from dbench.metrics.columns import Floats
from dbench.metrics.contract import NotApplicable


def draw(run: TrainedRun) -> Figure:
    if not run.folder.history.exists():
        raise NotApplicable(f"the run has no {run.folder.history.name}")
    if not (curves := read_curves(run.folder.history)):
        raise NotApplicable("the run logged no losses")
    figure, grid = panels(len(curves))
    for axes, (name, (steps, values)) in zip(grid, curves.items(), strict=True):
        axes.plot(steps, values, markevery=[] if len(steps) > 30 else 1, **line_style(0))
        axes.set(xlabel="step", ylabel=user_text(name))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
        use_log_scale_if_wide(axes.yaxis, values)
    return figure


def read_curves(path: Path) -> dict[str, Floats]:
    """name -> its steps and its values. A validation loss is logged at only some steps."""
    try:
        with path.open(encoding="utf-8", newline="") as stream:
            rows = list(csv.DictReader(stream))
        names = dict.fromkeys(name for row in rows for name in row if name != "step" and row[name])
        return {
            name: np.array([(float(row["step"]), float(row[name])) for row in rows if row.get(name)]).T
            for name in names
        }
    except (OSError, ValueError, TypeError, KeyError, csv.Error) as error:
        raise InputError(f"{path} is not a readable loss history. Restore it, or delete it.") from error
