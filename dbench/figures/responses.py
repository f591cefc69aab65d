"""Every latent as one factor moves and the others are held (Figure 5 of Lachapelle et al., 2023)."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.spatial import KDTree

from dbench.datasets.dataset import Dataset
from dbench.figures._drawing import line_style, name_ticks, panels, user_text
from dbench.figures._run import Encoded, ShownFactor, TrainedRun, factors_of
from dbench.metrics.columns import Floats, divide
from dbench.metrics.contract import NotApplicable

_STEPS = 11
_MOST_STEPS = 64
_CANDIDATES = 50
_MOST_LINES = 12
_LEGEND_COLUMNS = 4


def draw(run: TrainedRun) -> Figure:
    encoded = run.encoded
    encoded.require_factors()
    sweeps = {name: sweep(encoded, name) for name in encoded.factors}
    sweeps = {name: one for name, one in sweeps.items() if one[0].varies}
    if not sweeps:
        raise NotApplicable("the dataset has no images that differ in one factor alone")
    mean, spread = encoded.codes.mean(axis=0), encoded.codes.std(axis=0)
    shown = np.sort(np.argsort(-spread)[:_MOST_LINES])
    columns = min(_LEGEND_COLUMNS, len(sweeps) + 1)
    figure, grid = panels(len(sweeps), extra_height=0.2 + 0.2 * len(shown) / columns, sharey=True)
    for axes, (name, (factor, pixels)) in zip(grid, sweeps.items(), strict=True):
        responses = divide(encoded.encode(pixels) - mean, spread)
        for index, latent in enumerate(shown):
            every = 1 if factor.categories else 1 + len(pixels) // 16
            style = line_style(index)
            if factor.categories:  # they have no order
                style["linestyle"] = "none"
            axes.plot(factor.values, responses[:, latent], markevery=every, **style)
        if factor.categories:
            name_ticks(axes.xaxis, factor.categories)
        axes.set_xlabel(user_text(name))
    figure.supylabel("latent, standardised", size="medium")
    figure.legend(
        [Line2D([], [], **line_style(index)) for index in range(len(shown))],
        [f"{encoded.latent_name(latent)} (sd {spread[latent]:.2g})" for latent in shown],
        title=f"The {len(shown)} of {len(spread)} latents that vary most"
        if len(shown) < len(spread)
        else None,
        loc="outside lower center",
        ncols=columns,
    )
    return figure


def sweep(encoded: Encoded, name: str) -> tuple[ShownFactor, np.ndarray]:
    """Rising values of one factor and their images, which agree in every other factor."""
    dataset = encoded.dataset
    column = dataset.factor_names.index(name)
    if hasattr(dataset.pixels, "render"):
        path = _path_within_support(dataset.factors[encoded.rows], column)
        return replace(encoded.factors[name], values=path[:, column]), dataset.pixels.render(path)
    rows = _longest_stored_path(dataset, encoded.rows, column)
    return factors_of(dataset, rows)[name], dataset.images(rows)


def _path_within_support(factors: Floats, column: int) -> Floats:
    """Of paths through some of the images, the one that strays least from the data: balls then never collide."""
    paths = np.repeat(factors[:_CANDIDATES, None], _STEPS, axis=1).astype(np.float64)
    paths[:, :, column] = np.linspace(factors[:, column].min(), factors[:, column].max(), _STEPS)
    scale = factors.std(axis=0)
    distances = KDTree(divide(factors, scale)).query(divide(paths, scale))[0]
    return paths[distances.max(axis=1).argmin()]


def _longest_stored_path(dataset: Dataset, starts: np.ndarray, column: int) -> np.ndarray:
    others = np.delete(dataset.factors, column, axis=1)
    paths = []
    for start in np.random.default_rng(0).choice(starts, 10):
        rows = np.flatnonzero((others == others[start]).all(axis=1))
        paths.append(rows[np.unique(dataset.factors[rows, column], return_index=True)[1]])
    longest = max(paths, key=len)
    return longest[:: -(-len(longest) // _MOST_STEPS)]
