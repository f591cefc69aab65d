"""Sorting records into tables: rows that may be compared, what they must share for that, and which lead."""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from dbench.config.protocol import conditions
from dbench.config.spec import RunSpec
from dbench.hashing import digest
from dbench.metrics.contract import HELD_OUT_METRIC, USUAL_RULES, is_refitted
from dbench.reporting.significance import LEVEL, corrected_p_values
from dbench.results.record import Record
from dbench.results.row import Row, Summary, code_facts, prefixed
from dbench.results.wording import counted, differing_keys, distinct_labels, file_name_part, number_format

# How scores were computed. Two of these are compatible if they agree wherever both have an entry.
Scoring = dict[tuple[str, str], str]
Mark = Literal["best", "tied"]

# The supervised scores that Cha and Thiyagalingam add up to choose among 20 seeds, and compare in their Table 1.
PAPER_SCORES = ("z_diff", "z_min_var", "dci_rf/disentanglement", "jemmig", "dcimig")
_ARROWS = {True: " ↑", False: " ↓", None: ""}
# What a page shows first beside the main score: other views of the codes, and the reconstruction.
_COMPANIONS = ("readout", "recovery", "dci_rf/disentanglement", "mse", "oos/rmse")
_FEWEST_SHOWN = 3
_p_values = lru_cache(maxsize=4096)(corrected_p_values)  # each format asks again
REFERENCE_LABELS = {"exact": "exact codes", "random": "random codes"}


@dataclass(frozen=True)
class ScoreColumn:
    score: str
    metric: str
    higher_is_better: bool | None
    headline: bool

    @property
    def heading(self) -> str:
        return self.headed(self.score)

    def headed(self, name: str) -> str:
        return name + (" (refitted)" if is_refitted(self.score) else "") + _ARROWS[self.higher_is_better]


@dataclass
class ScoreTable:
    rows: list[Row]
    scoring: Scoring
    title: str = ""
    name: str = ""  # safe as a file name
    # What sets it apart from other tables that claim the same dataset and protocol.
    differences: list[str] = field(default_factory=list)
    examples: Path | None = None  # a strip of the dataset's images
    # Rows that saw every label under the same conditions, each with its own table.
    ceilings: list[tuple["ScoreTable", Row]] = field(default_factory=list)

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
    def labels(self) -> int | None:
        """How many labelled images its models saw, if they say."""
        return self.sample["model"].get("labels")

    def is_ceiling(self, row: Row) -> bool:
        """Whether that row of it shows what the protocol's networks and budget can do with every label."""
        return self.supervision == "all_labels" and not row.spec.trained_elsewhere

    @property
    def seen(self) -> str:
        """The supervision in words, or nothing if there was none."""
        if self.supervision == "all_labels":
            return "all labels"
        if self.labels:
            return counted(self.labels, "label")
        return "" if self.supervision == "unsupervised" else self.supervision

    @cached_property
    def conditions_key(self) -> str:
        return _key(self.sample)

    def stands_beside(self, other: "ScoreTable") -> bool:
        """Whether only what their models saw keeps the two apart."""
        return (
            self.conditions_key == other.conditions_key
            and self.seen != other.seen
            and compatible(self.scoring, other.scoring)
        )

    @property
    def custom(self) -> bool:
        return is_custom(self.sample)

    @property
    def split(self) -> str | None:
        """The named split that its rows were trained on."""
        return self.sample["dataset"]["settings"].get("split")

    @property
    def smoke(self) -> bool:
        return self.protocol == "smoke"

    @property
    def remarks(self) -> list[str]:
        return [self.seen, *self.changes] if self.seen else self.changes

    @property
    def changes(self) -> list[str]:
        """How it departs from the dataset and protocol as they come."""

        def spelt(section: str) -> list[str]:
            return [
                f"{value} split" if key == "dataset.split" else f"{key}={value}"
                for key, value in sorted(self.sample[section]["overrides"].items())
            ]

        custom = ["custom", *spelt("protocol")] if self.custom else []
        return [*custom, *spelt("dataset")]

    @cached_property
    def metrics(self) -> dict[str, Mapping[str, Any]]:
        return {
            name: one
            for row in self.rows
            for record in row.ok
            for name, one in scored_metrics(record).items()
        }

    @cached_property
    def columns(self) -> list[ScoreColumn]:
        """The scores that some row has, in the order of the records, out-of-support scores last."""
        found: dict[str, ScoreColumn] = {}
        for record in (record for row in self.rows for record in row.ok):
            for name, metric in record["metrics"].items():
                for score, about in metric["scores"].items():
                    if score in record["scores"] and score not in found:
                        found[score] = ScoreColumn(score, name, about["higher_is_better"], about["headline"])
        return sorted(found.values(), key=lambda column: column.score.startswith("oos/"))

    @cached_property
    def main_column(self) -> ScoreColumn | None:
        """What the rows are sorted by: the held-out readout; else, of the scores that most rows have, a usual one."""
        usual = {score: place for place, score in enumerate(USUAL_RULES)}
        return min(
            (one for one in self.columns if one.higher_is_better is not None),
            key=lambda one: (
                one.score != f"oos/{HELD_OUT_METRIC}",
                -sum(one.score in row.summaries for row in self.rows),
                usual.get(one.score, len(usual)),
                not one.headline,
            ),
            default=None,
        )

    @property
    def headline_columns(self) -> list[ScoreColumn]:
        """The main one first."""
        headlines = [column for column in self.columns if column.headline] or self.columns
        return list(dict.fromkeys([self.main_column, *headlines] if self.main_column else headlines))

    @property
    def first_columns(self) -> list[ScoreColumn]:
        """The few that fit a screen. The usual main score is among them, even where another leads."""
        headlines = self.headline_columns
        usual = [one for score in USUAL_RULES for one in headlines if one.score == score]
        companions = [one for one in headlines if one.score in _COMPANIONS]
        chosen = list(dict.fromkeys([*headlines[:1], *usual[:1], *companions]))
        return (chosen + [one for one in headlines if one not in chosen])[: max(len(chosen), _FEWEST_SHOWN)]

    @cached_property
    def typical_seconds(self) -> float:
        return statistics.median(row.training_seconds or 0 for row in self.rows)

    def arrange(self) -> None:
        """Label the rows, and put the best first. Those without the main score come last."""
        self.rows = labelled(self.rows)
        if main := self.main_column:
            sign = -1 if main.higher_is_better else 1
            self.rows.sort(
                key=lambda row: (0, sign * one.mean) if (one := row.summaries.get(main.score)) else (1, 0)
            )

    def marks(self, column: ScoreColumn) -> list[Mark | None]:
        """One for each row."""
        return marks([row.summaries.get(column.score) for row in self.rows], column.higher_is_better)

    def number_format(self, column: ScoreColumn) -> str:
        """One for the whole column, which suits its best mean."""
        sizes = [abs(one.mean) for row in self.rows if (one := row.summaries.get(column.score)) and one.mean]
        return number_format((min if column.higher_is_better is False else max)(sizes, default=1))

    @property
    def criteria(self) -> dict[str, bool | None]:
        """What picks the best seed: the paper's scores, else the headline scores to raise, else those to lower."""
        in_support = [column for column in self.headline_columns if not column.score.startswith("oos/")]
        columns = (
            [column for column in self.columns if column.score in PAPER_SCORES]
            or [column for column in in_support if column.higher_is_better]
            or [column for column in in_support if column.higher_is_better is False]
        )
        return {column.score: column.higher_is_better for column in columns}

    @property
    def facts(self) -> dict[str, Any]:
        """Everything that the rows share."""
        facts = _shared_settings(self.sample)
        for name, metric in sorted(self.metrics.items()):
            facts |= code_facts(metric, f"{name}.") | prefixed(name, metric["settings"])
        return facts


def _shared_settings(record: Record) -> dict[str, Any]:
    """Those that a dataset and a protocol fix, by gin name."""
    dataset, networks = record["dataset"], record["networks"]
    in_order = networks | {"settings": dict(sorted(networks["settings"].items()))}
    return {
        "fingerprint": dataset["fingerprint"][:12],
        **prefixed("dataset", dataset["settings"]),
        **conditions(record | {"networks": in_order}),
    }


def scored_metrics(record: Record) -> dict[str, Any]:
    """Without those that were skipped or that failed."""
    return {
        name: one for name, one in record["metrics"].items() if one["scores"].keys() & record["scores"].keys()
    }


def scoring_of(record: Record) -> Scoring:
    scoring = {}
    for name, metric in scored_metrics(record).items():
        heading = [metric["version"], metric["source_digest"], metric["settings"]]
        scoring["metric", name] = json.dumps(heading, sort_keys=True)
        for score, about in metric["scores"].items():
            scoring["score", score] = f"{name} {about['higher_is_better']}"
    return scoring


def compatible(a: Scoring, b: Scoring) -> bool:
    return all(b.get(key, value) == value for key, value in a.items())


def is_custom(record: Record) -> bool:
    return bool(
        record["protocol"]["custom"] or record["protocol"]["overrides"] or record["evaluation"]["overrides"]
    )


def build_tables(records: Iterable[Record]) -> list[ScoreTable]:
    """`records` have distinct ids, in any order."""
    groups: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in sorted(records, key=lambda record: record["seed"]):
        groups[table_key(record)][RunSpec.from_record(record).configuration_id].append(record)
    tables = []
    for key in sorted(groups):
        parts = [
            (scoring, [Row(seeds)])
            for configuration in sorted(groups[key])
            for scoring, seeds in _alike_in_scoring(groups[key][configuration])
        ]
        parts.sort(key=lambda part: -len(part[1][0].ok))
        tables += [ScoreTable(labelled(rows), scoring) for scoring, rows in _merged(parts)]
    for table in tables:
        table.arrange()
    tables.sort(key=lambda one: (one.dataset, one.protocol, one.remarks, -sum(len(r.ok) for r in one.rows)))
    _name_tables(tables)
    return tables


def table_key(record: Record) -> str:
    """What the records of a table share, apart from how they were scored."""
    model = record["model"]
    return _key(record, model["supervision"], *([model["labels"]] if "labels" in model else []))


def _key(record: Record, *seen: object) -> str:
    dataset, protocol = record["dataset"], record["protocol"]
    names = [dataset["name"], dataset["fingerprint"], protocol["name"], *seen]
    changes = [is_custom(record), protocol["overrides"], record["evaluation"]["overrides"]]
    return digest([names, changes, _shared_settings(record)])


def add_ceilings(tables: Sequence[ScoreTable]) -> None:
    tops = [(table, row) for table in tables for row in table.rows if table.is_ceiling(row)]
    for table in tables:
        table.ceilings = [(top, row) for top, row in tops if top.stands_beside(table)]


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


def labelled(rows: list[Row]) -> list[Row]:
    # A search's winner beside the model's defaults: one word parts them, and the defaults keep their label.
    untuned = [(row.model["name"], row.remarks) for row in rows if not row.search]
    labels = distinct_labels(
        [row.model["name"] for row in rows],
        [
            ["tuned", *row.remarks]
            if row.search and (row.model["name"], row.remarks) in untuned
            else row.remarks
            for row in rows
        ],
        [row.facts for row in rows],
        [row.configuration_id for row in rows],
    )
    for row, label in zip(rows, labels, strict=True):
        row.label = label
    return sorted(rows, key=lambda row: (row.model["name"], row.label))


def _name_tables(tables: Sequence[ScoreTable]) -> None:
    names = [f"{table.dataset}, {table.protocol}" for table in tables]
    remarks = [table.remarks for table in tables]
    ids = [digest([table_key(table.sample), sorted(table.scoring.items())]) for table in tables]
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
        # Tables come largest first, so a stray row does not break the links to an established table.
        is_established = table.differences and stem not in (one.name for one in tables)
        table.name = stem if uses[stem] == 1 or is_established else f"{stem}-{identity[:12]}"


def _differences(table: ScoreTable, group: Sequence[ScoreTable]) -> list[str]:
    """A metric that only one of two tables holds is no difference between them."""
    own, keys = table.facts, set()
    for other in group:
        unshared = tuple(f"{name}." for name in table.metrics.keys() ^ other.metrics.keys())
        keys |= {key for key in differing_keys([own, other.facts]) if not key.startswith(unshared)}
    return sorted(keys) or ["the definition of a score"]


def _stem(table: ScoreTable) -> str:
    parts = [table.dataset, table.protocol]
    if table.seen:
        parts.append(table.seen.replace(",", ""))
    if table.split:
        parts.append(table.split)
    if table.custom or table.sample["dataset"]["overrides"].keys() - {"dataset.split"}:
        parts.append("custom")
    return "-".join(map(file_name_part, parts))


def marks(summaries: Sequence[Summary | None], higher_is_better: bool | None) -> list[Mark | None]:
    """The best mean, and as tied the rows that the test cannot tell from it.

    A single seed cannot be tested, so it takes no part, and one contender alone leads nothing.
    """
    means = {index: one.mean for index, one in enumerate(summaries) if one and one.se is not None}
    if higher_is_better is None or len(means) < 2:
        return [None] * len(summaries)
    top = (max if higher_is_better else min)(means.values())
    leaders = [index for index, mean in means.items() if mean == top]
    least = _p_values(tuple(summaries))[leaders].min(axis=0)
    return ["best" if index in leaders else "tied" if p >= LEVEL else None for index, p in enumerate(least)]


def reference_scores(table: ScoreTable) -> dict[str, dict[str, float]]:
    """kind -> score -> value, from the rows that stored it with the table's metric version and settings.

    Rows should agree. If they do not, the median keeps one odd file from setting the value.
    """
    found: dict[str, dict[str, list[float]]] = {kind: defaultdict(list) for kind in REFERENCE_LABELS}
    for row in table.rows:
        stored = row.stored.get("references") or {}
        for column in table.columns:
            theirs, ours = stored.get("metrics", {}).get(column.metric), table.metrics[column.metric]
            # Older files do not say which source a plugin's metric had.
            if theirs and all(
                theirs.get(key, ours[key]) == ours[key] for key in ("version", "settings", "source_digest")
            ):
                for kind in found:
                    if column.score in stored.get(kind, {}):
                        found[kind][column.score].append(stored[kind][column.score])
    return {
        kind: {score: statistics.median_low(values) for score, values in scores.items()}
        for kind, scores in found.items()
        if scores
    }
