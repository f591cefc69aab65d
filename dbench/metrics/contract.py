"""What a metric is: a pure function `(representation, rng, *, settings) -> float | Score`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsFloat, TypedDict

from dbench.errors import InputError, suggest
from dbench.metrics.verdicts import FactorValues
from dbench.registry import METRICS, Target

# The six of the disentangling autoencoder paper (Cha and Thiyagalingam, 2023), and ours.
DEFAULT_METRICS = ("z_diff", "z_min_var", "dci_rf", "jemmig", "dcimig", "gf_score", "recovery")
# What the two papers choose their pictured seeds by.
USUAL_RULES = ("lms_tree", "lms_spearman", "dcimig")
# Joins the defaults wherever a region is held out, and then leads the table.
HELD_OUT_METRIC = "readout"
REFITTED = (
    "refitted inside the held-out region, so blind to whether codes mean the same there as in training. "
    "oos/readout shows that."
)

# need -> (whether a Representation meets it, why a metric is skipped when it does not)
NEEDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "factors": (lambda given: given.n_factors >= 1, "needs ground-truth factors that vary"),
    "two_factors": (lambda given: given.n_factors >= 2, "needs at least two factors that vary"),
    "discrete_factors": (lambda given: not given.continuous_factors, "needs every factor to be discrete"),
    "cyclic_factors": (lambda given: bool(given.cyclic_factors), "needs factors that are declared cyclic"),
    "two_codes": (lambda given: given.n_codes >= 2, "needs at least two codes"),
    "reconstructions": (lambda given: given.squared_errors is not None, "needs a model with a decoder"),
}


def is_refitted(score: str) -> bool:
    """Whether it sees held-out rows alone, and so cannot tell if their codes mean what those of training rows do."""
    return score.startswith("oos/") and score.removeprefix("oos/") not in (HELD_OUT_METRIC, "mse", "rmse")


class FactorScore(TypedDict):
    name: str
    value: float
    measure: str  # "r2" or "accuracy"
    predictor: str


def as_kept(value: SupportsFloat) -> float:
    """A factor's value is rounded, so that records stay small."""
    return round(float(value), 4)


class NotApplicable(Exception):
    """Raised by a metric that is undefined for this input, with the reason: "needs two live codes"."""


@dataclass(frozen=True)
class Score:
    """What a metric returns when one number is not enough."""

    value: float | Mapping[str, float]  # a mapping holds the declared parts
    details: Mapping[str, Any] = field(default_factory=dict)  # matrices are factors x codes
    rows: int | None = None  # how many rows were used, when not all of them
    notices: Sequence[str] = ()
    # Unlike the details, these are kept in a run's record.
    factors: Sequence[FactorValues] | Sequence[FactorScore] = ()


def register_metric(
    name: str,
    *,
    version: int = 1,
    higher_is_better: bool | Mapping[str, bool] | None = True,
    range: tuple[float | None, float | None] = (0, 1),
    needs: Sequence[str] = ("factors",),
    parts: Sequence[str] = (),
    headline: Sequence[str] | None = None,
) -> Callable[[Target], Target]:
    """Register a metric. Raise a built-in's `version` whenever its values change.

    `higher_is_better` is None for a description, such as a count; an end of `range` is None when unbounded.
    A metric with `parts` gives the scores "name/part"; tables show the `headline` ones, by default all.
    Parts that differ in direction map each to its own.
    """
    needs, parts = _words(needs), _words(parts)
    headline = parts if headline is None else _words(headline)
    for kind, words, known in (("need", needs, NEEDS), ("headline part", headline, parts)):
        for word in words:
            if word not in known:
                raise InputError(
                    f"The metric {name} declares the unknown {kind} {word!r}. {suggest(word, known)}"
                )
    if isinstance(higher_is_better, Mapping) and (not parts or set(higher_is_better) != set(parts)):
        raise InputError(f"higher_is_better of the metric {name} must name each of its parts, and no other.")
    if len(range) != 2:
        raise InputError(f"The range of the metric {name} must be (lowest, highest), not {range!r}.")
    if isinstance(name, str) and METRICS.spell(name) in ("all", "none", "oos"):
        raise InputError(f"{name} has a meaning of its own among metric names. Give yours another name.")
    return METRICS.register(
        name,
        version,
        higher_is_better=higher_is_better,
        range=tuple(range),
        needs=needs,
        parts=parts,
        headline=headline,
    )


def _words(words: Sequence[str]) -> tuple[str, ...]:
    return (words,) if isinstance(words, str) else tuple(words)
