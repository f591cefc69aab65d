"""Regression forests, and a quick search for their depth and number of candidate codes."""

from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from dbench.metrics.columns import Floats

FOLDS = 10
_DEPTHS = (8, 16, 128)  # the published grid also has 32 and 64, which grow practically the same trees as 128
_CODE_SHARES = (0.2, 0.4, 0.8, 1.0)
_BEHIND = 1.2
_TIE = 1e-15


def forest(depth: int, candidates: int, seed: int) -> Any:
    return RandomForestRegressor(10, max_depth=depth, max_features=candidates, random_state=seed)


def search_forest(codes: Floats, factor: Floats, folds: int, seed: int) -> tuple[int, int]:
    """The depth and candidate count of least squared error on the first `folds` of ten contiguous folds.

    One deep forest per count is read at every depth, since the top of a tree is itself a shallower tree.
    A count that falls 20% behind the best is dropped.
    """
    codes = codes.astype(np.float32)  # as scikit-learn compares them with thresholds
    counts = sorted({max(1, int(share * codes.shape[1])) for share in _CODE_SHARES})
    errors = {count: np.zeros(len(_DEPTHS)) for count in counts}
    for fold, held_out in enumerate(np.array_split(np.arange(len(codes)), FOLDS)[:folds]):
        kept_codes, kept_factor = np.delete(codes, held_out, axis=0), np.delete(factor, held_out)
        for count in errors:
            fitted = forest(_DEPTHS[-1], count, seed + fold).fit(kept_codes, kept_factor)
            predictions = np.mean([_read_at_depths(tree.tree_, codes[held_out]) for tree in fitted], axis=0)
            errors[count] += ((predictions - factor[held_out]) ** 2).mean(axis=1)
        least = min(error.min() for error in errors.values())
        errors = {count: error for count, error in errors.items() if error.min() <= _BEHIND * least + _TIE}
    return min(
        (depth, count)
        for count, by_depth in errors.items()
        for depth, error in zip(_DEPTHS, by_depth, strict=True)
        if error <= least + _TIE
    )


def _read_at_depths(tree: Any, codes: Any) -> Floats:
    left, right, feature, threshold = tree.children_left, tree.children_right, tree.feature, tree.threshold
    rows, nodes = np.arange(len(codes)), np.zeros(len(codes), dtype=np.intp)
    reached = []
    for depth in range(1, _DEPTHS[-2] + 1):
        goes_left = codes[rows, np.maximum(feature[nodes], 0)] <= threshold[nodes]
        children = np.where(goes_left, left[nodes], right[nodes])
        nodes = np.where(children < 0, nodes, children)  # a leaf has no children
        if depth in _DEPTHS:
            reached.append(nodes)
    return tree.value[[*reached, tree.apply(codes)], 0, 0]
