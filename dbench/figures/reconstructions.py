"""Images above their reconstructions, in and out of the training support."""

import numpy as np
from matplotlib.figure import Figure

from dbench.evaluation.representations import scored_rows
from dbench.figures._drawing import curve_figure, line_style, mosaic_figure, user_text
from dbench.figures._run import Encoded, TrainedRun, sample_name

_COUNT = 10
_CURVES = 8


def draw(run: TrainedRun) -> Figure:
    encoded, dataset = run.encoded, run.encoded.dataset
    if not dataset.holds_images:
        return _draw_curves(encoded)
    splits = {"test": "test image" if "test" in dataset.splits else "training image"}
    if "oos" in dataset.splits:
        splits["oos"] = "out of support"
    rows, labels = [], []
    for split, label in splits.items():
        pixels = dataset.images(scored_rows(dataset, _COUNT, split))
        rows += [encoded.as_decoded(pixels), encoded.decode(encoded.encode(pixels))]
        labels += [label, "reconstruction"]
    count = min(map(len, rows))
    return mosaic_figure(np.stack([row[:count] for row in rows]), labels, "Images chosen at random")


def _draw_curves(encoded: Encoded) -> Figure:
    dataset = encoded.dataset
    curves: list[tuple[str, np.ndarray]] = []
    splits = {"test": "test" if "test" in dataset.splits else "training"}
    if "oos" in dataset.splits:
        splits["oos"] = "out-of-support"
    for split, label in splits.items():
        rows = scored_rows(dataset, _CURVES // len(splits), split)
        values = dataset.images(rows)
        pairs = np.stack([encoded.as_decoded(values), encoded.decode(encoded.encode(values))], axis=1)
        titles = [f"{label}: {user_text(sample_name(dataset, row))}" for row in rows]
        curves += zip(titles, pairs, strict=True)
    styles = {"data": line_style(0), "reconstruction": line_style(1) | {"linestyle": "--"}}
    return curve_figure(dataset, curves, styles, "Rows chosen at random")
