"""Choosing a row's best, median and worst seed."""

from collections.abc import Sequence
from dataclasses import dataclass

from dbench.errors import InputError, suggest
from dbench.results.record import Record

RANKS = ("best", "median", "worst")
# What the two papers choose their pictured seeds by. The first that a row has is the default.
_USUAL_SCORES = ("lms_tree", "lms_spearman", "dcimig")


@dataclass(frozen=True)
class Choice:
    record: Record
    tag: str  # ends its files' names
    reason: str


def choose_seeds(records: Sequence[Record], ranks: Sequence[str], by: str | None) -> list[Choice]:
    """Of an even number of seeds, the median is the worse of the middle two. Ties go to the lower seed."""
    trained = sorted((one for one in records if one["status"] == "ok"), key=lambda one: one["seed"])
    directions = _score_directions(trained)
    if trained and by is not None and by not in directions:
        raise InputError(
            f"{trained[0]['model']['name']} on {trained[0]['dataset']['name']} has no score {by!r} to rank "
            f"seeds by. {suggest(by, directions)} `dbench evaluate` adds scores."
        )
    by = by or next((name for name in (*_USUAL_SCORES, *directions) if name in directions), None)
    if len(trained) <= 1 or by is None:
        first = (trained or records)[0]
        reason = ", as there is no score to rank by" if len(trained) > 1 else ""
        return [Choice(first, f"seed-{first['seed']}", f"seed {first['seed']}{reason}")]
    scored = [one for one in trained if by in one["scores"]]
    values = sorted((one["scores"][by] for one in scored), reverse=directions[by])
    places = {
        rank: next(one for one in scored if one["scores"][by] == values[place])
        for rank, place in zip(RANKS, (0, len(values) // 2, -1), strict=True)
    }
    others = f" ({len(records) - len(scored)} more failed or lack it)" if len(scored) < len(records) else ""
    arrow = "↑" if directions[by] else "↓"
    return [
        Choice(
            places[rank],
            rank,
            f"seed {places[rank]['seed']}, {rank} of {len(scored)} by {by} {arrow} "
            f"= {places[rank]['scores'][by]:.3g}{others}",
        )
        for rank in ranks
    ]


def _score_directions(records: Sequence[Record]) -> dict[str, bool]:
    """For each score that some record holds and that has a direction, whether higher is better."""
    return {
        name: about["higher_is_better"]
        for record in records
        for metric in record["metrics"].values()
        for name, about in metric["scores"].items()
        if name in record["scores"] and about["higher_is_better"] is not None
    }
