"""How far a prediction of one factor depends on another."""

from itertools import permutations

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier

from dbench.metrics.columns import Floats, Indices, relabel
from dbench.metrics.contract import Score, register_metric
from dbench.metrics.fitting import class_labels, draw_seed, fit_classifier, in_own_order
from dbench.metrics.representation import MaxRows, Representation
from dbench.settings import PositiveInt


@register_metric(
    "unfairness",
    higher_is_better={"mean": False, "max": False, "accuracy": True},
    needs=("two_factors", "discrete_factors"),
    parts=("mean", "max", "accuracy"),
    headline=("mean", "accuracy"),
)
def unfairness(
    representation: Representation,
    rng: np.random.Generator,
    *,
    stages: PositiveInt = 100,
    max_rows: MaxRows = 15_000,
) -> Score:
    """How far a sensitive factor moves a classifier of another one (Locatello et al., 2019).

    Boosted trees predict each factor. P_c is the distribution of their predictions where another factor is c. A
    pair scores the mean, or the maximum, over c of the total variation between P_c and its mean, and the parts
    average over ordered pairs. A constant code scores 0, as a perfect one does, so read the accuracy with them.
    """
    sample = representation.sample(max_rows)
    fit, test, labels = sample.fit_rows, sample.test_rows, class_labels(sample)
    codes = in_own_order(sample.standard_codes)
    predictions = []
    for classes in labels:
        trees = GradientBoostingClassifier(n_estimators=stages, random_state=draw_seed(rng))
        predictions.append(fit_classifier(trees, codes[fit], classes[fit]).predict(codes[test]))
    mean, largest = np.zeros((2, sample.n_factors, sample.n_factors))
    for pair in permutations(range(sample.n_factors), 2):
        target, sensitive = pair
        distances = variations(
            _distributions(predictions[target], labels[target][test], labels[sensitive][test])
        )
        mean[pair], largest[pair] = distances.mean(), distances.max()
    accuracy = np.array(
        [np.mean(one == classes[test]) for one, classes in zip(predictions, labels, strict=True)]
    )
    pairs = sample.n_factors * (sample.n_factors - 1)
    values = {"mean": mean.sum() / pairs, "max": largest.sum() / pairs, "accuracy": accuracy.mean()}
    return Score(values, {"mean": mean, "max": largest, "accuracy": accuracy}, len(sample))


def variations(counts: Floats) -> Floats:
    """The total variation of each row's distribution from the mean of them all."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    return np.abs(shares - shares.mean(axis=0)).sum(axis=1) / 2


def _distributions(predicted: Indices, target: Indices, sensitive: Indices) -> Floats:
    """Sensitive values x predicted classes, with the target's classes in the same proportions at every value.

    disentanglement_lib sets the sensitive factor in fixed samples. Given rows have to be weighted instead, or a
    perfect classifier would seem unfair wherever the two factors are correlated, if only by chance.
    """
    cells = relabel(sensitive), relabel(target), relabel(predicted)
    counts = np.zeros([one.max() + 1 for one in cells])
    np.add.at(counts, cells, 1)
    # A combination that no row has counts as its target class does overall.
    filled = np.where(counts.any(axis=2, keepdims=True), counts, counts.sum(axis=0))
    return np.einsum("t,stp->sp", counts.sum(axis=(0, 2)), filled / filled.sum(axis=2, keepdims=True))
