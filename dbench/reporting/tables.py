"""Sorting records into tables whose rows may be compared."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dbench.config.spec import BUDGET, RunSpec
from dbench.hashing import digest
from dbench.reporting.labels import code_facts, differing_keys, distinct_labels, prefixed
from dbench.reporting.rows import Extras, Row
from dbench.reporting.statistics import leaders
from dbench.reporting.text import file_name_part
from dbench.results.record import Record

# How scores were computed. Two of these are compatible if they agree wherever both have an entry.
Scoring = dict[tuple[str, str], str]

_ARROWS = {True: " ↑", False: " ↓", None: ""}


@dataclass(frozen=True)
class Column:
    score: str
    metric: str
    higher_is_better: bool | None
    headline: bool

    @property
    def heading(self) -> str:
        return self.score + _ARROWS[self.higher_is_better]


@dataclass
class Table:
    rows: list[Row]
    scoring: Scoring
    title: str = ""
    name: str = ""  # safe as a file name
    # What sets it apart from other tables that claim the same dataset and protocol.
    differences: list[str] = field(default_factory=list)

    @property
    def sample(self) -> Record:
        """A record to read the shared settings from."""
        return self.rows[0].records[0]

    @property
    def dataset(self) -> str:
        return self.sample["dataset"]["name"]

    @property
    def protocol(self) -> str:
        return self.sample["protocol"]["name"]

    @property
    def supervision(self) -> str:
        return self.sample["model"]["supervision"]

    @property
    def custom(self) -> bool:
        return _is_custom(self.sample)

    @property
    def smoke(self) -> bool:
        return self.protocol == "smoke"

    @cached_property
    def metrics(self) -> dict[str, Mapping[str, Any]]:
        return {
            name: one for row in self.rows for record in row.ok for name, one in record["metrics"].items()
        }

    @cached_property
    def columns(self) -> list[Column]:
        """The scores that some row has, in the order of the records, out-of-support scores last."""
        present = {score for row in self.rows for score in row.values}
        found: dict[str, Column] = {}
        for record in (record for row in self.rows for record in row.ok):
            for name, metric in record["metrics"].items():
                for score, about in metric["scores"].items():
                    if score in present and score not in found:
                        found[score] = Column(score, name, about["higher_is_better"], about["headline"])
        return sorted(found.values(), key=lambda column: column.score.startswith("oos/"))

    @property
    def headline_columns(self) -> list[Column]:
        return [column for column in self.columns if column.headline] or self.columns

    @cached_property
    def leaders(self) -> dict[str, set[int]]:
        """score -> positions of the rows to set in bold."""
        return {
            one.score: leaders([row.summaries.get(one.score) for row in self.rows], one.higher_is_better)
            for one in self.columns
        }

    @property
    def facts(self) -> dict[str, Any]:
        """Everything that the rows share."""
        facts = conditions(self.sample)
        for name, metric in sorted(self.metrics.items()):
            facts |= code_facts(metric, f"{name}.") | prefixed(name, metric["settings"])
        return facts


def build_tables(records: Iterable[Record], extras: Mapping[str, Extras] | None = None) -> list[Table]:
    """`records` have distinct ids, in any order. `extras` is by configuration id."""
    groups: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in sorted(records, key=lambda record: record["seed"]):
        groups[_table_key(record)][RunSpec.from_record(record).configuration_id].append(record)
    tables = []
    for key in sorted(groups):
        parts = [
            (scoring, [Row(configuration, seeds, (extras or {}).get(configuration, Extras()))])
            for configuration in sorted(groups[key])
            for scoring, seeds in _alike_in_scoring(groups[key][configuration])
        ]
        parts.sort(key=lambda part: -len(part[1][0].ok))
        tables += [Table(_labelled_rows(rows), scoring) for scoring, rows in _merged(parts)]
    tables.sort(key=lambda one: (one.dataset, one.protocol, _remarks(one), -sum(len(r.ok) for r in one.rows)))
    _name_tables(tables)
    return tables


def conditions(record: Record) -> dict[str, Any]:
    """The stored settings that a dataset and a protocol fix, by gin name."""
    dataset, networks = record["dataset"], record["networks"]
    return {
        "fingerprint": dataset["fingerprint"][:12],
        **prefixed("dataset", dataset["settings"]),
        "networks.family": networks["name"],
        "networks.latent_size": networks["latent_size"],
        **prefixed(networks["name"], networks["settings"]),
        **{f"training.{name}": record["training"].get(name) for name in BUDGET},
        "evaluation.rows": record["evaluation"]["rows"],
    }


def scoring_of(record: Record) -> Scoring:
    scoring = {}
    for name, metric in record["metrics"].items():
        if not metric["scores"].keys().isdisjoint(record["scores"]):
            heading = [metric["version"], metric["source_digest"], metric["settings"]]
            scoring["metric", name] = json.dumps(heading, sort_keys=True)
            for score, about in metric["scores"].items():
                scoring["score", score] = f"{name} {about['higher_is_better']}"
    return scoring


def compatible(a: Scoring, b: Scoring) -> bool:
    return all(b.get(key, value) == value for key, value in a.items())


def _is_custom(record: Record) -> bool:
    return bool(
        record["protocol"]["custom"] or record["protocol"]["overrides"] or record["evaluation"]["overrides"]
    )


def _table_key(record: Record) -> str:
    dataset, protocol = record["dataset"], record["protocol"]
    names = [dataset["name"], dataset["fingerprint"], protocol["name"], record["model"]["supervision"]]
    changes = [_is_custom(record), protocol["overrides"], record["evaluation"]["overrides"]]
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


def _remarks(table: Table) -> list[str]:
    def spelt(section: str) -> list[str]:
        return [f"{key}={value}" for key, value in sorted(table.sample[section]["overrides"].items())]

    supervision = [] if table.supervision == "unsupervised" else [table.supervision]
    custom = ["custom", *spelt("protocol")] if table.custom else []
    return [*supervision, *custom, *spelt("dataset")]


def _name_tables(tables: Sequence[Table]) -> None:
    names = [f"{table.dataset}, {table.protocol}" for table in tables]
    remarks = [_remarks(table) for table in tables]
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
