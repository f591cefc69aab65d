"""Scoring from Python: arrays, lists or tensors in, numbers out."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dbench.errors import InputError
from dbench.metrics.columns import relabel
from dbench.metrics.contract import DEFAULT_METRICS
from dbench.metrics.notices import alphabetical, warn
from dbench.metrics.reduction import Reduction, reduced
from dbench.metrics.representation import Representation
from dbench.metrics.scoring import MetricSettings, Report, score_representation, select_metrics
from dbench.metrics.validation import as_names, as_table, check_size, checked_names
from dbench.registry import METRICS

_TEXT_KINDS = "OUST"  # NumPy types that may hold names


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


def paired_by_index(factors: Any, codes: Any) -> tuple[Any, list[str]]:
    """The codes in the order of the factors, if both are data frames with one index in two orders; and a notice."""
    first, second = (getattr(one, "index", None) for one in (factors, codes))
    if first is None or second is None or callable(first) or callable(second):  # as a list's is
        return codes, []
    first, second = list(first), list(second)
    if first == second or len(first) != len(second) or set(first) != set(second):
        return codes, []
    places = {label: place for place, label in enumerate(second)}
    # A new data frame numbers its rows, whichever samples they are.
    if len(places) < len(second) or second == list(range(len(second))):
        raise InputError(
            "The factors and the codes have the same index in different orders, and it may not name their samples. "
            "To pair them by index, pass codes.loc[factors.index]; by position, codes.to_numpy()."
        )
    notice = "The factors and the codes have the same index in different orders, so they are paired by index."
    return np.asanyarray(codes)[[places[label] for label in first]], [notice]


def factor_table(factors: Any) -> tuple[Any, tuple[str, ...], list[int]]:
    """Numbers for `Representation`, the names that came with the columns, and which columns held words."""
    if factors is None:
        return None, (), []
    if isinstance(factors, Mapping) or hasattr(factors, "columns"):  # the latter is a data frame
        names = list(getattr(factors, "columns", factors))
        columns = [_numbered(_as_array(factors[name]), repr(name)) for name in names]
    else:
        names, table = [], _as_array(factors)
        if table.dtype.kind not in _TEXT_KINDS or table.ndim not in (1, 2):
            return table, (), []
        if not table.size:
            return np.empty(table.shape), (), []
        if isinstance(table.flat[0], list | tuple | np.ndarray):
            raise InputError("The rows of factors differ in length. Give one value per factor in each.")
        lines = enumerate(table.reshape(len(table), -1).T)
        columns = [_numbered(column, f"in column {index}") for index, column in lines]
    if len({len(numbers) for numbers, _ in columns}) > 1:
        raise InputError("The factors differ in length. Give each one value per sample.")
    table = np.column_stack([numbers for numbers, _ in columns]) if columns else None
    return table, tuple(map(str, names)), [index for index, (_, are_words) in enumerate(columns) if are_words]


def _as_array(factors: Any) -> Any:
    factors = to_numpy("factors", factors)
    # As objects, or NumPy would turn the numbers beside a name into text.
    array = np.array(factors, dtype=object) if isinstance(factors, list | tuple) else np.asanyarray(factors)
    check_size("factors", array.shape)
    return array


def _numbered(column: Any, which: str) -> tuple[Any, bool]:
    """One factor's column as numbers, and whether they stand for words, in alphabetical order."""
    if column.ndim != 1:
        raise InputError(f"The factor {which} has shape {column.shape}. Give one value per sample.")
    if column.dtype.kind not in _TEXT_KINDS:
        return as_table(f"The factor {which}", column)[:, 0], False
    items = column.tolist()
    numbers = [_as_number(item) for item in items]
    if None not in numbers:
        return np.array(numbers), False
    is_text = all(isinstance(item, str | bytes) and item.strip() for item in items)
    if not is_text or numbers.count(None) < len(items):
        raise InputError(
            f"The factor {which} has missing values, or mixes names with numbers. Give every sample a "
            "number, or every sample a name."
        )
    return relabel(np.array(items)), True


def _as_number(item: Any) -> float | None:
    try:
        return float(item)  # text too, so that "10" does not sort before "2"
    except (TypeError, ValueError):
        return None


logger = logging.getLogger(__name__)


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
    categorical_factors: Sequence[str] = (),
    factor_blocks: Sequence[Sequence[int]] | None = None,
    code_blocks: Sequence[Sequence[int]] | None = None,
    reduction: Reduction | None = None,
    reduced_size: int | None = None,
    raw_codes: Any = None,
) -> Report:
    """Scores with their matrices and per-factor values, and what was skipped or failed.

    `factors` may be None, hold named categories, or map each factor's name to its column.
    `categorical_factors` names those whose numbers stand for categories too. `metrics` defaults to
    `DEFAULT_METRICS`; `settings` is as in {"mig": {"bins": 10}}. Each notice is also a `ScoreWarning`.

    Of N x K x D codes, or of `code_blocks` with `reduction="blocks"`, the first principal component of each latent
    is scored. "pca" and "ica" reduce all the codes together, to `reduced_size` or the number of factors.
    `raw_codes` are a model's own coordinates, which `d_lsbd` reads in place of the codes.
    """
    chosen = with_settings(select_metrics(DEFAULT_METRICS if metrics is None else metrics), settings or {})
    codes, pairing = paired_by_index(factors, codes)
    table, own_names, with_words = factor_table(factors)
    names = own_names if factor_names is None else factor_names
    worded = [checked_names(names, table.shape[1])[column] for column in with_words]
    ordered = {*as_names(continuous_factors or ()), *as_names(cyclic_factors)}
    declared: dict[str, Any] = {
        "factor_names": names,
        "continuous_factors": continuous_factors,
        "cyclic_factors": cyclic_factors,
        "categorical_factors": {*as_names(categorical_factors), *(set(worded) - ordered)},
        "factor_blocks": factor_blocks,
        "raw_codes": to_numpy("raw_codes", raw_codes),
    }
    count = 0 if table is None else math.prod(np.shape(table)[1:])
    declared |= reduced(to_numpy("codes", codes), code_blocks, reduction, reduced_size, count)
    report = score_representation(Representation(factors=table, **declared), chosen, seed)
    report.notices[:0] = pairing
    report.notices += alphabetical(name for name in worded if name in ordered)
    log_omissions(report)
    warn(report.notices)
    return report


def log_omissions(report: Report) -> None:
    for name, reason in report.skipped.items():
        logger.warning("%s is skipped: it %s.", name, reason)
    for name, cause in report.failed.items():
        logger.error("%s failed: %s", name, cause)


class MetricFailure(RuntimeError):
    """A metric raised, or gave no finite number. `report` holds the scores of the others."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return "; ".join(f"{name} failed with {cause}" for name, cause in self.report.failed.items())


def with_settings(names: list[str], settings: MetricSettings) -> MetricSettings:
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
