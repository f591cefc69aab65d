"""A row: the runs of one configuration, the rules that choose a seed and a search, and the row.json beside them."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from dbench.config.spec import RunSpec
from dbench.errors import InputError, suggest
from dbench.files import remove_partial_files, write_text
from dbench.hashing import digest
from dbench.metrics.contract import USUAL_RULES
from dbench.results.record import Record, check_schema, is_newer, read_json, read_record
from dbench.results.store import RunFolder

ROW_NAME = "row.json"
TRAVERSAL_NAME = "traversal.png"
RANKS = ("best", "median", "worst")
UDR = "udr"
BLANK_CARD: dict[str, Any] = {"description": "", "authors": "", "source": "", "settings_tried": None}
OWN_NETWORKS = "own networks"
NO_STEPS = "no steps"
ELSEWHERE = "trained elsewhere"
SCHEMA_VERSION = 1
_SCHEMA = "row.schema.json"


@dataclass(frozen=True)
class Summary:
    n: int
    mean: float
    se: float | None  # None for one value


def summarise(values: Sequence[float]) -> Summary:
    """Mean, and SE = s / sqrt(n) with n - 1 in s. The sums are exact, so order and machine do not matter."""
    n = len(values)
    return Summary(
        n, float(statistics.mean(values)), statistics.stdev(values) / math.sqrt(n) if n > 1 else None
    )


@dataclass
class Row:
    records: list[Record]  # by seed, failures included
    run_folders: dict[str, RunFolder] = field(default_factory=dict)  # by run id, if they came from disk
    stored: Mapping[str, Any] = field(default_factory=dict)  # what a table may show of row.json
    traversal: Path | None = None
    label: str = ""  # tells it from the other rows of its table

    @cached_property
    def spec(self) -> RunSpec:
        return RunSpec.from_record(self.records[0])

    @cached_property
    def configuration_id(self) -> str:
        return self.spec.configuration_id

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

    def folder_of(self, record: Record) -> RunFolder:
        return self.run_folders[record["id"]]

    @property
    def folders(self) -> list[Path]:
        """Those that hold its seed folders. There are several when the seeds were split among machines."""
        return list(dict.fromkeys(self.folder_of(one).path.resolve().parent for one in self.records))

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

    def totals(self, directions: Mapping[str, bool | None]) -> dict[str, float]:
        """run id -> the sum of these scores, minus those to lower, for the seeds that have them all."""
        return {
            one["id"]: math.fsum(one["scores"][name] * (1 if up else -1) for name, up in directions.items())
            for one in self.ok
            if directions and directions.keys() <= one["scores"].keys()
        }

    @cached_property
    def directions(self) -> dict[str, bool]:
        """score -> whether higher is better, for those that can rank its seeds."""
        return {
            name: about["higher_is_better"]
            for record in self.ok
            for metric in record["metrics"].values()
            for name, about in metric["scores"].items()
            if name in record["scores"] and about["higher_is_better"] is not None
        }

    @property
    def usual_rule(self) -> str | None:
        """The rule that it was tuned by, else a usual score, else UDR, else any score."""
        rules = (self.search.get("rule"), *USUAL_RULES, UDR, *self.directions)
        return next((one for one in rules if one in self.directions or (one == UDR and self.udr)), None)

    def merits(self, rule: str) -> Mapping[str, float]:
        """run id -> its merit under a named rule: a score, or UDR."""
        subject = f"{self.model['name']} on {self.spec.dataset['name']}"
        if rule == UDR:
            if not self.udr and len(self.ok) > 1:
                raise InputError(
                    f"{subject} has no UDR for these seeds. Add it with `dbench evaluate RESULTS --udr`."
                )
            return self.udr
        if self.ok and rule not in self.directions:
            raise InputError(
                f"{subject} has no score {rule!r} to rank seeds by. {suggest(rule, [*self.directions, UDR])} "
                "`dbench evaluate` adds scores."
            )
        return self.totals({rule: self.directions.get(rule)})

    def choose_seed(self, merits: Mapping[str, float], rank: str = "best") -> Record | None:
        """The one rule, whether by `merits` or by `totals`.

        Higher is better, the median of an even number is the worse of the middle two, and ties go to the lower seed.
        """
        if not merits:
            return None
        place = dict(zip(RANKS, (0, len(merits) // 2, -1), strict=True))[rank]
        merit = sorted(merits.values(), reverse=True)[place]
        return next(record for record in self.ok if merits.get(record["id"]) == merit)

    @cached_property
    def overrides(self) -> dict[str, Any]:
        """Pooled over the seeds, which differ here only if a default changed between them."""
        pooled = {
            key: value for record in self.records for key, value in record["model"]["overrides"].items()
        }
        return dict(sorted(pooled.items()))

    @property
    def remarks(self) -> list[str]:
        """What a search chose is left out: the tuned row is the model's own."""
        by_hand = {
            key: value for key, value in self.overrides.items() if key not in self.search.get("space", ())
        }
        if "weights_digest" in self.model:  # even at its default, the label says whose weights they are
            own = prefixed(self.model["name"], self.model["settings"])
            by_hand = {key: value for key, value in own.items() if isinstance(value, str)} | by_hand
        changes = [f"{key.rpartition('.')[2]}={value}" for key, value in sorted(by_hand.items())]
        if self.model.get("trained_elsewhere"):
            return [*changes, ELSEWHERE]
        if not self.spec.steps:
            return [*changes, NO_STEPS]
        return [*changes, OWN_NETWORKS] if self.own_networks else changes

    @property
    def parameters(self) -> int | None:
        """None if the records are too old to say."""
        return max((one["parameters"]["count"] for one in self.ok if "parameters" in one), default=None)

    @property
    def own_networks(self) -> bool:
        return any(one["parameters"]["own_networks"] for one in self.ok if "parameters" in one)

    @property
    def facts(self) -> dict[str, Any]:
        """All that can differ between the rows of one model in one table."""
        record = self.records[0]
        return {
            **self.model["settings"],
            **prefixed("training", record["training"]),
            **({"evaluation.reduction": self.spec.reduction} if self.spec.reduction else {}),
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
        return self.stored.get("card") or {}

    @property
    def search(self) -> Mapping[str, Any]:
        """The search that chose its settings, or empty."""
        return self.stored.get("search") or {}

    @property
    def udr(self) -> Mapping[str, float]:
        """run id -> UDR, for exactly the ok runs, or empty."""
        return self.stored.get("udr") or {}


def prefixed(owner: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{owner}.{name}": settings[name] for name in sorted(settings)}


def code_facts(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Which code a model, network family or metric was."""
    source = {f"{prefix}source": section["source_digest"][:8]} if section["source_digest"] else {}
    weights = {"weights": section["weights_digest"][:8]} if "weights_digest" in section else {}
    return {f"{prefix}version": section["version"], **source, **weights}


def group_rows(folders: Iterable[RunFolder]) -> list[Row]:
    rows: dict[str, Row] = {}
    for folder in folders:
        record = read_record(folder.record)
        row = rows.setdefault(RunSpec.from_record(record).configuration_id, Row([]))
        if twin := row.run_folders.get(record["id"]):
            raise InputError(f"{twin.path} and {folder.path} hold the same run. Leave one of them out.")
        row.records.append(record)
        row.run_folders[record["id"]] = folder
    for row in rows.values():
        row.records.sort(key=lambda record: record["seed"])
    return list(rows.values())


def subject_of(sections: Mapping[str, Any], search: Mapping[str, Any]) -> str:
    """Shared by the searches of one model, with the same bindings and rule, under the same conditions."""
    model = sections["model"]
    bound = {key: value for key, value in model["overrides"].items() if key not in search["space"]}
    code = [model.get(key) for key in ("name", "version", "source_digest", "weights_digest")]
    shared = [sections[name] for name in ("dataset", "protocol", "networks", "evaluation")]
    return digest([code, bound, shared, search["rule"]])


def settings_tried(search: Mapping[str, Any]) -> int:
    """With those of the earlier searches that it followed."""
    return max(search.get("tried", 0), len(search["trials"]))


def standing(search: Mapping[str, Any]) -> tuple[int, int, int]:
    """A later search has tried more, unless it only repeats the start of an earlier one."""
    return settings_tried(search), len(search["trials"]), search.get("revision", 0)


def replaced_winners(rows: Iterable[Row]) -> dict[str, Row]:
    """The configuration id of each winner that has been replaced -> the row that stands in its place.

    Ranking them all would give one model several tries.
    """
    rivals = defaultdict(list)
    for row in (row for row in rows if row.search):
        rivals[subject_of(row.records[0], row.search)].append(row)
    replaced: dict[str, Row] = {}
    for group in rivals.values():
        last = max(group, key=lambda row: standing(row.search))
        replaced |= {
            row.configuration_id: last for row in group if standing(row.search) < standing(last.search)
        }
    return {key: row for key, row in replaced.items() if key != row.configuration_id}


def is_own_row(stored: Mapping[str, Any]) -> bool:
    """Whether a row was also asked for by its settings, so that it stays when a later search replaces it."""
    return "search" not in stored or bool(stored["search"].get("also_run"))


def without_search(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A row.json as it would be if no search had chosen that row."""
    card = {"card": {**stored["card"], "settings_tried": None}} if "card" in stored else {}
    return {name: section for name, section in stored.items() if name != "search"} | card


def read_row(folder: Path) -> dict[str, Any] | None:
    """The row.json in `folder`, or None when it has none."""
    path = folder / ROW_NAME
    if not path.exists():
        return None
    try:
        if not is_newer(stored := read_json(path, megabytes=1), SCHEMA_VERSION):
            check_schema(stored, _SCHEMA)
            return stored
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not a valid row file: {error}. Restore it from a copy, or delete it and repeat "
            "the `dbench evaluate` or `dbench submit` that wrote it."
        ) from error
    raise InputError(f"{path} was written by a newer dbench. Upgrade dbench to read it.")


def update_row(folder: Path, configuration_id: str, **sections: dict[str, Any]) -> None:
    """Replace the given sections of the row.json in `folder`, and keep its others."""
    stored = read_row(folder) or {}
    if stored.get("configuration_id") != configuration_id:
        stored = {}
    stored |= {"schema_version": SCHEMA_VERSION, "configuration_id": configuration_id, **sections}
    check_schema(stored, _SCHEMA)
    remove_partial_files(folder, f"*-{ROW_NAME}")
    write_text(folder / ROW_NAME, json.dumps(stored, allow_nan=False, sort_keys=True) + "\n")
