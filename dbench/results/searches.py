"""Which of several searches' winners stands. Ranking them all would give one model several tries."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from dbench.hashing import digest
from dbench.results.row import Row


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
    """The configuration id of each winner that has been replaced -> the row that stands in its place."""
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
