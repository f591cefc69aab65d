"""Pairs of latents, coloured by each factor in turn (Figure 1 of Cha and Thiyagalingam, 2023)."""

import itertools
import math

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment

from dbench.figures._drawing import colourings, scatter_codes
from dbench.figures._run import Encoded, TrainedRun, information_shares
from dbench.metrics.contract import NotApplicable

_MOST_PAIRS = 6


def draw(run: TrainedRun) -> Figure:
    encoded = run.encoded
    if (latents := encoded.codes.shape[1]) < 2:
        raise NotApplicable("the model has only one latent")
    pairs = choose_pairs(encoded)
    names = colourings(encoded)
    # A single pair gets its factors side by side.
    rows, columns = (1, len(names)) if len(pairs) == 1 else (len(names), len(pairs))
    size = (2.7 * columns, 2.2) if len(pairs) == 1 else (0.7 + 2.1 * columns, 0.2 + 1.8 * rows)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False).reshape(len(names), len(pairs))
    for line, name in zip(grid, names, strict=True):
        for axes, pair in zip(line, pairs, strict=True):
            scatter_codes(axes, encoded, pair, name, with_key=pair == pairs[-1])
    if len(pairs) < math.comb(latents, 2):
        basis = "tell most about the factors" if encoded.factors else "vary most"
        figure.supxlabel(
            f"{len(pairs)} of {math.comb(latents, 2)} pairs, from the latents that {basis}", size="medium"
        )
    return figure


def choose_pairs(encoded: Encoded) -> list[tuple[int, int]]:
    """Every pair if they are few. Otherwise neighbours, in an order that starts with each factor's own latent."""
    latents = encoded.codes.shape[1]
    if math.comb(latents, 2) <= _MOST_PAIRS:
        return list(itertools.combinations(range(latents), 2))
    if encoded.factors:
        shares = information_shares(encoded)
        order = [*linear_sum_assignment(shares, maximize=True)[1], *np.argsort(-shares.max(axis=0))]
    else:
        order = [*np.argsort(-encoded.codes.std(axis=0))]
    return list(itertools.pairwise(dict.fromkeys(map(int, order))))[:_MOST_PAIRS]
