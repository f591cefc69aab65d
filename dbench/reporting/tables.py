"""A table: rows that may be compared, and what they must share for that."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dbench.config.spec import BUDGET
from dbench.reporting.labels import code_facts, prefixed
from dbench.reporting.rows import Row
from dbench.reporting.statistics import leaders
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
        return is_custom(self.sample)

    @property
    def smoke(self) -> bool:
        return self.protocol == "smoke"

    @property
    def remarks(self) -> list[str]:
        """How it departs from the dataset and protocol as they come."""

        def spelt(section: str) -> list[str]:
            return [f"{key}={value}" for key, value in sorted(self.sample[section]["overrides"].items())]

        supervision = [] if self.supervision == "unsupervised" else [self.supervision]
        custom = ["custom", *spelt("protocol")] if self.custom else []
        return [*supervision, *custom, *spelt("dataset")]

    @cached_property
    def metrics(self) -> dict[str, Mapping[str, Any]]:
        return {
            name: one
            for row in self.rows
            for record in row.ok
            for name, one in scored_metrics(record).items()
        }

    @cached_property
    def columns(self) -> list[Column]:
        """The scores that some row has, in the order of the records, out-of-support scores last."""
        found: dict[str, Column] = {}
        for record in (record for row in self.rows for record in row.ok):
            for name, metric in record["metrics"].items():
                for score, about in metric["scores"].items():
                    if score in record["scores"] and score not in found:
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
