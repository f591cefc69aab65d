"""The shortest names that tell rows, and tables, apart."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from dbench.reporting.text import printable, shortened

_LONGEST_REMARK = 60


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


def prefixed(owner: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{owner}.{name}": settings[name] for name in sorted(settings)}


def code_facts(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Which code a model, network family or metric was."""
    source = {f"{prefix}source": section["source_digest"][:8]} if section["source_digest"] else {}
    return {f"{prefix}version": section["version"], **source}
