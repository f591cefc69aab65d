"""Noting a search in its winner's row.json, beside those of the searches before it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from dbench.errors import InputError
from dbench.execution.jobs import Job
from dbench.execution.wording import row_title
from dbench.hashing import digest
from dbench.results.record import read_record
from dbench.results.row import BLANK_CARD, ROW_NAME, read_row, update_row
from dbench.results.searches import is_own_row, settings_tried, standing, subject_of
from dbench.results.store import RECORD_NAME

log = logging.getLogger(__name__)


def store_search(job: Job, search: dict[str, Any]) -> None:
    """A shorter search does not undo what a longer one has seen."""
    folder = job.folder.path.parent
    stored, earlier = read_row(folder) or {}, list(_earlier_searches(job, search))
    own, settings = stored.get("search"), _settings(search)
    new = set(settings).difference(*map(_settings, earlier))
    # The same trials can have another winner, as after --retry-failed.
    same = [one for one in earlier if _settings(one) == settings]
    revision = max((one.get("revision", 0) + (one != own) for one in same), default=0)
    tried = max(map(settings_tried, same or earlier), default=0) + len(new)
    notes = {
        "tried": tried > len(settings) and tried,
        "revision": revision,
        "also_run": any(folder.glob(f"*/{RECORD_NAME}")) and is_own_row(stored),
    }
    search = search | {name: value for name, value in notes.items() if value}
    if own and len(own["trials"]) > len(settings) and not (new and own in earlier):
        search = own
    card = BLANK_CARD | stored.get("card", {}) | {"settings_tried": settings_tried(search)}
    update_row(folder, job.spec.configuration_id, search=search, card=card)
    if any(standing(one) > standing(search) for one in earlier):
        log.warning(
            "Another search for %s has seen more settings, so leaderboards rank its winner and not this one.",
            row_title(job.spec),
        )


def keep_ranked(jobs: Iterable[Job]) -> None:
    """A search's winner that is now asked for by its settings stays a row, whatever later searches find."""
    for folder, job in {job.folder.path.parent: job for job in jobs}.items():
        with suppress(InputError, OSError):  # training needs no row.json
            if not is_own_row(stored := read_row(folder) or {}):
                update_row(folder, job.spec.configuration_id, search=stored["search"] | {"also_run": True})


def _settings(search: dict[str, Any]) -> list[str]:
    return [digest(trial["settings"]) for trial in search["trials"]]


def _earlier_searches(job: Job, search: dict[str, Any]) -> Iterator[dict[str, Any]]:
    own = job.folder.path.parent
    subject = subject_of(job.spec.sections(), search)
    for folder in (path.parent for path in sorted(own.parent.glob(f"{job.spec.model['name']}-*/{ROW_NAME}"))):
        with suppress(InputError):  # tables name a damaged file
            if theirs := (read_row(folder) or {}).get("search"):
                record = next(map(read_record, folder.glob(f"*/{RECORD_NAME}")), None)
                sections = job.spec.sections() if folder == own else record
                if sections and subject_of(sections, theirs) == subject:
                    yield theirs
