"""Which labels a model may see: a fixed subset of the training rows, on which it is then never scored."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.metrics.validation import MIN_ROWS

# The two kinds of `Model.supervision` that bring labels.
FEW_LABELS, ALL_LABELS = "few_labels", "all_labels"
USUAL_COUNT = 1000
# The room beyond a continuous factor's labels at each end, as a share of their range.
_MARGIN = 0.125

Rows = NDArray[np.intp]


class Factor(NamedTuple):
    """A model is told a factor's value as its share, (value − low) / span, which lies from 0 to 1."""

    name: str
    kind: Literal["ordered", "cyclic", "category"]
    low: float
    span: float  # of a discrete factor, its number of values


def describe_labels(model: Mapping[str, Any], dataset: Dataset) -> dict[str, Any]:
    """What the "model" section of a record gains if the model sees labels: how many, and of which factors.

    A count that cannot be met is left to `require_labels`.
    """
    if model["supervision"] not in (FEW_LABELS, ALL_LABELS):
        return {}
    count = dataset.spare_labels()
    if model["supervision"] == FEW_LABELS:
        count = model["settings"].get("labels") or min(USUAL_COUNT, count)
    rows = dataset.label_rows(count)
    factors = [_factor(dataset, name, rows)._asdict() for name in dataset.factor_names] if len(rows) else []
    return {"labels": count, "factors": factors}


def require_labels(model: Mapping[str, Any], dataset: Dataset, remedy: str) -> None:
    """`remedy` has a {} for the most labels that the data can give."""
    count, labelled, most = model["labels"], len(_labelled(dataset)), dataset.spare_labels(MIN_ROWS)
    if not labelled:
        raise InputError(
            "It trains on labels, and no training image has any. Label some, as with "
            "`dbench data import --factors FILE`, or choose an unsupervised model."
        )
    if 0 < count <= most:
        return
    have = f"only {labelled:,} training images have labels"
    if most < labelled:
        have += f", and {MIN_ROWS} or more must be left to score it on"
    if most < 1:
        raise InputError(f"It trains on labels, but {have}. Label more.")
    raise InputError(f"It asks for {count:,} labels, but {have}. {remedy.format(most)}")


def unseen(dataset: Dataset, rows: Rows, model: Mapping[str, Any]) -> Rows:
    """Those of `rows` whose labels the model did not see. On the others, a score would measure its memory."""
    return rows[~np.isin(rows, dataset.spent_rows(model["labels"]))] if "labels" in model else rows


def scoring_notice(dataset: Dataset, model: Mapping[str, Any]) -> str:
    """`dataset.labelling_notice`, for a model that may have used up some of the labels."""
    if not (dataset.labelling_notice and "labels" in model and dataset.scores_training_rows):
        return dataset.labelling_notice
    return (
        f"Of the {len(_labelled(dataset)):,} labelled training samples of {dataset.name}, the model saw the labels "
        f"of {model['labels']:,}. Scores rest on the others."
    )


def _labelled(dataset: Dataset) -> Rows:
    return np.unique(dataset.labelled(dataset.training_rows))[: None if dataset.factor_names else 0]


def _factor(dataset: Dataset, name: str, rows: Rows) -> Factor:
    column, is_cyclic = dataset.factors[:, dataset.factor_names.index(name)], name in dataset.cyclic_factors
    # A circle or a grid is no smaller for having a part held out. Any other range is that of the labels.
    is_continuous = name in dataset.continuous_factors
    values = np.unique(column[rows] if is_continuous and not is_cyclic else column[~np.isnan(column)])
    if is_continuous:
        low, width = float(values[0]), float(values[-1] - values[0]) or 1.0
        # A circle's period is not declared. Its values are taken to go round, with a usual gap between the ends.
        margin = width * (0.5 / max(1, len(values) - 1) if is_cyclic else _MARGIN)
        return Factor(name, "cyclic" if is_cyclic else "ordered", low - margin, width + 2 * margin)
    size = float(values[-1]) + 1
    if is_cyclic or name in dataset.unordered_factors:
        return Factor(name, "cyclic" if is_cyclic else "category", -0.5, size)
    return Factor(name, "ordered", 0.0, size)
