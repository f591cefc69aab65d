"""What each block of latents contributes to the image (Figure 12 of Lachapelle et al., 2023)."""

import numpy as np
from matplotlib.figure import Figure

from dbench.evaluation.representations import scored_rows
from dbench.figures.common.drawing import latent_name, user_text
from dbench.figures.common.images import mosaic_figure
from dbench.figures.common.run import TrainedRun
from dbench.metrics.contract import NotApplicable

_COUNT = 10


def draw(run: TrainedRun) -> Figure:
    encoded, model = run.encoded, run.encoded.model
    encoded.require_decoder()
    if not callable(block_images := getattr(model, "block_images", None)):
        raise NotApplicable("the model has no block_images(codes) method")
    pixels = encoded.dataset.images(scored_rows(encoded.dataset, _COUNT))
    codes = encoded.encode(pixels)
    decoded = encoded.render(model.decode, codes)
    parts = encoded.render(block_images, codes).swapaxes(0, 1)
    background = decoded - parts.sum(axis=0)
    names = [", ".join(map(latent_name, block)) for block in model.latent_blocks or [()] * len(parts)]
    labels = [f"block {index}\n{user_text(name)}" for index, name in enumerate(names)]
    cells = np.stack([pixels / 255, decoded, *(parts + background)])
    return mosaic_figure(cells, ["image", "reconstruction", *labels], "Each block on the model's background")
