"""Regression forests, and the search for their depth and number of candidate codes."""

from typing import Any, Literal

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from dbench.metrics.columns import Floats

Search = Literal["out_of_bag", "ten_fold"]

_TREES = 10
_DEPTHS = (8, 16, 128)  # the published grid also has 32 and 64, which grow practically the same trees as 128
_CODE_SHARES = (0.2, 0.4, 0.8, 1.0)
_TIE = 1e-15


def forest(depth: int, candidates: int, seed: int) -> Any:
    return RandomForestRegressor(_TREES, max_depth=depth, max_features=candidates, random_state=seed)


def search_forest(codes: Floats, factor: Floats, search: Search, seed: int) -> tuple[int, int]:
    """The depth and candidate count of least squared error on unseen rows; the smallest on a tie.

    One deep forest per count is read at every depth, since the top of a tree is itself a shallower tree.
    """
    estimate = _out_of_bag_errors if search == "out_of_bag" else _ten_fold_errors
    narrow = codes.astype(np.float32)  # as scikit-learn compares them with thresholds
    errors: dict[tuple[int, int], float] = {}
    for count in {max(1, int(share * codes.shape[1])) for share in _CODE_SHARES}:
        by_depth = estimate(forest(_DEPTHS[-1], count, seed), narrow, factor)
        errors |= {(depth, count): error for depth, error in zip(_DEPTHS, by_depth, strict=True)}
    return min(setting for setting, error in errors.items() if error <= min(errors.values()) + _TIE)


def _ten_fold_errors(model: Any, codes: Any, factor: Floats) -> Floats:
    errors = []
    for held_out in np.array_split(np.arange(len(codes)), 10):
        model.fit(np.delete(codes, held_out, axis=0), np.delete(factor, held_out))
        predictions = np.mean([_read_at_depths(tree.tree_, codes[held_out]) for tree in model], axis=0)
        errors.append(((predictions - factor[held_out]) ** 2).mean(axis=1))
    return np.mean(errors, axis=0)


def _out_of_bag_errors(model: Any, codes: Any, factor: Floats) -> Floats:
    """Estimates from one fit what cross-validation estimates from ten.

    A row is unseen by under four trees on average, so the usual out-of-bag error is that of a smaller forest
    and favours shallow trees. But T trees with errors e have the expected squared error
    E[e_i^2] / T + E[e_i e_j] (T - 1) / T, and any row unseen by two trees estimates both terms without bias.
    """
    model.fit(codes, factor)
    unseen_by = np.zeros(len(codes))
    sums, squares = np.zeros((2, len(_DEPTHS), len(codes)))
    for tree, seen in zip(model, model.estimators_samples_, strict=True):
        unseen = np.flatnonzero(np.bincount(seen, minlength=len(codes)) == 0)
        errors = _read_at_depths(tree.tree_, codes[unseen]) - factor[unseen]
        unseen_by[unseen] += 1
        sums[:, unseen] += errors
        squares[:, unseen] += errors**2
    usable = unseen_by >= 2
    unseen_by, sums, squares = unseen_by[usable], sums[:, usable], squares[:, usable]
    own, crossed = squares / unseen_by, (sums**2 - squares) / (unseen_by * (unseen_by - 1))
    return (own + (_TREES - 1) * crossed).mean(axis=1) / _TREES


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
