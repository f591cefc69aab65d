"""Everything that training logged, against the step."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dbench.figures._drawing import line_style, panels, use_log_scale_if_wide, user_text
from dbench.figures._run import TrainedRun, read_history
from dbench.metrics.contract import NotApplicable


def draw(run: TrainedRun) -> Figure:
    if not run.folder.history.exists():
        raise NotApplicable(f"the run has no {run.folder.history.name}")
    if not (curves := read_history(run.folder.history)[0]):
        raise NotApplicable("the run logged no losses")
    figure, grid = panels(len(curves))
    for axes, (name, (steps, values)) in zip(grid, curves.items(), strict=True):
        axes.plot(steps, values, markevery=[] if len(steps) > 30 else 1, **line_style(0))
        axes.set(xlabel="step", ylabel=user_text(name))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
        use_log_scale_if_wide(axes.yaxis, values)
    return figure
