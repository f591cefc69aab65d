"""The mutual information between each factor and each latent."""

import numpy as np
from matplotlib.figure import Figure

from dbench.figures._drawing import user_text
from dbench.figures._run import CODE_BINS, TrainedRun, information_shares

_MOST_ANNOTATED = 24


def draw(run: TrainedRun) -> Figure:
    encoded = run.encoded
    encoded.require_factors()
    shares = information_shares(encoded)
    factors, latents = shares.shape
    size = (max(4, 2 + 0.42 * min(latents, _MOST_ANNOTATED)), max(2.4, 0.6 + 0.42 * factors))
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="cividis", vmin=0, vmax=1, aspect="auto", interpolation="none")
    ticks = range(0, latents, -(-latents // _MOST_ANNOTATED))
    axes.set_xticks(ticks, (encoded.latent_name(latent).replace(" ", "\n", 1) for latent in ticks))
    axes.set_yticks(range(factors), map(user_text, encoded.factors))
    noun = "images" if encoded.dataset.holds_images else "rows"
    axes.set(xlabel=f"latent, in {CODE_BINS} bins, on {len(encoded.rows):,} {noun}", ylabel="factor")
    if latents <= _MOST_ANNOTATED:
        for (row, column), share in np.ndenumerate(shares):
            axes.text(
                column, row, f"{share:.2f}", ha="center", va="center", color="k" if share > 0.5 else "w"
            )
    figure.colorbar(image, label="I(factor; latent) / H(factor)")
    return figure
