"""What each block of latents contributes to the image (Figure 12 of Lachapelle et al., 2023)."""

import numpy as np
from matplotlib.figure import Figure

from dbench.evaluation.representations import scored_rows
from dbench.figures._drawing import curve_figure, line_style, mosaic_figure, user_text
from dbench.figures._run import TrainedRun, sample_name
from dbench.metrics.contract import NotApplicable

_COUNT = 10
_CURVES = 4


def draw(run: TrainedRun) -> Figure:
    encoded, model = run.encoded, run.encoded.model
    encoded.require_decoder()
    if not callable(block_images := getattr(model, "block_images", None)):
        raise NotApplicable("the model has no block_images(codes) method")
    rows = scored_rows(encoded.dataset, _COUNT)
    pixels = encoded.dataset.images(rows)
    codes = encoded.encode(pixels)
    decoded = encoded.render(model.decode, codes)
    parts = encoded.render(block_images, codes).swapaxes(0, 1)
    background = decoded - parts.sum(axis=0)
    names = [", ".join(map(encoded.latent_name, block)) for block in model.latent_blocks or [()] * len(parts)]
    labels = [f"block {index}\n{user_text(name)}" for index, name in enumerate(names)]
    cells = np.stack([encoded.as_decoded(pixels), decoded, *(parts + background)])
    if not encoded.dataset.holds_images:
        lines = ["data", "reconstruction", *(label.replace("\n", ": ") for label in labels)]
        titles = [user_text(sample_name(encoded.dataset, row)) for row in rows[:_CURVES]]
        curves = [(title, cells[:, index]) for index, title in enumerate(titles)]
        styles = {name: line_style(index) for index, name in enumerate(lines)}
        return curve_figure(encoded.dataset, curves, styles, "Each block on the model's background")
    return mosaic_figure(cells, ["image", "reconstruction", *labels], "Each block on the model's background")
