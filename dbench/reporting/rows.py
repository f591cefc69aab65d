"""One leaderboard row: the seeds of one configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from dbench.reporting.labels import code_facts, prefixed
from dbench.reporting.statistics import Summary, summarise
from dbench.results.record import Record


@dataclass(frozen=True)
class Extras:
    """What a row's folder holds beside its seeds."""

    stored: Mapping[str, Any] = field(default_factory=dict)  # row.json
    traversal: Path | None = None


@dataclass
class Row:
    configuration_id: str
    records: list[Record]  # by seed, failures included
    extras: Extras = field(default_factory=Extras)
    label: str = ""

    @property
    def model(self) -> Mapping[str, Any]:
        return self.records[0]["model"]

    @cached_property
    def ok(self) -> list[Record]:
        return [record for record in self.records if record["status"] == "ok"]

    @property
    def failed(self) -> list[Record]:
        return [record for record in self.records if record["status"] != "ok"]

    @property
    def seeds(self) -> list[int]:
        return [record["seed"] for record in self.records]

    @property
    def count(self) -> str:
        return f"{len(self.ok)} of {len(self.records)}" if self.failed else str(len(self.ok))

    @cached_property
    def values(self) -> dict[str, list[float]]:
        """score -> its values in the seeds that have it."""
        values: dict[str, list[float]] = {}
        for record in self.ok:
            for name, value in record["scores"].items():
                values.setdefault(name, []).append(float(value))
        return values

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        return {name: summarise(values) for name, values in self.values.items()}

    @cached_property
    def overrides(self) -> dict[str, Any]:
        """Pooled over the seeds, which differ here only if a default changed between them."""
        pooled = {
            key: value for record in self.records for key, value in record["model"]["overrides"].items()
        }
        return dict(sorted(pooled.items()))

    @property
    def remarks(self) -> list[str]:
        return [f"{key.rpartition('.')[2]}={value}" for key, value in self.overrides.items()]

    @property
    def facts(self) -> dict[str, Any]:
        """All that can differ between the rows of one model in one table."""
        record = self.records[0]
        return {
            **self.model["settings"],
            **prefixed("training", record["training"]),
            **code_facts(self.model),
            **code_facts(record["networks"], "networks."),
        }

    @property
    def training_seconds(self) -> float | None:
        seconds = [
            one["timings"]["training_seconds"] for one in self.ok if "training_seconds" in one["timings"]
        ]
        return summarise(seconds).mean if seconds else None

    @property
    def hardware(self) -> list[str]:
        return sorted({str(one["environment"].get("hardware", "unknown hardware")) for one in self.ok})

    @property
    def card(self) -> Mapping[str, Any]:
        return self.extras.stored.get("card") or {}

    @property
    def udr(self) -> Mapping[str, float]:
        """run id -> UDR, for exactly the ok runs, or empty."""
        return self.extras.stored.get("udr") or {}
