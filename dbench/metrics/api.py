"""Scoring from Python: arrays, lists or tensors in, numbers out."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dbench.errors import InputError
from dbench.metrics.coercion import factor_table, paired_by_index, to_numpy
from dbench.metrics.contract import DEFAULT_METRICS
from dbench.metrics.notices import alphabetical, warn
from dbench.metrics.reduction import Reduction, reduced
from dbench.metrics.representation import Representation
from dbench.metrics.scoring import MetricSettings, Report, score_representation, select_metrics
from dbench.metrics.validation import as_names, checked_names
from dbench.registry import METRICS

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
    chosen = _with_settings(select_metrics(DEFAULT_METRICS if metrics is None else metrics), settings or {})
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
