"""Images above their reconstructions, in and out of the training support."""

import numpy as np
from matplotlib.figure import Figure

from dbench.evaluation.representations import scored_rows
from dbench.figures.common.images import mosaic_figure
from dbench.figures.common.run import TrainedRun

_COUNT = 10


def draw(run: TrainedRun) -> Figure:
    encoded, dataset = run.encoded, run.encoded.dataset
    splits = {"test": "test image" if "test" in dataset.splits else "training image"}
    if "oos" in dataset.splits:
        splits["oos"] = "out of support"
    rows, labels = [], []
    for split, label in splits.items():
        pixels = dataset.images(scored_rows(dataset, _COUNT, split))
        rows += [pixels / 255, encoded.decode(encoded.encode(pixels))]
        labels += [label, "reconstruction"]
    count = min(map(len, rows))
    return mosaic_figure(np.stack([row[:count] for row in rows]), labels, "Images chosen at random")
