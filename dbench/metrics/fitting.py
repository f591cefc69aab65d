"""Fitting scikit-learn models, and the limits on what they are asked to fit."""

import warnings
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from dbench.metrics.columns import Floats, Indices, relabel
from dbench.metrics.contract import NotApplicable
from dbench.metrics.representation import Representation

MAX_CLASSES = 256
_TELLING_ROWS = 64


def class_labels(representation: Representation) -> list[Indices]:
    """Each factor's classes. Time and memory grow with their number, so that is limited."""
    labels = [relabel(factor) for factor in representation.factors.T]
    for name, classes in zip(representation.factor_names, labels, strict=True):
        if classes.max() >= MAX_CLASSES:
            raise NotApplicable(
                f"classifies factors of up to {MAX_CLASSES} values, and {name!r} has {classes.max() + 1:,}"
            )
    return labels


def in_own_order(standard_codes: Floats) -> Floats:
    """For predictors whose start or ties follow the order of the codes, which must not change a score."""
    return standard_codes[:, np.lexsort(standard_codes[:_TELLING_ROWS].round(4))]


def fit_quietly(model: Any, features: Floats, targets: Any) -> Any:
    with warnings.catch_warnings():
        # Iteration limits are part of the definitions, and so are fits on few rows of many classes.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        return model.fit(features, targets)


def fit_classifier(classifier: Any, features: Floats, labels: Indices) -> Any:
    """The fitted classifier; with one class or no varying feature, one that predicts class frequencies."""
    if np.ptp(labels) == 0 or not np.ptp(features, axis=0).any():
        return DummyClassifier().fit(features, labels)
    return fit_quietly(classifier, features, labels)


def fit_logistic(features: Floats, labels: Indices, **options: Any) -> Any:
    return fit_classifier(LogisticRegression(**options), features, labels)


def draw_seed(rng: np.random.Generator) -> int:
    """A `random_state` for scikit-learn."""
    return int(rng.integers(2**31))
