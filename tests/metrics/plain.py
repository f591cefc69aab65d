"""The six default metrics written straight from their definitions, with no thought for speed."""

import itertools

import numpy as np
from scipy.stats import entropy
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import minmax_scale


def binned(table):
    return np.minimum(np.floor(10 * (table - table.min(axis=0)) / np.ptp(table, axis=0)), 9).astype(int)


def _entropy(*columns):
    return entropy(np.unique(np.column_stack(columns), axis=0, return_counts=True)[1])


def _gap(values):
    return np.diff(np.sort(values))[-1]


def _strata(factors):
    return [[np.flatnonzero(labels == one) for one in np.unique(labels)] for labels in binned(factors).T]


def _rescaled(accuracy, choices):
    return (accuracy - 1 / choices) / (1 - 1 / choices)


def jemmig(factors, codes, rng):
    codes, values = binned(codes).T, []
    for factor in binned(factors).T:
        information = [mutual_info_score(factor, code) for code in codes]
        joint = _entropy(factor, codes[np.argmax(information)])
        values.append(1 - (joint - _gap(information)) / (_entropy(factor) + np.log(10)))
    return np.mean(values)


def dcimig(factors, codes, rng):
    factors, credits = binned(factors).T, {}
    for code in binned(codes).T:
        information = [mutual_info_score(factor, code) for factor in factors]
        best = np.argmax(information)
        credits[best] = max(credits.get(best, 0), _gap(information))
    return sum(credits.values()) / sum(map(_entropy, factors))


def gf_score(factors, codes, rng):
    distances = []
    for plane in itertools.combinations(minmax_scale(codes).T, 2):
        lines = [[code[np.abs(code - at).argmin()] for at in np.linspace(0, 1, 32)] for code in plane]
        distances += [np.hypot(plane[0] - x, plane[1] - y).min() for x, y in itertools.product(*lines)]
    return 100 * np.mean(distances)


def z_diff(factors, codes, rng):
    codes, strata = codes / codes.std(axis=0), _strata(factors)
    fixed = rng.integers(len(strata), size=15_000)
    features = []
    for factor in fixed:
        chosen = [strata[factor][one] for one in rng.integers(len(strata[factor]), size=200)]
        first, second = np.transpose([rng.choice(rows, 2, replace=False) for rows in chosen])
        features.append(np.abs(codes[first] - codes[second]).mean(axis=0))
    classifier = LogisticRegression(max_iter=10_000).fit(features[:10_000], fixed[:10_000])
    return _rescaled(classifier.score(features[10_000:], fixed[10_000:]), len(strata))


def z_min_var(factors, codes, rng):
    codes, strata = codes / codes.std(axis=0), _strata(factors)
    votes = np.zeros((2, len(strata), codes.shape[1]))
    for half in [0] * 800 + [1] * 800:
        factor = rng.integers(len(strata))
        rows = np.resize(rng.permutation(strata[factor][rng.integers(len(strata[factor]))]), 200)
        votes[half, factor, codes[rows].var(axis=0).argmin()] += 1
    return _rescaled(votes[1, votes[0].argmax(axis=0), range(codes.shape[1])].sum() / 800, len(strata))


def dci_rf(factors, codes, rng):
    """Disentanglement only. The rows must be in random order."""
    settings = {"max_depth": [8, 16, 32, 64, 128], "max_features": [0.2, 0.4, 0.8, 1.0]}
    forest = RandomForestRegressor(10, random_state=rng.integers(2**31))
    search = GridSearchCV(forest, settings, cv=10, scoring="neg_mean_squared_error")
    importances = np.array(
        [
            search.fit(minmax_scale(codes), one).best_estimator_.feature_importances_
            for one in minmax_scale(factors).T
        ]
    )
    return np.average(1 - entropy(importances, base=len(importances)), weights=importances.sum(axis=0))
