"""Scoring from Python: arrays, lists or tensors in, numbers out."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dbench.errors import InputError
from dbench.metrics.columns import relabel
from dbench.metrics.contract import DEFAULT_METRICS
from dbench.metrics.representation import Representation
from dbench.metrics.scoring import MetricSettings, Report, score_representation, select_metrics
from dbench.metrics.validation import as_table, check_size
from dbench.registry import METRICS

logger = logging.getLogger(__name__)

_TEXT_KINDS = "OUST"  # NumPy types that may hold names


def score(
    factors: Any, codes: Any, metrics: str | Sequence[str] | None = None, seed: int = 0, **options: Any
) -> dict[str, float]:
    """Score name -> value, for N x L `codes` against N x K `factors`. The options are `score_report`'s.

    A metric that does not apply is left out, with a logged reason. If one fails, the others still run, and
    then `MetricFailure` is raised.
    """
    report = score_report(factors, codes, metrics, seed, **options)
    if report.failed:
        raise MetricFailure(report)
    return report.scores


def score_report(
    factors: Any,
    codes: Any,
    metrics: str | Sequence[str] | None = None,
    seed: int = 0,
    *,
    settings: MetricSettings | None = None,
    factor_names: Sequence[str] | None = None,
    continuous_factors: Sequence[str] | None = None,
    cyclic_factors: Sequence[str] = (),
    factor_blocks: Sequence[Sequence[int]] | None = None,
    code_blocks: Sequence[Sequence[int]] | None = None,
) -> Report:
    """Scores with their matrices and per-factor values, and what was skipped or failed.

    `factors` may be None, hold named categories, or map each factor's name to its column. `metrics` defaults
    to `DEFAULT_METRICS`; `settings` is as in {"mig": {"bins": 10}}.
    """
    chosen = _with_settings(select_metrics(DEFAULT_METRICS if metrics is None else metrics), settings or {})
    table, own_names = _factor_table(factors)
    declared: dict[str, Any] = {
        "factor_names": own_names if factor_names is None else factor_names,
        "continuous_factors": continuous_factors,
        "cyclic_factors": cyclic_factors,
        "factor_blocks": factor_blocks,
        "code_blocks": code_blocks,
    }
    report = score_representation(Representation(to_numpy("codes", codes), table, **declared), chosen, seed)
    for notice in report.notices:
        logger.warning("%s", notice)
    for name, reason in report.skipped.items():
        logger.warning("%s is skipped: it %s.", name, reason)
    for name, cause in report.failed.items():
        logger.error("%s failed: %s", name, cause)
    return report


class MetricFailure(RuntimeError):
    """A metric raised, or gave no finite number. `report` holds the scores of the others."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return "; ".join(f"{name} failed with {cause}" for name, cause in self.report.failed.items())


def to_numpy(what: str, values: Any) -> Any:
    """Turns a tensor, or a list of them, into something that NumPy reads, without importing torch."""
    if hasattr(values, "detach"):
        check_size(what, tuple(values.shape))
        tensor = values.detach().cpu()
        # NumPy has no bfloat16, and some devices have no float64: move first, then widen.
        return (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        return [to_numpy(what, row) for row in values]
    return values


def _with_settings(names: list[str], settings: MetricSettings) -> MetricSettings:
    chosen: dict[str, Mapping[str, Any]] = {name: {} for name in names}
    if not isinstance(settings, Mapping) or not all(isinstance(one, Mapping) for one in settings.values()):
        raise InputError(f"settings must be as in {{'mig': {{'bins': 10}}}}, not {settings!r}.")
    for name, given in settings.items():
        name = METRICS.get(name).name
        if name not in chosen:
            raise InputError(
                f"There are settings for {name}, which is not among the metrics. Add it to them."
            )
        chosen[name] = given
    return chosen


def _factor_table(factors: Any) -> tuple[Any, tuple[str, ...]]:
    """Numbers for `Representation`, and the names that came with the columns."""
    if factors is None:
        return None, ()
    if isinstance(factors, Mapping) or hasattr(factors, "columns"):  # the latter is a data frame
        names = list(getattr(factors, "columns", factors))
        columns = [_numbered(_as_array(factors[name]), repr(name)) for name in names]
        if len({len(column) for column in columns}) > 1:
            raise InputError("The factors differ in length. Give each one value per sample.")
        return (np.column_stack(columns) if columns else None), tuple(map(str, names))
    table = _as_array(factors)
    if table.dtype.kind not in _TEXT_KINDS or table.ndim not in (1, 2):
        return table, ()
    if not table.size:
        return np.empty(table.shape), ()
    if isinstance(table.flat[0], list | tuple | np.ndarray):
        raise InputError("The rows of factors differ in length. Give one value per factor in each.")
    lines = enumerate(table.reshape(len(table), -1).T)
    return np.column_stack([_numbered(column, f"in column {index}") for index, column in lines]), ()


def _as_array(factors: Any) -> Any:
    factors = to_numpy("factors", factors)
    # As objects, or NumPy would turn the numbers beside a name into text.
    array = np.array(factors, dtype=object) if isinstance(factors, list | tuple) else np.asanyarray(factors)
    check_size("factors", array.shape)
    return array


def _numbered(column: Any, which: str) -> Any:
    """One factor's column as numbers. Named categories are numbered in alphabetical order."""
    if column.ndim != 1:
        raise InputError(f"The factor {which} has shape {column.shape}. Give one value per sample.")
    if column.dtype.kind not in _TEXT_KINDS:
        return as_table(f"The factor {which}", column)[:, 0]
    items = column.tolist()
    numbers = [_as_number(item) for item in items]
    if None not in numbers:
        return np.array(numbers)
    is_text = all(isinstance(item, str | bytes) and item.strip() for item in items)
    if not is_text or numbers.count(None) < len(items):
        raise InputError(
            f"The factor {which} has missing values, or mixes names with numbers. Give every sample a "
            "number, or every sample a name."
        )
    labels = relabel(np.array(items))
    if labels.max() >= 2:
        logger.warning(
            "The categories of the factor %s are numbered alphabetically, which matters to the metrics that "
            "regress on factors or bin them. Give numbers to choose another order.",
            which,
        )
    return labels


def _as_number(item: Any) -> float | None:
    try:
        return float(item)  # text too, so that "10" does not sort before "2"
    except (TypeError, ValueError):
        return None
