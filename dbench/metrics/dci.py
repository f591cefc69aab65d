"""Disentanglement, completeness and informativeness (Eastwood and Williams, 2018), from code importances."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from scipy.special import entr
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import GradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import Lasso, LassoCV
from sklearn.tree import DecisionTreeRegressor

from dbench.metrics.columns import Floats, Indices, correlations, divide, r_squared, unit_scale
from dbench.metrics.contract import Score, register_metric
from dbench.metrics.fitting import class_labels, draw_seed, fit_classifier, fit_quietly
from dbench.metrics.representation import MaxRows, Representation
from dbench.settings import PositiveInt

Search = Literal["out_of_bag", "ten_fold"]
Setting = tuple[int, int]  # depth, and candidate codes per split

_TREES = 10
_DEPTHS = (8, 16, 128)  # the published grid also has 32 and 64, which grow practically the same trees as 128
_CODE_SHARES = (0.2, 0.4, 0.8, 1.0)
_TIE = 1e-15

_FIRST_TREES, _MOST_TREES = 4, 16
_MOST_WORK = 700_000  # rows x candidate codes, summed over the trees of one race


def forest(depth: int, candidates: int, seed: int, trees: int = _TREES) -> Any:
    return RandomForestRegressor(trees, max_depth=depth, max_features=candidates, random_state=seed)


class MixedForest(BaseEstimator):
    """One forest whose trees differ in their settings.

    The importances of ten trees are noisy, so they are averaged with those of `earlier` trees: ones that were
    grown on the same rows with the same mix of settings.
    """

    def __init__(self, trees: Mapping[Setting, int], earlier: Floats, seed: int) -> None:
        self.trees, self.earlier, self.seed = trees, earlier, seed

    def fit(self, codes: Floats, factor: Floats) -> "MixedForest":
        self.parts_ = [
            forest(*setting, self.seed + index, trees).fit(codes, factor)
            for index, (setting, trees) in enumerate(self.trees.items())
        ]
        own = [tree.feature_importances_ for part in self.parts_ for tree in part]
        total = np.sum([*own, *self.earlier], axis=0)
        self.feature_importances_ = divide(total, total.sum())
        return self

    def predict(self, codes: Floats) -> Floats:
        predictions = [part.predict(codes) for part in self.parts_]
        return np.average(predictions, axis=0, weights=list(self.trees.values()))


def tuned_forest(codes: Floats, factor: Floats, search: Search, search_seed: int, seed: int) -> Any:
    """An unfitted forest with the settings of least squared error on unseen rows.

    One deep tree per candidate count is read at every depth, since its top is itself a shallower tree.
    """
    narrow = np.ascontiguousarray(codes, dtype=np.float32)  # as scikit-learn compares them with thresholds
    counts = {max(1, int(share * codes.shape[1])) for share in _CODE_SHARES}
    if search == "out_of_bag":
        estimates = {count: OutOfBag(narrow, factor, count) for count in counts}
        trees = _share_out(_race(estimates, *codes.shape), len(codes))
        earlier = [estimates[count].importances[depth] for depth, count in trees]
        return MixedForest(trees, np.average(earlier, axis=0, weights=list(trees.values())), seed)
    errors: dict[Setting, float] = {}
    for count in counts:
        by_depth = _ten_fold_errors(forest(_DEPTHS[-1], count, search_seed), narrow, factor)
        errors |= {(depth, count): error for depth, error in zip(_DEPTHS, by_depth, strict=True)}
    return forest(*_best(errors), seed)


def _best(errors: Mapping[Setting, float]) -> Setting:
    """The smallest on a tie."""
    return min(setting for setting, error in errors.items() if error <= min(errors.values()) + _TIE)


def _share_out(errors: Mapping[Setting, float], rows: int) -> dict[Setting, int]:
    """Settings that a search cannot tell apart share the trees, about as often as each would win it.

    They can differ by 0.2 in disentanglement, so a single winner would make the score a toss of a coin.
    """
    least = min(errors.values())
    if least <= _TIE:
        return {_best(errors): _TREES}
    kinds: dict[tuple[bool, int], Setting] = {}
    for setting in sorted(errors, key=lambda setting: (errors[setting], setting)):
        kinds.setdefault(_kind(setting), setting)
    settings = list(kinds.values())
    noise = least / (2 * np.sqrt(rows))  # of a difference between two ten-fold errors: 1% at 2,500 rows
    odds = np.exp([(least - errors[setting]) / noise for setting in settings])
    trees = np.diff(np.round(_TREES * np.cumsum(odds) / odds.sum()), prepend=0)
    return {setting: int(count) for setting, count in zip(settings, trees, strict=True) if count}


def _kind(setting: Setting) -> tuple[bool, int]:
    """The two deep settings count as one: they differ only in leaves of next to no importance."""
    return setting[0] > _DEPTHS[0], setting[1]


class OutOfBag:
    """Estimates, from any number of trees, the error of a ten-tree forest at each depth.

    A row is unseen by few trees, so the usual out-of-bag error is that of a smaller forest and favours
    shallow trees. But T trees with errors e have the expected squared error
    E[e_i^2] / T + E[e_i e_j] (T - 1) / T, and any row unseen by two trees estimates both terms without bias.
    """

    def __init__(self, codes: Any, factor: Floats, candidates: int) -> None:
        self._codes, self._factor, self._candidates = codes, factor, candidates
        self._unseen_by = np.zeros(len(codes))
        self._sums, self._squares = np.zeros((2, len(_DEPTHS), len(codes)))
        self.importances: dict[int, list[Floats]] = {depth: [] for depth in _DEPTHS}  # of each tree

    def add_tree(self, depth: int, seed: int) -> None:
        """Trees of one seed get the same rows, so that luck in the draw favours no setting."""
        rows = len(self._codes)
        weights = np.bincount(np.random.default_rng(seed).integers(rows, size=rows), minlength=rows)
        tree = DecisionTreeRegressor(max_depth=depth, max_features=self._candidates, random_state=seed)
        tree.fit(self._codes, self._factor, weights, check_input=False)
        unseen = np.flatnonzero(weights == 0)
        errors = _read_at_depths(tree.tree_, self._codes[unseen]) - self._factor[unseen]
        self._unseen_by[unseen] += 1
        self._sums[:, unseen] += errors
        self._squares[:, unseen] += errors**2
        for level, importances in self.importances.items():
            importances.append(_importances(tree.tree_, level))

    def errors(self) -> dict[int, float]:
        """By depth."""
        unseen_by, squares = self._unseen_by, self._squares.sum(axis=1)
        own = squares / unseen_by.sum()
        crossed = ((self._sums**2).sum(axis=1) - squares) / max(unseen_by @ (unseen_by - 1), 1)
        # The second term is a squared bias. Estimated below 0, it would beat a setting that makes no error.
        return dict(zip(_DEPTHS, (own + (_TREES - 1) * np.maximum(crossed, 0)) / _TREES, strict=True))


def _race(estimates: Mapping[int, OutOfBag], rows: int, n_codes: int) -> dict[Setting, float]:
    """The errors of the settings that stay close to the best while each is given more and more trees.

    Like the split into fit and test rows, this is the same for every seed.
    """
    close = {(depth, count): 0.0 for depth in _DEPTHS for count in estimates}
    work = 0
    for trees in range(1, _MOST_TREES + 1):
        deepest = {count: depth for depth, count in sorted(close)}
        for count, depth in deepest.items():
            estimates[count].add_tree(depth, seed=trees)
            work += count * rows
        if trees >= _FIRST_TREES:
            errors = {(depth, count): estimates[count].errors()[depth] for depth, count in close}
            best = min(errors.values())
            reach = best * (1 + 2 / trees) + _TIE
            close = {setting: error for setting, error in errors.items() if error <= reach}
            # Trees that draw their candidates differ most in their importances, so more of them are useful.
            is_settled = len(set(map(_kind, close))) == 1 and _best(close)[1] == n_codes
            if is_settled or work >= _MOST_WORK:
                break
    return close


def _ten_fold_errors(model: Any, codes: Any, factor: Floats) -> Floats:
    errors = []
    for held_out in np.array_split(np.arange(len(codes)), 10):
        model.fit(np.delete(codes, held_out, axis=0), np.delete(factor, held_out))
        predictions = np.mean([_read_at_depths(tree.tree_, codes[held_out]) for tree in model], axis=0)
        errors.append(((predictions - factor[held_out]) ** 2).mean(axis=1))
    return np.mean(errors, axis=0)


def _importances(tree: Any, depth: int) -> Floats:
    """Each code's share of the squared error that the splits down to `depth` remove."""
    splits = np.flatnonzero((tree.children_left >= 0) & (tree.compute_node_depths() <= depth))
    error = tree.impurity * tree.weighted_n_node_samples
    gains = error[splits] - error[tree.children_left[splits]] - error[tree.children_right[splits]]
    totals = np.bincount(tree.feature[splits], np.maximum(gains, 0), tree.n_features).astype(np.float64)
    return divide(totals, totals.sum())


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


_NEEDS = ("factors", "two_factors", "two_codes")
_PARTS = ("disentanglement", "completeness", "informativeness", "informativeness_heldout")
_HEADLINE = ("disentanglement", "informativeness_heldout")
_LASSO_PENALTIES = (0.0001, 0.001, 0.01, 0.1, 0.2, 0.4, 0.8, 1.0)


@register_metric("dci_rf", version=2, needs=_NEEDS, parts=_PARTS, headline=_HEADLINE)
def dci_rf(
    representation: Representation,
    rng: np.random.Generator,
    *,
    search: Search = "out_of_bag",
    max_rows: MaxRows = 15_000,
) -> Score:
    """DCI by random forests: one factor to a code (disentanglement), one code to a factor (completeness), and fit.

    Their depth is tuned, as in Ubisoft's metrics.
    """

    def choose(codes: Floats, factor: Floats) -> Any:
        return tuned_forest(codes, factor, search, draw_seed(rng), draw_seed(rng))

    return _by_regression(representation.sample(max_rows), choose)


@register_metric("dci_rf_fixed", version=2, needs=_NEEDS, parts=_PARTS, headline=_HEADLINE)
def dci_rf_fixed(
    representation: Representation,
    rng: np.random.Generator,
    *,
    depth: PositiveInt = 16,
    max_rows: MaxRows = 15_000,
) -> Score:
    """DCI from random forests of a fixed depth that consider every code at each split."""

    def choose(codes: Floats, factor: Floats) -> Any:
        return forest(depth, codes.shape[1], draw_seed(rng))

    return _by_regression(representation.sample(max_rows), choose)


@register_metric("dci_lasso", version=2, needs=_NEEDS, parts=_PARTS, headline=_HEADLINE)
def dci_lasso(
    representation: Representation, rng: np.random.Generator, *, max_rows: MaxRows = 150_000
) -> Score:
    """DCI from the weights of a cross-validated lasso, as in Ubisoft's metrics."""

    def choose(codes: Floats, factor: Floats) -> Any:
        # The solver is deterministic, but without a random_state it advances the global generator.
        search = fit_quietly(LassoCV(alphas=_LASSO_PENALTIES, cv=10, random_state=0), codes, factor)
        errors = search.mse_path_.mean(axis=1)
        return Lasso(alpha=search.alphas_[errors == errors.min()].min(), random_state=0)

    return _by_regression(representation.sample(max_rows), choose)


@register_metric(
    "dci_gbt",
    version=2,
    needs=(*_NEEDS, "discrete_factors"),
    parts=("disentanglement", "completeness", "informativeness_train", "informativeness_test"),
    headline=("disentanglement", "informativeness_test"),
)
def dci_gbt(
    representation: Representation,
    rng: np.random.Generator,
    *,
    stages: PositiveInt = 100,
    max_rows: MaxRows = 15_000,
) -> Score:
    """DCI from gradient-boosted classifiers, as in disentanglement_lib. Takes minutes."""
    sample = representation.sample(max_rows)
    fit, test = sample.fit_rows, sample.test_rows
    importances = np.zeros((sample.n_factors, sample.n_codes))
    accuracies = np.zeros((2, sample.n_factors))
    for index, labels in enumerate(class_labels(sample)):
        order = _by_relevance(sample.codes, sample.factors[:, index])
        # Trees ignore scale, but they work in float32, where a small spread on a large offset would be lost.
        codes = unit_scale(sample.codes[:, order])
        model = fit_classifier(
            GradientBoostingClassifier(n_estimators=stages, random_state=draw_seed(rng)),
            codes[fit],
            labels[fit],
        )
        importances[index, order] = np.abs(getattr(model, "feature_importances_", 0))
        accuracies[:, index] = [model.score(codes[rows], labels[rows]) for rows in (fit, test)]
    informativeness = {"informativeness_train": accuracies[0], "informativeness_test": accuracies[1]}
    return _score(importances, informativeness, len(sample), weigh_factors=True)


def disentanglement_and_completeness(importances: Floats, weigh_factors: bool) -> tuple[float, float]:
    """D = sum_j w[j] (1 - h(R[:, j])), with w[j] code j's share of R and h the normalised entropy.

    C averages 1 - h(R[k, :]) over factors: plainly, or weighted likewise.
    """
    shares = divide(importances, importances.sum())
    per_factor = _concentration(importances)
    completeness = shares.sum(axis=1) @ per_factor if weigh_factors else per_factor.mean()
    return float(shares.sum(axis=0) @ _concentration(importances.T)), float(completeness)


def _concentration(importances: Floats) -> Floats:
    """1 - h for each row; 0 for a row of zeros."""
    totals = importances.sum(axis=1, keepdims=True)
    spread = entr(divide(importances, totals)).sum(axis=1) / np.log(importances.shape[1])
    return np.where(totals[:, 0] > 0, 1 - spread, 0)


def _by_relevance(codes: Floats, factor: Floats) -> Indices:
    """Random draws and ties depend on the order of the codes, so they get one of their own."""
    return np.argsort(-np.abs(correlations(factor[:, None], codes)[0]).round(9), kind="stable")


def _by_regression(sample: Representation, choose: Callable[[Floats, Floats], Any]) -> Score:
    fit, test = sample.fit_rows, sample.test_rows
    importances = np.zeros((sample.n_factors, sample.n_codes))
    fitted, held_out = np.zeros((2, sample.n_factors))
    for index, factor in enumerate(unit_scale(sample.factors).T):
        order = _by_relevance(sample.codes, factor)
        codes = unit_scale(sample.codes[:, order])
        model = fit_quietly(choose(codes, factor), codes, factor)
        importances[index, order] = np.abs(
            model.coef_ if isinstance(model, Lasso) else model.feature_importances_
        )
        # 1/12 is the variance of a uniform factor on [0, 1].
        fitted[index] = max(0, 1 - 12 * np.mean((model.predict(codes) - factor) ** 2))
        prediction = fit_quietly(clone(model), codes[fit], factor[fit]).predict(codes[test])
        held_out[index] = max(0, float(r_squared(factor[test], prediction)))
    informativeness = {"informativeness": fitted, "informativeness_heldout": held_out}
    return _score(importances, informativeness, len(sample), weigh_factors=False)


def _score(importances: Floats, informativeness: dict[str, Floats], rows: int, weigh_factors: bool) -> Score:
    disentanglement, completeness = disentanglement_and_completeness(importances, weigh_factors)
    parts = {"disentanglement": disentanglement, "completeness": completeness}
    details = {
        "matrix": importances,
        "per_factor": {"completeness": _concentration(importances), **informativeness},
        "per_code": {"disentanglement": _concentration(importances.T)},
    }
    return Score(parts | {part: values.mean() for part, values in informativeness.items()}, details, rows)
