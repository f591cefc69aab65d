"""Figures of trained runs, as docs/figures.md shows them.

Every public file here is one figure, named as the file. It has one of

    draw(run: TrainedRun) -> Figure, and perhaps animate(run) -> GIF frames
    compare(table: ScoreTable) -> {end of the file name: (title, Figure)}, across the rows of a table

which raise `NotApplicable` with the reason when there is nothing to show.
"""
