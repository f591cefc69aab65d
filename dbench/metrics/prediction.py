"""How well simple predictors recover the factors, as in disentanglement_lib (Locatello et al., 2019)."""

from typing import Any, Literal

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from dbench.metrics.columns import Floats, Indices, correlations, gap, standardise
from dbench.metrics.contract import NotApplicable, Score, register_metric
from dbench.metrics.fitting import class_labels, draw_seed, fit_classifier, fit_logistic
from dbench.metrics.representation import MaxRows, Representation
from dbench.settings import PositiveInt

_LABEL_COUNTS = (10, 100, 1_000, 10_000)
_MIN_TEST_ROWS, _MAX_TEST_ROWS = 1_000, 5_000
_INVERSE_PENALTIES = np.logspace(-4, 4, 10)


@register_metric("sap", version=2)
def sap(
    representation: Representation,
    rng: np.random.Generator,
    *,
    mode: Literal["continuous", "discrete"] = "continuous",
    max_rows: MaxRows = 15_000,
) -> Score:
    """Separated attribute predictability (Kumar et al., 2018): the best code's lead over the second.

    mean_k gap_j S[k, j]. S is the squared correlation, or in discrete mode the test accuracy of a linear SVM
    on that one unscaled code.
    """
    if mode == "continuous":
        sample = representation
        matrix = correlations(sample.factors, sample.codes) ** 2 * sample.live
    elif representation.continuous_factors:
        raise NotApplicable("needs every factor to be discrete in its discrete mode")
    else:
        sample = representation.sample(max_rows)
        fit, test = sample.fit_rows, sample.test_rows
        svm = LinearSVC(C=0.01, class_weight="balanced", dual=False, random_state=0)
        matrix = np.zeros((sample.n_factors, sample.n_codes))
        for factor, labels in enumerate(class_labels(sample)):
            for column, code in enumerate(sample.codes.T[:, :, None]):
                matrix[factor, column] = fit_classifier(svm, code[fit], labels[fit]).score(
                    code[test], labels[test]
                )
    per_factor = gap(matrix, axis=1)
    return Score(per_factor.mean(), {"matrix": matrix, "per_factor": per_factor}, rows=len(sample))


@register_metric(
    "explicitness", needs=("factors", "discrete_factors"), parts=("train", "test"), headline=("test",)
)
def explicitness(
    representation: Representation, rng: np.random.Generator, *, max_rows: MaxRows = 15_000
) -> Score:
    """One-vs-rest ROC AUC of logistic regression on the live codes (Ridgeway and Mozer, 2018).

    Averaged over the values present in both splits, then over factors. Chance is 0.5.
    """
    sample = representation.sample(max_rows)
    splits = {"train": sample.fit_rows, "test": sample.test_rows}
    codes = standardise(sample.codes[:, sample.live], sample.fit_rows)
    per_factor: dict[str, list[float]] = {part: [] for part in splits}
    for name, labels in zip(sample.factor_names, class_labels(sample), strict=True):
        in_both = np.intersect1d(labels[sample.fit_rows], labels[sample.test_rows])
        if len(in_both) < 2:
            raise NotApplicable(f"needs two values of {name!r} that occur in both the fit and the test rows")
        model = fit_logistic(codes[sample.fit_rows], labels[sample.fit_rows], max_iter=100)
        for part, rows in splits.items():
            probabilities = model.predict_proba(codes[rows])[:, np.searchsorted(model.classes_, in_both)]
            per_factor[part].append(_areas_under_roc(probabilities, labels[rows, None] == in_both).mean())
    parts = {part: float(np.mean(values)) for part, values in per_factor.items()}
    return Score(parts, {"per_factor": per_factor}, rows=len(sample))


@register_metric(
    "downstream",
    needs=("factors", "discrete_factors"),
    parts=tuple(f"accuracy_{count}" for count in _LABEL_COUNTS),
    headline=("accuracy_100", "accuracy_10000"),
)
def downstream(
    representation: Representation,
    rng: np.random.Generator,
    *,
    predictor: Literal["logistic", "boosted_trees"] = "logistic",
    max_labels: PositiveInt = 10_000,
) -> Score:
    """Accuracy at classifying the factors after learning from 10, 100, 1,000 and 10,000 labels.

    The predictor is logistic regression with a cross-validated penalty, or gradient-boosted trees.
    """
    representation = representation.distinct()
    # Labels may run on into the test rows, as long as enough of those remain: 14,045 rows allow 10,000.
    order = np.concatenate([representation.fit_rows, representation.test_rows])
    available = max(len(representation.fit_rows), len(order) - _MIN_TEST_ROWS)
    wanted = [count for count in _LABEL_COUNTS if count <= max_labels]
    counts = [count for count in wanted if count <= available]
    if not counts:
        raise NotApplicable(f"needs at least {_LABEL_COUNTS[0]} labelled rows to learn from")
    test = order[max(counts[-1], len(representation.fit_rows)) :][:_MAX_TEST_ROWS]
    factors = class_labels(representation)
    codes = representation.standard_codes
    per_factor: dict[str, list[float]] = {f"accuracy_{count}": [] for count in counts}
    for count, accuracies in zip(counts, per_factor.values(), strict=True):
        for labels in factors:
            known = codes[order[:count]], labels[order[:count]]
            if predictor == "logistic":
                model = fit_logistic(*known, C=_best_inverse_penalty(*known))
            else:
                model = fit_classifier(GradientBoostingClassifier(random_state=draw_seed(rng)), *known)
            accuracies.append(model.score(codes[test], labels[test]))
    parts = {part: float(np.mean(values)) for part, values in per_factor.items()}
    notices = (
        [f"stops at {counts[-1]:,} labels, as there are too few rows for more."] if counts != wanted else []
    )
    return Score(parts, {"per_factor": per_factor}, counts[-1] + len(test), notices)


def _areas_under_roc(scores: Floats, is_positive: Any) -> Floats:
    """Per column, by the Mann-Whitney statistic."""
    positives = is_positive.sum(axis=0)
    wins = (rankdata(scores, axis=0) * is_positive).sum(axis=0) - positives * (positives + 1) / 2
    return wins / (positives * (len(scores) - positives))


def _best_inverse_penalty(codes: Floats, labels: Indices) -> float:
    """By accuracy over five folds. Unlike LogisticRegressionCV, this copes with a fold that lacks a class."""
    right = np.zeros(len(_INVERSE_PENALTIES))
    for held_out in np.array_split(np.arange(len(codes)), 5):
        kept = np.delete(codes, held_out, axis=0), np.delete(labels, held_out)
        model = LogisticRegression(warm_start=True)
        for index, inverse_penalty in enumerate(_INVERSE_PENALTIES):
            fitted = fit_classifier(model.set_params(C=inverse_penalty), *kept)
            right[index] += (fitted.predict(codes[held_out]) == labels[held_out]).sum()
    return float(_INVERSE_PENALTIES[right.argmax()])
