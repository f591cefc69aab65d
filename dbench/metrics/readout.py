"""Whether a predictor of the factors, fitted on some codes, holds on others."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.neural_network import MLPRegressor

from dbench.metrics.columns import (
    OUTLIERS,
    OUTLIERS_AND_FILLERS,
    Floats,
    cut_by_count,
    is_live,
    pull_in,
    relabel,
    standardise,
)
from dbench.metrics.contract import FactorScore, NotApplicable, Score, as_kept, register_metric
from dbench.metrics.fitting import MAX_CLASSES, fit_quietly, in_own_order
from dbench.metrics.representation import MaxRows, Representation
from dbench.settings import PositiveInt

_CHOOSING_SHARE = 0.2
# A simpler predictor wins if it comes this near to the best.
_SLACK = 0.005
_KNOTS = 64
_HIDDEN = (64, 64)
_BATCH_SIZE = 128
_STAGES = ((1e-2, 4 / 7), (2e-3, 2 / 7), (3e-4, 1 / 7))  # learning rate, share of the steps

# Standardised codes -> a factor's targets
Predictor = Callable[[Floats], Floats]


@register_metric("readout", range=(None, 1))
def readout(
    representation: Representation,
    rng: np.random.Generator,
    *,
    steps: PositiveInt = 2_100,
    max_rows: MaxRows = 15_000,
) -> Score:
    """How well the factors can be read from codes that the predictor was not fitted on (Schott et al., 2022).

    The mean over factors of 1 - MSE / variance, unclipped, or of accuracy for a category. A circle is its (cos, sin).
    Out of support, the predictor is fitted on training rows, and the variance is that of the whole dataset.
    Each factor takes the simplest of a linear map, a curve along one code and an MLP that does as well as any on a
    fifth of the rows that are fitted. So held-out rows have no say, and exact codes extrapolate.
    """
    origin = representation.origin
    is_held_out = bool(origin and origin.transfer)
    if origin and origin.transfer:
        names, cyclic = origin.factor_names, origin.cyclic_factors
        known, known_factors, codes, factors = origin.transfer
        rows = np.random.default_rng(0).permutation(len(known))[:max_rows]
        known, known_factors = known[rows], known_factors[rows].astype(np.float64)
        pull_in(known, OUTLIERS_AND_FILLERS, known_factors)
    else:
        names, cyclic = representation.factor_names, representation.cyclic_factors
        sample = representation.sample(max_rows)
        known, known_factors = sample.codes[sample.fit_rows], sample.factors[sample.fit_rows]
        codes, factors = sample.codes[sample.test_rows], sample.factors[sample.test_rows]
    unordered = origin.unordered_factors if origin else representation.categorical_factors
    kinds, columns = {}, np.vstack([known_factors, factors]).T
    for name, column in zip(names, columns, strict=True):
        whole = origin.column(name) if origin else column
        if not np.ptp(whole if is_held_out else column):
            continue
        if name in unordered:
            kinds[name] = _Category.named(name, column)
        else:
            kinds[name] = (_Circle if name in cyclic else _Quantity).of(column, whole)
        if not is_held_out:  # Or where training narrows a factor, an empty code would seem to predict it.
            kinds[name] = kinds[name].on_its_own()
    live = standardise(np.vstack([known, codes])[:, is_live(known)], slice(len(known)))
    read = _read(in_own_order(live), list(kinds.values()), len(known), steps)
    kept = [
        FactorScore(name=name, value=as_kept(value), measure=kind.measure, predictor=predictor)
        for (name, kind), (value, predictor) in zip(kinds.items(), read, strict=True)
    ]
    per_factor = np.array([value for value, _ in read])
    return Score(per_factor.mean(), {"per_factor": per_factor}, len(codes), factors=kept)


@dataclass(frozen=True)
class _Quantity:
    """A factor in the fitted rows and then the tested ones, as `values` and as the `targets` of a regression."""

    values: Floats
    variance: float = 1.0
    measure = "r2"

    @classmethod
    def of(cls, column: Floats, whole: Floats) -> "_Quantity":
        whole = _ordinary(whole)
        return cls((np.clip(column, whole.min(), whole.max()) - whole.mean()) / whole.std())

    def on_its_own(self) -> "_Quantity":
        """With the variance of these rows."""
        return replace(self, variance=self.targets(self.values).var(axis=0).sum() or self.variance)

    def targets(self, values: Floats) -> Floats:
        return values[:, None]

    def score(self, rows: slice, predicted: Floats) -> float:
        errors = np.square(self.targets(self.values[rows]) - predicted).sum(axis=1)
        return float(1 - errors.mean() / self.variance)

    def lines(self, codes: Floats) -> list[Predictor]:
        return [_least_squares(codes, self.targets(self.values[: len(codes)]))]

    def curves(self, codes: Floats) -> list[Predictor]:
        """For each code, a polyline through its median at each value of the factor."""
        values = self.values[: len(codes)]
        groups = relabel(cut_by_count(values, MAX_CLASSES if self.measure == "accuracy" else _KNOTS))
        members = [groups == group for group in range(groups.max() + 1)]
        # Medians that occur, as a circle may be cut within a value.
        knots = np.array([np.quantile(codes[rows], 0.5, axis=0, method="lower") for rows in members])
        heights = np.array([np.quantile(values[rows], 0.5, method="lower") for rows in members])
        return [
            self.curve(column, knots[order, column], heights[order])
            for column, order in enumerate(np.argsort(knots, axis=0, kind="stable").T)
            if np.ptp(knots[:, column])
        ]

    def curve(self, column: int, knots: Floats, heights: Floats) -> Predictor:
        """Beyond its ends it goes on at its mean slope, as the last piece alone may be nearly vertical."""
        slope = (heights[-1] - heights[0]) / (knots[-1] - knots[0])
        bends = heights - slope * knots
        return lambda codes: self.targets(
            slope * codes[:, column] + np.interp(codes[:, column], knots, bends)
        )


class _Circle(_Quantity):
    """Its values are angles."""

    @classmethod
    def of(cls, column: Floats, whole: Floats) -> _Quantity:
        whole = _ordinary(whole)
        low, high = whole.min(), whole.max()
        unit = 2 * np.pi / (high - low + np.diff(np.unique(whole)).min())
        variance = 1 - abs(np.exp(1j * unit * (whole - low)).mean()) ** 2
        return cls(unit * (np.clip(column, low, high) - low), variance)

    def targets(self, values: Floats) -> Floats:
        return np.column_stack([np.cos(values), np.sin(values)])

    def lines(self, codes: Floats) -> list[Predictor]:
        """To the cosine and sine, and to the angle itself, cut wherever that suits the codes."""
        angles = self.values[: len(codes)]
        cuts = np.unique(np.quantile(angles, np.linspace(0, 1, 4 * _KNOTS), method="lower"))
        opened = angles[:, None] + 2 * np.pi * (angles[:, None] < cuts)
        best = np.square(opened - _least_squares(codes, opened)(codes)).sum(axis=0).argmin()
        angle = _least_squares(codes, opened[:, best])
        return [*super().lines(codes), lambda codes: self.targets(angle(codes))]

    def curve(self, column: int, knots: Floats, heights: Floats) -> Predictor:
        return super().curve(column, knots, np.unwrap(heights))


class _Category(_Quantity):
    """Its values are classes from 0."""

    measure = "accuracy"

    @classmethod
    def named(cls, name: str, column: Floats) -> _Quantity:
        if (count := len(np.unique(column))) > MAX_CLASSES:
            raise NotApplicable(f"predicts up to {MAX_CLASSES} categories, and {name!r} has {count:,}")
        return cls(relabel(column).astype(np.float64))

    def targets(self, values: Floats) -> Floats:
        return (values[:, None] == np.arange(self.values.max() + 1)).astype(np.float64)

    def score(self, rows: slice, predicted: Floats) -> float:
        return float(np.mean(predicted.argmax(axis=1) == self.values[rows]))

    def curve(self, column: int, knots: Floats, heights: Floats) -> Predictor:
        borders = (knots[1:] + knots[:-1]) / 2
        return lambda codes: self.targets(heights[np.searchsorted(borders, codes[:, column])])


def _ordinary(whole: Floats) -> Floats:
    """Or one mistyped label would swell the variance, and with it the score."""
    table = whole.astype(np.float64)[:, None]
    pull_in(table, OUTLIERS)
    return table[:, 0]


def _read(codes: Floats, factors: list[_Quantity], known: int, steps: int) -> list[tuple[float, str]]:
    """Each factor's score on the rows after the `known` ones, and the kind of predictor that it chose."""
    fitted = codes[: int((1 - _CHOOSING_SHARE) * known)]
    choosing, tested = slice(len(fitted), known), slice(known, None)

    def best(factor: _Quantity, predictors: list[Predictor]) -> tuple[float, Predictor]:
        tried = [(factor.score(choosing, predict(codes[choosing])), predict) for predict in predictors]
        return max(tried, key=lambda pair: pair[0], default=(-np.inf, np.zeros_like))

    options = [
        {"linear": best(factor, factor.lines(fitted)), "one code": best(factor, factor.curves(fitted))}
        for factor in factors
    ]
    if codes.size and any(max(score for score, _ in one.values()) < 1 - _SLACK for one in options):
        for factor, found, predict in zip(factors, options, _network(fitted, factors, steps), strict=True):
            found["mlp"] = best(factor, [predict])
    read = []
    for factor, found in zip(factors, options, strict=True):
        enough = max(score for score, _ in found.values()) - _SLACK
        name, predict = next((name, one) for name, (score, one) in found.items() if score >= enough)
        read.append((factor.score(tested, predict(codes[tested])), name))
    return read


def _least_squares(codes: Floats, targets: Floats) -> Predictor:
    """Directions that hold only rounding are left out: on other rows they may hold anything."""
    centre, mean = codes.mean(axis=0), targets.mean(axis=0)
    weights = np.linalg.pinv(codes - centre, 1e-5) @ (targets - mean)
    return lambda codes: mean + (codes - centre) @ weights


def _network(codes: Floats, factors: list[_Quantity], steps: int) -> list[Predictor]:
    """One ReLU network for all factors, trained by Adam for a fixed number of steps from a fixed start."""
    targets = [factor.targets(factor.values[: len(codes)]) for factor in factors]
    stacked, size = np.hstack(targets), min(_BATCH_SIZE, len(codes))
    network = MLPRegressor(hidden_layer_sizes=_HIDDEN, batch_size=size, warm_start=True, random_state=0)
    for rate, share in _STAGES:
        epochs = max(1, round(share * steps * size / len(codes)))
        network.set_params(learning_rate_init=rate, max_iter=epochs, n_iter_no_change=epochs + 1)
        fit_quietly(network, codes, stacked if stacked.shape[1] > 1 else stacked[:, 0])
    ends = np.cumsum([0, *(one.shape[1] for one in targets)])

    def part(start: int, end: int) -> Predictor:
        return lambda codes: network.predict(codes).reshape(len(codes), -1)[:, start:end]

    return list(map(part, ends[:-1], ends[1:]))
