"""Sorting records into rows and tables, and naming those."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from dbench.config.spec import RunSpec
from dbench.hashing import digest
from dbench.reporting.labels import differing_keys, distinct_labels
from dbench.reporting.rows import Row
from dbench.reporting.tables import Scoring, Table, compatible, conditions, is_custom, scoring_of
from dbench.reporting.text import file_name_part
from dbench.results.record import Record


def build_tables(records: Iterable[Record]) -> list[Table]:
    """`records` have distinct ids, in any order."""
    groups: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in sorted(records, key=lambda record: record["seed"]):
        groups[_table_key(record)][RunSpec.from_record(record).configuration_id].append(record)
    tables = []
    for key in sorted(groups):
        parts = [
            (scoring, [Row(configuration, seeds)])
            for configuration in sorted(groups[key])
            for scoring, seeds in _alike_in_scoring(groups[key][configuration])
        ]
        parts.sort(key=lambda part: -len(part[1][0].ok))
        tables += [Table(_labelled_rows(rows), scoring) for scoring, rows in _merged(parts)]
    tables.sort(key=lambda one: (one.dataset, one.protocol, one.remarks, -sum(len(r.ok) for r in one.rows)))
    _name_tables(tables)
    return tables


def _table_key(record: Record) -> str:
    dataset, protocol = record["dataset"], record["protocol"]
    names = [dataset["name"], dataset["fingerprint"], protocol["name"], record["model"]["supervision"]]
    changes = [is_custom(record), protocol["overrides"], record["evaluation"]["overrides"]]
    return digest([names, changes, conditions(record)])


def _merged(parts: Iterable[tuple[Scoring, list[Any]]]) -> list[tuple[Scoring, list[Any]]]:
    """Each part joins the first earlier one that it is compatible with."""
    merged: list[tuple[Scoring, list[Any]]] = []
    for scoring, members in parts:
        for shared, joined in merged:
            if compatible(scoring, shared):
                shared.update(scoring)
                joined.extend(members)
                break
        else:
            merged.append((dict(scoring), list(members)))
    return merged


def _alike_in_scoring(seeds: Sequence[Record]) -> list[tuple[Scoring, list[Record]]]:
    """One part, unless the seeds were scored in different ways. Failures count in every part."""
    failed = [record for record in seeds if record["status"] != "ok"]
    parts = _merged((scoring_of(record), [record]) for record in seeds if record["status"] == "ok")
    return [
        (scoring, sorted(ok + failed, key=lambda one: one["seed"])) for scoring, ok in parts or [({}, [])]
    ]


def _labelled_rows(rows: list[Row]) -> list[Row]:
    labels = distinct_labels(
        [row.model["name"] for row in rows],
        [row.remarks for row in rows],
        [row.facts for row in rows],
        [row.configuration_id for row in rows],
    )
    for row, label in zip(rows, labels, strict=True):
        row.label = label
    return sorted(rows, key=lambda row: (row.model["name"], row.label))


def _name_tables(tables: Sequence[Table]) -> None:
    names = [f"{table.dataset}, {table.protocol}" for table in tables]
    remarks = [table.remarks for table in tables]
    ids = [digest([_table_key(table.sample), sorted(table.scoring.items())]) for table in tables]
    alike = defaultdict(list)
    for table, name, remark in zip(tables, names, remarks, strict=True):
        alike[name, *remark].append(table)
    for group in (group for group in alike.values() if len(group) > 1):
        for table in group:
            table.differences = _differences(table, group)
    facts = [{key: value for key, value in one.facts.items() if key in one.differences} for one in tables]
    stems = [_stem(table) for table in tables]
    uses = Counter(stems)
    titles = distinct_labels(names, remarks, facts, ids)
    for table, title, stem, identity in zip(tables, titles, stems, ids, strict=True):
        table.title = title
        table.name = stem if uses[stem] == 1 else f"{stem}-{identity[:12]}"


def _differences(table: Table, group: Sequence[Table]) -> list[str]:
    """A metric that only one of two tables holds is no difference between them."""
    own, keys = table.facts, set()
    for other in group:
        unshared = tuple(f"{name}." for name in table.metrics.keys() ^ other.metrics.keys())
        keys |= {key for key in differing_keys([own, other.facts]) if not key.startswith(unshared)}
    return sorted(keys) or ["the definition of a score"]


def _stem(table: Table) -> str:
    parts = [table.dataset, table.protocol]
    if table.supervision != "unsupervised":
        parts.append(table.supervision)
    if table.custom or table.sample["dataset"]["overrides"]:
        parts.append("custom")
    return "-".join(map(file_name_part, parts))
