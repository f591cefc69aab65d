"""Numbers, times, other people's words and the names of runs and rows, as plain text for messages and tables."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dbench.config.spec import RunSpec
from dbench.hashing import plain
from dbench.results.row import Row, Summary

ABSENT = "–"
_LONGEST_NAME = 40
_LONGEST_REMARK = 60


def printable(text: str) -> str:
    """One line, with no character that steers a terminal, reorders text or cannot be encoded."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() else " " if c.isspace() else "\N{REPLACEMENT CHARACTER}" for c in text
    )


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def file_name_part(text: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", text.lower())[:_LONGEST_NAME].strip("-") or "unnamed"


def number_format(value: float) -> str:
    """Three decimals, or one from 10 up, and more if `value` needs them for two significant digits."""
    size = abs(value) or 1
    if not 1e-6 <= size < 1e6:
        return ".1e"
    return f".{max(3 if size < 10 else 1, 1 - math.floor(math.log10(size)))}f"


def format_number(value: float, form: str | None = None, sign: str = "") -> str:
    """A column's `form` gives way to a value that would fill the line."""
    return format(value, f"{sign}z{form if form and abs(value) < 1e6 else number_format(value)}")


def format_mean(mean: float, se: float | None, form: str | None = None, sign: str = "") -> str:
    form = form or number_format(mean or se or 0)
    return format_number(mean, form, sign) + ("" if se is None else f" ± {format_number(se, form)}")


def format_summary(summary: Summary, seeds: int, form: str | None = None) -> str:
    """`mean ± SE`, with its own n if only some of the row's `seeds` have the score."""
    return format_mean(summary.mean, summary.se, form) + ("" if summary.n == seeds else f" (n={summary.n})")


def format_duration(seconds: float, typical: float | None = None) -> str:
    """In the unit that suits a column's `typical` time."""
    if (typical := typical or seconds) < 100:
        return f"{seconds:.{1 if typical < 10 else 0}f} s"
    return f"{seconds / 60:.1f} min" if typical < 6000 else f"{seconds / 3600:.3g} h"


def format_parameters(row: Row) -> str:
    if row.parameters is None:
        return ""
    return f"{row.parameters:,}" + (", with networks of its own" if row.own_networks else "")


def format_search(search: Mapping[str, Any]) -> str:
    labels = "uses the labels" if search["uses_labels"] else "uses no labels"
    return f"{counted(len(search['trials']), 'trial')}, by {search['rule']} on the {search['split']} rows ({labels})"


def format_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in settings.items())


def format_seeds(seeds: Iterable[int]) -> str:
    ordered = sorted(seeds)
    if len(ordered) > 2 and ordered[-1] - ordered[0] == len(ordered) - 1:
        return f"{ordered[0]} to {ordered[-1]}"
    return ", ".join(map(str, ordered))


def labelled(name: str, remarks: Sequence[str]) -> str:
    name = shortened(name, _LONGEST_REMARK)
    inside = ", ".join(shortened(remark, _LONGEST_REMARK) for remark in remarks)
    return printable(f"{name} ({inside})" if remarks else name)


def distinct_labels(
    names: Sequence[str],
    remarks: Sequence[Sequence[str]],
    facts: Sequence[Mapping[str, Any]],
    ids: Sequence[str],
) -> list[str]:
    """`name (remarks)`. Where those coincide, the facts that differ are added, and as a last resort the id."""
    extended = [list(one) for one in remarks]
    for details in (facts, [{"id": one[:8]} for one in ids]):
        alike = defaultdict(list)
        for index, name in enumerate(names):
            alike[labelled(name, extended[index])].append(index)
        for group in alike.values():
            for key in differing_keys([details[index] for index in group]):
                for index in group:
                    if key in details[index]:
                        extended[index].append(f"{key}={details[index][key]}")
    return [labelled(name, one) for name, one in zip(names, extended, strict=True)]


def differing_keys(facts: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = sorted({key for one in facts for key in one})
    return [key for key in keys if len({repr(one.get(key, ...)) for one in facts}) > 1]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def row_title(spec: RunSpec) -> str:
    """The model and the dataset, each with what the user changed."""

    def changed(name: str, overrides: dict[str, object]) -> str:
        changes = ", ".join(f"{key}={value!r}" for key, value in overrides.items())
        return f"{name} ({changes})" if changes else name

    parts = (changed(section["name"], plain(section["overrides"])) for section in (spec.model, spec.dataset))
    return " on ".join(parts)


def full_title(spec: RunSpec) -> str:
    changes = ", ".join(f"{key}={value!r}" for key, value in plain(spec.protocol["overrides"]).items())
    origin = "trained elsewhere, in the table of " if spec.trained_elsewhere else ""
    return f"{row_title(spec)}, {origin}protocol {spec.protocol['name']}" + (
        f" (custom: {changes})" if changes else ""
    )


def run_title(spec: RunSpec) -> str:
    return f"{row_title(spec)}, seed {spec.seed}"


def seed_ranges(seeds: Iterable[int]) -> str:
    """Ranges and lists, as in 0-4,7."""
    spans: list[list[int]] = []
    for seed in sorted(seeds):
        if spans and seed == spans[-1][1] + 1:
            spans[-1][1] = seed
        else:
            spans.append([seed, seed])
    return ",".join(f"{first}-{last}" if last > first else str(first) for first, last in spans)


def named_values(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in values.items())


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} seconds"
