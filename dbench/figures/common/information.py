"""Which latents tell about which factors."""

import numpy as np

from dbench.figures.common.run import Encoded
from dbench.metrics.columns import Floats, cut_into_bins, divide, relabel
from dbench.metrics.information import Entropies

CODE_BINS = 20


def information_shares(encoded: Encoded) -> Floats:
    """K x L: I(factor; latent) / H(factor), counted as `mig` does."""

    def classes(name: str, values: Floats) -> np.ndarray:
        continuous = name in encoded.dataset.continuous_factors
        return relabel(cut_into_bins(values, CODE_BINS) if continuous else values)

    entropies = Entropies.count(
        np.stack([classes(name, values) for name, values in encoded.factors.items()]),
        np.stack([cut_into_bins(code, CODE_BINS) for code in encoded.codes.T]),
    )
    return divide(entropies.mutual, entropies.factors)
