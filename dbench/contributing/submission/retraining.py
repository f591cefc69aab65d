"""Judging a seed that was trained again.

On the same hardware it must repeat. Elsewhere training amplifies rounding, so it is a new draw from its row.
"""

import logging
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from scipy import stats

from dbench.contributing.submission import repetition
from dbench.contributing.submission.repetition import Claim, Repetition, claim_of, repeat
from dbench.reporting.significance import LEVEL
from dbench.results.record import Record
from dbench.results.row import Row
from dbench.results.wording import format_number, number_format

# What a score may move though the row's seeds all agree, as they do when it is saturated.
_LEAST_SPREAD = 0.005
_STATUS = "its status"


def retrain(
    rows: Sequence[Row], seed: int, source: str | None, options: Mapping[str, Any]
) -> list[Repetition]:
    """`rows` have all their seeds. An honest row has stray seeds too, so it takes two like misses to refute one."""
    claims = [
        (row, claim_of(row, record)) for row in rows for record in row.records if record["seed"] == seed
    ]
    row_of = {claim.record["id"]: row for row, claim in claims}
    done, doubts = {}, {}
    for claim, fresh, execution in repeat([claim for _, claim in claims], True, source, options):
        run = claim.record["id"]
        if differences := repetition.unlike_here(claim.environment, execution):
            done[run], misses = _as_a_draw(row_of[run], claim, fresh, differences)
            if misses:
                other = next(one for one in (*row_of[run].ok, *row_of[run].failed) if one["id"] != run)
                logging.getLogger(__name__).info(
                    "%s came out unlike its row, so seed %d is trained too.", claim.folder.path, other["seed"]
                )
                row_of[other["id"]], doubts[other["id"]] = (
                    row_of[run],
                    (claim_of(row_of[run], other), run, misses),
                )
        else:
            done[run] = repetition.compared(claim, fresh, repetition.SAME_MACHINE, "")
    for claim, fresh, _ in repeat([claim for claim, _, _ in doubts.values()], True, source, options):
        _, run, misses = doubts[claim.record["id"]]
        again = _as_a_draw(row_of[run], claim, fresh, "")[1]
        first, second = done[run], f"seed {claim.record['seed']}"
        mismatches, remarks = list(first.mismatches), list(first.remarks)
        for name, (side, line) in misses.items():
            if name in again and again[name][0] == side:
                mismatches.append(f"{line}. For {second}, {again[name][1]}")
            else:
                remarks.append(f"{line}, but {second} does not bear that out")
        done[run] = replace(first, mismatches=mismatches, remarks=remarks)
    return list(done.values())


def expected_range(values: Sequence[float], scores: int, ends: repetition.Ends) -> tuple[float, float]:
    """Student's prediction interval for one more seed, mean ± t s √(1 + 1/n), at a level shared among `scores`."""
    n, mean = len(values), statistics.mean(values)
    reach = stats.t.isf(LEVEL / 2 / scores, n - 1) * statistics.stdev(values) * math.sqrt(1 + 1 / n)
    least = repetition.allowance(_LEAST_SPREAD, mean, ends)
    low, high = min(mean - reach, min(values) - least), max(mean + reach, max(values) + least)
    return low if ends[0] is None else max(low, ends[0]), high if ends[1] is None else min(high, ends[1])


def _as_a_draw(
    row: Row, claim: Claim, fresh: Record, differences: str
) -> tuple[Repetition, dict[str, tuple[int, str]]]:
    """Also what is unlike the row: name -> on which side, and in words."""
    stored, remarks, misses = claim.record, [], {}
    mismatches, is_judged = list(repetition.parameter_faults(stored, fresh)), True
    if stored["status"] != fresh["status"]:
        line = f"{_STATUS} is {stored['status']}, but came out as {repetition.outcome_of(fresh)}"
        if len(row.records) > 1 and all(one["status"] != fresh["status"] for one in row.records):
            misses[_STATUS] = 0, line
        else:
            remarks.append(line)
            is_judged = fresh["status"] == "ok" and len(row.ok) > 1
    scores = repetition.repeated_scores(
        stored if stored["status"] == "ok" else next(iter(row.ok), stored), fresh
    )
    for name, ends in scores.items():
        old, new, values = stored["scores"].get(name), fresh["scores"].get(name), row.values.get(name, [])
        if new is None or not values:
            if old != new:
                mismatches.append(f"{name} is {old} in the record, but came out as {new}")
            continue
        form, repeats = number_format(new), repetition.agree(old, new, _LEAST_SPREAD, ends)
        recorded = "absent" if old is None else format_number(old, form)
        line = f"{name} is {recorded} in the record and came out as {format_number(new, form)}"
        if len(values) < 2:
            remarks.append(line)
            is_judged &= repeats
            continue
        low, high = expected_range(values, len(scores), ends)
        allowed = f"the {format_number(low, form)} to {format_number(high, form)} that the row's seeds allow"
        if low <= new <= high:
            remarks.append(f"{line}, within {allowed}")
        else:
            misses[name] = (1 if new > high else -1), f"{line}, outside {allowed}"
    standard = f"{differences}, so it is a new draw from its row"
    return Repetition(claim, fresh, standard, mismatches, remarks, True, is_judged), misses
