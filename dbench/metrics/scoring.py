"""Runs metrics on a Representation, each apart from the others."""

import logging
import math
import numbers
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from dbench.errors import InputError
from dbench.hashing import stream_seed
from dbench.metrics import notices
from dbench.metrics.columns import Floats, relabel, standardise
from dbench.metrics.contract import NEEDS, NotApplicable, Score
from dbench.metrics.representation import Origin, Representation
from dbench.metrics.verdicts import verdicts
from dbench.registry import METRICS, Entry
from dbench.settings import resolve_settings

MetricSettings = Mapping[str, Mapping[str, Any]]

_ROUNDING = 1e-9
_FIRST_CUTS, _CUTS = 3, 31
_SAME_SCORE = 0.005


@dataclass
class Report:
    """`scores` is keyed by score name ("dci_rf/completeness"), the other mappings by metric name."""

    scores: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # why it does not apply
    failed: dict[str, str] = field(default_factory=dict)  # what it raised, or what was wrong with its value
    notices: list[str] = field(default_factory=list)
    details: dict[str, dict[str, Any]] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # defaults included
    factor_names: tuple[str, ...] = ()  # the rows of each matrix in `details`
    reduction: dict[str, Any] | None = None  # what was done to the codes before the metrics
    factors: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def verdicts(self) -> dict[str, str]:
        """Factor -> what became of it, in words. Empty without `recovery`."""
        return {name: str(one) for name, one in verdicts(self.factors.get("recovery", ())).items()}


def select_metrics(names: str | Sequence[str]) -> list[str]:
    """Canonical names, each once, from a list or from "a,b". "all" is every metric and "none" is none."""
    selected: list[str] = []
    for item in [names] if isinstance(names, str) else names:
        if not isinstance(item, str):
            raise InputError(f"Metrics are chosen by name, as in ['mig', 'sap']; got {item!r}.")
        for name in filter(None, map(METRICS.spell, item.split(","))):
            if name == "all":
                selected += METRICS.names()
            elif name in METRICS:
                selected.append(name)
            elif "/" in name and (metric := name.removeprefix("oos/").partition("/")[0]) in METRICS:
                raise InputError(f"{name} is one of the scores of a metric. Ask for {metric}.")
            elif name != "none":
                METRICS.get(name)  # raises, with suggestions
    return list(dict.fromkeys(selected))


def describe_metric(name: str) -> dict[str, Any]:
    """What a metric declares, as plain values."""
    entry = METRICS.get(name)
    declared = entry.declared
    headline = {f"{entry.name}/{part}": part in declared["headline"] for part in declared["parts"]}
    higher = declared["higher_is_better"]
    return {
        "version": entry.version,
        "source_digest": entry.source_digest,
        "scores": {
            score: {
                "higher_is_better": higher[score.partition("/")[2]]
                if isinstance(higher, Mapping)
                else higher,
                "range": [None if end is None or math.isinf(end) else end for end in declared["range"]],
                "headline": shown,
            }
            for score, shown in (headline or {entry.name: True}).items()
        },
        "needs": list(declared["needs"]),
    }


def score_representation(representation: Representation, metrics: MetricSettings, seed: int) -> Report:
    """Scores with each of `metrics` (name -> settings). One that fails or does not apply stops no other."""
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral):
        raise InputError(f"The seed must be a whole number, not {seed!r}.")
    report = Report(
        notices=list(notices.about_input(representation)),
        factor_names=representation.factor_names,
        reduction=representation.reduction,
    )
    for name, given in metrics.items():
        entry = METRICS.get(name)
        report.settings[entry.name] = resolve_settings(entry.name, entry.target, given)
    shuffled = representation.shuffled()
    # The thread count changes the order of sums, and so where a solver stops.
    with threadpool_limits(limits=1):
        for name in report.settings:
            start = time.perf_counter()
            try:
                _run(METRICS.get(name), shuffled, int(seed), report)
            except NotApplicable as reason:
                report.skipped[name] = str(reason)
            except Exception as error:
                logging.getLogger(__name__).debug("%s failed", name, exc_info=True)
                report.failed[name] = f"{type(error).__name__}: {error}"
            report.seconds[name] = time.perf_counter() - start
    return report


def reference_scores(
    representation: Representation, metrics: MetricSettings, seed: int
) -> dict[str, dict[str, float]]:
    """What two stand-ins score on the same factors: the factors themselves, and L columns of normal noise.

    No model knows where a circle's labels start, so exact codes score their median over the places to cut it.
    """
    if not representation.n_factors:
        raise InputError("Exact and random codes can only be scored against factors. Give factors that vary.")
    shuffled = representation.shuffled()

    def scores(kind: str, chosen: MetricSettings, **changes: Any) -> dict[str, float]:
        report = score_representation(replace(shuffled, squared_errors=None, **changes), chosen, seed)
        for name, cause in report.failed.items():
            logging.getLogger(__name__).warning("%s failed on %s codes: %s", name, kind, cause)
        return report.scores

    exact: dict[str, float] = {}
    layout = {"code_blocks": shuffled.factor_blocks, "raw_codes": _on_circles(shuffled)}
    layout["origin"] = _recoded(shuffled.origin, lambda factors: factors.astype(np.float64))
    for name, settings in metrics.items():
        found: dict[str, list[float]] = defaultdict(list)
        for count, codes in enumerate(_exact_codes(shuffled), 1):
            for score, value in scores("exact", {name: settings}, codes=codes, **layout).items():
                found[score].append(value)
            # The slow metrics hardly depend on the cut.
            if count == _FIRST_CUTS and all(np.ptp(values) < _SAME_SCORE for values in found.values()):
                break
        exact |= {score: float(np.median(values)) for score, values in found.items()}
    draw = np.random.default_rng(stream_seed(seed, "random codes")).standard_normal
    noise = draw(shuffled.codes.shape)
    origin = _recoded(shuffled.origin, lambda factors: draw((len(factors), shuffled.n_codes)))
    return {"exact": exact, "random": scores("random", metrics, codes=noise, raw_codes=None, origin=origin)}


def _recoded(origin: Origin | None, encode: Callable[[Floats], Floats]) -> Origin | None:
    if not origin or not (given := origin.transfer):
        return origin
    codes = {"training_codes": encode(given.training_factors), "codes": encode(given.factors)}
    return replace(origin, transfer=given._replace(**codes))


def _exact_codes(representation: Representation) -> Iterator[Floats]:
    """Once, or for each of `_CUTS` evenly spaced cuts, which every cyclic factor takes in an order of its own."""
    columns = [representation.factor_names.index(name) for name in representation.cyclic_factors]
    rng = np.random.default_rng(0)
    for turns in np.transpose([(rng.permutation(_CUTS) + 0.5) / _CUTS for _ in columns]) if columns else [()]:
        codes = representation.factors.copy()
        for column, turn in zip(columns, turns, strict=True):
            values = np.unique(codes[:, column])
            period = np.ptp(values) * len(values) / (len(values) - 1)
            codes[codes[:, column] < values[round(turn * len(values)) % len(values)], column] += period
        yield standardise(codes)


def _on_circles(representation: Representation) -> Any:
    """The exact native coordinates of the cyclic factors: a cosine and a sine for each."""
    coordinates = []
    for name in representation.cyclic_factors:
        index = relabel(representation.factors[:, representation.factor_names.index(name)])
        angle = 2 * np.pi * index / (index.max() + 1)
        coordinates += [np.cos(angle), np.sin(angle)]
    return np.column_stack(coordinates) if coordinates else None


def _run(entry: Entry, representation: Representation, seed: int, report: Report) -> None:
    for need in entry.declared["needs"]:
        is_met, reason = NEEDS[need]
        if not is_met(representation):
            raise NotApplicable(reason)
    settings = report.settings[entry.name]
    rng = np.random.default_rng(stream_seed(seed, f"metric {entry.name}"))
    result = entry.target(representation, rng, **settings)
    score = result if isinstance(result, Score) else Score(result)
    values, details = _named_values(entry, score.value), _plain(score.details)
    low, high = entry.declared["range"]
    for name, value in values.items():
        within = float(np.clip(value, -np.inf if low is None else low, np.inf if high is None else high))
        if abs(within - value) > _ROUNDING:
            report.notices.append(f"{name} is {value:.4g}, outside its declared range of {low} to {high}.")
            within = value
        report.scores[name] = within + 0.0  # never -0.0
    if details:
        report.details[entry.name] = details
    if score.factors:
        report.factors[entry.name] = _plain(score.factors)
    report.rows[entry.name] = len(representation) if score.rows is None else int(score.rows)
    report.notices += [f"{entry.name} {notice}" for notice in score.notices]
    if entry.source_digest is None:
        report.notices += notices.about_score(entry.name, values)


def _named_values(entry: Entry, value: Any) -> dict[str, float]:
    parts = entry.declared["parts"]
    if isinstance(value, Mapping) and value and set(value) <= set(parts):
        named = {f"{entry.name}/{part}": value[part] for part in parts if part in value}
    elif parts or isinstance(value, Mapping):
        raise TypeError(f"it declares parts={parts} but returned {value!r}")
    else:
        named = {entry.name: value}
    for name, number in named.items():
        if isinstance(number, str | None) or np.ndim(number) or not math.isfinite(number):
            raise ValueError(f"{name} must be one finite number, not {number!r}")
    return {name: float(number) for name, number in named.items()}


def _plain(value: Any) -> Any:
    """As strict JSON holds it; a non-finite number becomes None."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int | None):
        return value
    raise TypeError(
        f"details may hold numbers, text, arrays, lists and dictionaries, not {type(value).__name__}"
    )
