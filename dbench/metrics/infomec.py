"""InfoMEC: modularity, explicitness and compactness in terms of information (Hsu et al., 2023)."""

import numpy as np
from scipy.special import digamma

from dbench.metrics.columns import Floats, Indices, above_chance, divide, entropy, is_grid, relabel
from dbench.metrics.contract import NotApplicable, Score, register_metric
from dbench.metrics.fitting import MAX_CLASSES, class_labels, fit_logistic
from dbench.metrics.information import Entropies
from dbench.metrics.representation import MaxRows, Representation
from dbench.settings import PositiveInt

_ACTIVE_ABOVE = 0.05
_JITTER = 1e-10
_MOST_FROM_NOISE = 0.05
_PENALTIES = (np.inf, 100, 1, 0.01)  # inverse


@register_metric("infom", version=2, needs=("factors", "two_factors", "discrete_factors"))
def infom(
    representation: Representation,
    rng: np.random.Generator,
    *,
    quantised: bool | None = None,
    neighbours: PositiveInt = 10,
) -> Score:
    """InfoM: whether each active code informs on one factor only.

    With m[k, j] = I(y_k; z_j) / H(y_k), the mean over active codes of max_k m / sum_k m, with chance at 0.
    """
    matrix, active = _normalised_information(representation, rng, quantised, neighbours)
    per_code = _peakedness(matrix[:, active].T)
    details = {"matrix": matrix, "active_codes": active, "per_active_code": per_code}
    return Score(per_code.mean() if len(active) else 0.0, details)


@register_metric("infoc", version=2, needs=("factors", "discrete_factors"))
def infoc(
    representation: Representation,
    rng: np.random.Generator,
    *,
    quantised: bool | None = None,
    neighbours: PositiveInt = 10,
) -> Score:
    """InfoC: whether each factor is held by one active code only.

    With m as for infom, the mean over factors of max_j m / sum_j m, with chance at 0.
    """
    matrix, active = _normalised_information(representation, rng, quantised, neighbours)
    per_factor = _peakedness(matrix[:, active]) if len(active) >= 2 else np.zeros(len(matrix))
    return Score(per_factor.mean(), {"matrix": matrix, "active_codes": active, "per_factor": per_factor})


@register_metric("infoe", range=(None, 1), needs=("factors", "discrete_factors"))
def infoe(
    representation: Representation,
    rng: np.random.Generator,
    *,
    quantised: bool = False,
    max_rows: MaxRows = 15_000,
) -> Score:
    """InfoE: the share of each factor's information that a linear classifier recovers.

    mean_k 1 - log loss / log(values of k), for unpenalised, class-balanced logistic regression, measured
    on the rows that it was fitted to, unless they are too few for that.
    """
    sample = representation.sample(max_rows)
    features = sample.standard_codes
    if quantised:
        one_hot = [labels[:, None] == np.unique(labels) for labels in _levels(sample)]
        features = np.hstack(one_hot).astype(np.float64)
    factors, everything = class_labels(sample), np.arange(len(sample))
    # Fitting a weight to noise gains about half a nat, shared among the rows.
    gains = [
        features.shape[1] * one.max() / (2 * len(one) * np.log(one.max() + 1)) for one in factors if one.any()
    ]
    held_out = bool(gains) and np.mean(gains) > _MOST_FROM_NOISE
    per_factor = np.zeros(sample.n_factors)
    for index, labels in enumerate(factors):
        if labels.any() and held_out:
            # Without a penalty, a fit on few rows is sure of its mistakes.
            fits = (
                _explicit_share(features, labels, sample.fit_rows, sample.test_rows, one)
                for one in _PENALTIES
            )
            per_factor[index] = max(0, *fits)
        elif labels.any():
            per_factor[index] = _explicit_share(features, labels, everything, everything, np.inf)
    notices = ["is tested on held-out rows, as these are too few to test it on those that it learnt from."]
    return Score(per_factor.mean(), {"per_factor": per_factor}, len(sample), notices if held_out else [])


def _explicit_share(
    features: Floats, labels: Indices, fit: Indices, test: Indices, inverse_penalty: float
) -> float:
    """A class that the fit rows lack counts as a guess."""
    model = fit_logistic(features[fit], labels[fit], C=inverse_penalty, class_weight="balanced", max_iter=100)
    classes = labels.max() + 1
    probabilities = np.full((len(test), classes), 1 / classes)
    probabilities[:, model.classes_] = model.predict_proba(features[test])
    likelihoods = probabilities[np.arange(len(test)), labels[test]]
    return float(1 + np.log(np.maximum(likelihoods, np.finfo(float).eps)).mean() / np.log(classes))


def neighbour_information(code: Floats, labels: Indices, neighbours: int) -> float:
    """Mutual information of a continuous code with a label (Ross, 2014), by sorting instead of tree searches.

    psi(N) + mean psi(k) - mean psi(class size) - mean psi(q), where q counts the rows closer than the k-th
    neighbour of the same class. k shrinks in small classes, and classes of one row are left out.
    """
    order = np.lexsort([code, labels])
    order = order[np.bincount(labels)[labels[order]] > 1]
    if not len(order):
        return 0.0
    code, labels = code[order], labels[order]
    rows, sizes = np.arange(len(code)), np.bincount(labels)[labels]
    first = np.searchsorted(labels, labels)
    k = np.minimum(neighbours, sizes - 1)
    radius = np.full(len(code), np.inf)
    for below in range(k.max() + 1):
        # A row and its k nearest neighbours are a run of the sorted class: try each run that holds the row.
        start = np.clip(rows - np.minimum(below, k), first, first + sizes - 1 - k)
        radius = np.minimum(radius, np.maximum(code - code[start], code[start + k] - code))
    radius *= 1 - 1e-9  # so that rounding cannot count the k-th neighbour itself as closer
    everyone = np.sort(code)
    closer = np.searchsorted(everyone, code + radius) - np.searchsorted(everyone, code - radius, "right")
    terms = digamma(k) - digamma(sizes) - digamma(np.maximum(closer, 1))
    return max(0.0, float(digamma(len(code)) + terms.mean()))


def _levels(representation: Representation) -> Indices:
    labels = np.stack([relabel(code) for code in representation.codes.T]) * representation.live[:, None]
    if labels.max() >= MAX_CLASSES:
        raise NotApplicable(
            f"was told that codes are quantised, yet one has {labels.max() + 1:,} values; set quantised=False"
        )
    return labels


def _normalised_information(
    representation: Representation, rng: np.random.Generator, quantised: bool | None, neighbours: int
) -> tuple[Floats, Indices]:
    """The matrix m, and the active codes: those that hold over 5% of some factor's entropy."""
    factors = np.stack([relabel(factor) for factor in representation.factors.T])
    entropies = np.array([[entropy(labels)] for labels in factors])
    # The neighbour estimator is biased by ties: exact codes for a 6 x 10 x 16 grid would score 0.85.
    if quantised or (quantised is None and all(map(is_grid, representation.codes.T[representation.live]))):
        levels = _levels(representation)
        counted = Entropies.count(factors, levels)
        information = counted.mutual
        # Counts find information in any table that has few rows for its cells.
        chance = Entropies.count(factors, np.random.default_rng(0).permutation(levels, axis=1)).mutual
        if not quantised and (chance / entropies).sum(axis=0).max() > _ACTIVE_ABOVE:
            information = counted.less_chance(chance).mutual
    else:
        information = np.zeros((representation.n_factors, representation.n_codes))
        jitter = _JITTER * rng.standard_normal(len(representation))  # breaks ties between equal values
        for column, code in zip(
            np.flatnonzero(representation.live), representation.standard_codes.T, strict=True
        ):
            information[:, column] = [
                neighbour_information(code + jitter, labels, neighbours) for labels in factors
            ]
    matrix = information / entropies
    return matrix, np.flatnonzero(matrix.max(axis=0) > _ACTIVE_ABOVE)


def _peakedness(matrix: Floats) -> Floats:
    """Per row, max / sum, rescaled so that a flat or empty row gives 0."""
    length = matrix.shape[1]
    return above_chance(divide(matrix.max(axis=1), matrix.sum(axis=1), otherwise=1 / length), length)
