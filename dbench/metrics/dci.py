"""Disentanglement, completeness and informativeness (Eastwood and Williams, 2018), from code importances."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import entr
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import Lasso, LassoCV

from dbench.metrics.columns import Floats, Indices, correlations, divide, r_squared, unit_scale
from dbench.metrics.contract import Score, register_metric
from dbench.metrics.fitting import class_labels, draw_seed, fit_classifier, fit_quietly
from dbench.metrics.representation import MaxRows, Representation
from dbench.metrics.trees import Search, forest, tuned_forest
from dbench.settings import PositiveInt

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
    """DCI from random forests with a tuned depth, as in Ubisoft's metrics."""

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
