"""Says when the codes and factors make a score unfit, and what to do about it.

Scores keep their published definitions, so the thresholds here decide only whether a notice is given.
"""

import itertools
import logging
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from dbench.errors import ScoreWarning
from dbench.metrics.columns import (
    Floats,
    Indices,
    correlations,
    cut_by_count,
    cut_into_bins,
    entropy,
    relabel,
)

if TYPE_CHECKING:
    from dbench.metrics.representation import Representation

FEW_ROWS = 300

_BINS = 10
_ROWS_PER_CELL = 5
_ROWS_PER_CATEGORY = 20
_MANY_CODES = 16
_PAIRED_ROWS = 5_000
_MOST_NAMED = 8

_COUNTING = ("jemmig", "dcimig", "mig", "mig_code_norm", "mig_sup")
_SPLITTING = ("dci_rf", "dci_rf_fixed", "dci_gbt", "explicitness", "downstream", "lms_tree")
_HOLD_OUT = "Set {name}.held_out=True to test on other rows, or score more rows."
_MORE_ROWS = "Score more rows, or fewer codes."
# The metrics that are measured on the rows they were fitted to -> their best value, and the remedy.
_SELF_TESTED = {
    **dict.fromkeys(("z_diff", "z_min_var", "beta_vae_score", "factor_vae_score"), (1, _HOLD_OUT)),
    "infoe": (1, "Use explicitness, which tests on other rows, or score more rows."),
    "lms_pearson": (100, _MORE_ROWS),
    "lms_spearman": (100, _MORE_ROWS),
}

_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())  # or a script that sets up no logging would print each notice twice


def warn(notices: Iterable[str]) -> None:
    """Logs each, which is what commands show, and warns. The warnings point at the line that called dbench."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "dbench":
        level, frame = level + 1, frame.f_back
    for notice in notices:
        _log.warning("%s", notice)
        warnings.warn(notice, ScoreWarning, stacklevel=level)


def alphabetical(names: Iterable[str]) -> list[str]:
    """For factors that hold words, yet were declared to have an order."""
    return [
        f"The names of the factor {name!r} are taken in alphabetical order. Give numbers to choose another."
        for name in names
    ]


def about_input(given: "Representation") -> Iterator[str]:
    """What holds whichever metrics run."""
    rows, live = len(given), int(given.live.sum())
    for name in given.constant_factors:
        yield f"The factor {name!r} has only one value, so it is left out."
    if rows < FEW_ROWS:
        yield f"Scores from only {rows} samples are noisy and biased. Use a thousand or more."
    elif rows < _ROWS_PER_CELL * live:
        yield (
            f"{rows:,} rows are too few for {live:,} codes: some codes will match the factors by chance. "
            "Score more rows, or the codes' leading principal components."
        )
    yield from _row_numbers(given)
    yield from _sparse_factors(given)
    for count, name in _categories(given):
        if count > max(_BINS, rows / _ROWS_PER_CATEGORY):
            yield (
                f"The factor {name!r} has {count:,} categories in only {rows:,} rows. They are put in the order "
                "of the codes, so even noise seems to predict them. Score more rows, or fewer categories."
            )
    yield from _crowded_bins(given)
    yield from _dependent_factors(given)


def about_score(
    name: str,
    scores: Mapping[str, float],
    settings: Mapping[str, Any],
    given: "Representation",
    on_shuffled_rows: Callable[[], float],
) -> Iterator[str]:
    """What holds for the built-in metric `name`, which has given its `scores`."""
    if name in _SELF_TESTED and not settings.get("held_out") and _can_overfit(name, given):
        best, remedy = _SELF_TESTED[name]
        chance = 1 / given.n_factors if name.endswith("_vae_score") else 0
        shuffled = on_shuffled_rows()
        if shuffled - chance > max(0.15 * best, 0.4 * (scores[name] - chance)):
            yield (
                f"{name} is {scores[name]:.2f}, but {shuffled:.2f} with the rows shuffled, where chance is "
                f"{chance:.2f}: it is tested on the rows that it was fitted to. {remedy.format(name=name)}"
            )
    if name in _COUNTING:
        count, factor = max(_categories(given), default=(0, ""))
        if count > settings["bins"]:
            yield (
                f"{name} cuts each code into {settings['bins']} bins, which cannot tell the {count:,} categories "
                f"of {factor!r} apart, so even exact codes lose marks. Set {name}.bins={count}."
            )
    if name in _SPLITTING and (share := _repeated_share(given.sample(_PAIRED_ROWS))) > 0.2:
        yield (
            f"At least {share:.0%} of the rows repeat another, so {name} is tested on rows that it was fitted "
            "to. Score each sample once."
        )
    informativeness = scores.get(f"{name}/informativeness_heldout", 1)
    if informativeness < 0.05 and scores.get(f"{name}/disentanglement", 0) > 0.2:
        yield (
            f"{name}/disentanglement means nothing here, as the codes do not predict the factors "
            f"(held-out R² {informativeness:.2f}). Check that the rows of codes and factors correspond."
        )


def _categories(given: "Representation") -> list[tuple[int, str]]:
    factors = zip(given.factor_names, given.factors.T, strict=True)
    return [(int(factor.max()) + 1, name) for name, factor in factors if name in given.categorical_factors]


def _repeated_share(given: "Representation") -> float:
    """Quantised or exact codes recur without the samples being the same, so they count for nothing."""
    codes = given.codes[:, np.flatnonzero(given.live)[:_MOST_NAMED]]
    distinct = len(np.unique(np.hstack([codes, given.factors]), axis=0))
    tell_apart = sum(len(np.unique(code)) > 0.9 * distinct for code in codes.T) > 1
    return 1 - distinct / len(given) if tell_apart else 0


def _can_overfit(name: str, given: "Representation") -> bool:
    """Whether the codes are many for the rows. Only then is a second run of the metric worth its time."""
    classes = [_BINS, *(count for count, _ in _categories(given))]
    if name == "infoe":
        classes += [len(np.unique(factor)) for factor in given.factors.T]
    live = given.live.sum()
    sizes = [np.bincount(relabel(factor)) for factor in given.factors.T]
    has_rare_class = any(len(size) <= _BINS and size.min() < _ROWS_PER_CATEGORY for size in sizes)
    return has_rare_class or live > _MANY_CODES or len(given) < _ROWS_PER_CELL * live * max(classes)


def _row_numbers(given: "Representation") -> Iterator[str]:
    for column in np.flatnonzero(np.ptp(given.codes, axis=0) == len(given) - 1).tolist():
        if (np.diff(np.sort(given.codes[:, column])) == 1).all():
            yield f"Code {column} (counting from 0) numbers the rows. If it is an index or an id, leave it out."


def _sparse_factors(given: "Representation") -> Iterator[str]:
    for name, factor in zip(given.factor_names, given.factors.T, strict=True):
        if name not in (given.continuous_factors or ()) and 2 * (count := len(np.unique(factor))) > len(
            given
        ):
            yield (
                f"The factor {name!r} counts as discrete, yet has {count:,} values in {len(given):,} rows. "
                "If it labels the rows, leave it out. If it is a quantity, declare it continuous."
            )


def _crowded_bins(given: "Representation") -> Iterator[str]:
    """A few extreme values stretch the range that bins and unit scaling divide up."""
    codes = [code for code in np.flatnonzero(given.live).tolist() if _hides_information(given, code)]
    if codes:
        yield (
            f"Codes {_listed(codes)} have extreme values: {_crowding(given.codes[:, codes[0]])}, which spoils "
            "scores that bin or scale the codes. Leave out those rows, or use bins of equal counts, as in "
            "mig.binning='equal_count' and dcimig.binning='equal_count'."
        )
    for name, factor in zip(given.factor_names, given.factors.T, strict=True):
        if name not in given.categorical_factors and _is_crowded(factor, 0.4):
            yield (
                f"The factor {name!r} has extreme values: {_crowding(factor)}, which spoils scores that bin "
                "it. Leave out those rows, give its ranks, or use bins of equal counts, as in "
                "dcimig.binning='equal_count'."
            )


def _is_crowded(column: Floats, share: float) -> bool:
    """Whether bins of equal width keep under that share of the entropy that bins of equal counts keep."""
    kept = entropy(cut_into_bins(column, _BINS))
    return kept < share * np.log(_BINS) and kept < share * entropy(cut_by_count(column, _BINS))


def _hides_information(given: "Representation", column: int) -> bool:
    """A collapsed latent may have long tails too, but then the crowded bin hides nothing."""
    code = given.codes[:, column]
    if not _is_crowded(code, 0.6 if given.n_factors else 0.3):
        return False
    by_width, by_count = cut_into_bins(code, _BINS), cut_by_count(code, _BINS)
    for factor in given.factor_labels("binned", _BINS, "equal_count") if given.n_factors else ():
        kept, held = _information(factor, by_width), _information(factor, by_count)
        if kept < 0.7 * held and held - kept > 0.15 * entropy(factor):
            return True
    return not given.n_factors


def _crowding(column: Floats) -> str:
    share = np.bincount(cut_into_bins(column, _BINS)).max() / len(column)
    extreme = column[np.abs(column - np.median(column)).argmax()]
    return f"{extreme:.4g} leaves {share:.1%} of the rows in one bin of {_BINS}"


def _dependent_factors(given: "Representation") -> Iterator[str]:
    if given.n_factors < 2 or len(given) < _ROWS_PER_CELL * _BINS:
        return
    sample = given.sample(_PAIRED_ROWS)
    linear = correlations(sample.factors, sample.factors)
    labels = list(map(relabel, sample.factor_labels("binned", _BINS, "equal_count")))
    pairs = []
    for first, second in itertools.combinations(range(given.n_factors), 2):
        strength = abs(linear[first, second])
        # Factors come in blocks where objects constrain each other by design, so there more is tolerated.
        if strength > (0.8 if given.factor_blocks else 0.6):
            pairs.append((strength, first, second, f"are correlated (r = {linear[first, second]:.2f})"))
        # Normal variables with a correlation of 0.7 share 0.34 nats.
        elif not given.factor_blocks and (shared := _information(labels[first], labels[second])) > 0.34:
            pairs.append((0, first, second, f"are correlated, though not linearly ({shared:.2f} nats)"))
    if pairs:
        _, first, second, finding = max(pairs)
        more = f", as are {len(pairs) - 1} more pairs" if len(pairs) > 1 else ""
        yield (
            f"The factors {given.factor_names[first]!r} and {given.factor_names[second]!r} {finding}{more}. "
            "A code that mixes them can score high, and exact codes low. Score rows in which they vary "
            "independently, or compare with exact codes (`--references`)."
        )


def _information(left: Indices, right: Indices) -> float:
    """Mutual information from counts, less the part that comes from having few rows (Miller and Madow)."""
    counted = entropy(left) + entropy(right) - entropy(left * (right.max() + 1) + right)
    return counted - (len(np.unique(left)) - 1) * (len(np.unique(right)) - 1) / (2 * len(left))


def _listed(codes: Iterable[int]) -> str:
    codes = list(codes)
    more = f" and {len(codes) - _MOST_NAMED:,} more" if len(codes) > _MOST_NAMED else ""
    return f"{codes[:_MOST_NAMED]}{more} (counting from 0)"
