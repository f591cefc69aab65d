"""What became of each factor, for one set of codes or across a row's seeds."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from types import MappingProxyType
from typing import Any

from dbench.metrics.contract import HELD_OUT_METRIC
from dbench.metrics.verdicts import FactorValues, Verdict, verdicts
from dbench.reporting.views import Cell, TableView
from dbench.results.row import Row, summarise
from dbench.results.wording import counted, format_summary

_LEAST_SHOWN = 0.05  # a latent that predicts less was only left over
_NOTE = "alone: R² of the factor from its matched latent, on held-out rows. together: from all latents."


def row_factors(row: Row) -> TableView | None:
    """None if its records are from before `recovery`, or were not scored by it."""
    if not (seeds := _kept(row, "recovery", "test")):
        return None
    readouts: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for split, heading in (("test", HELD_OUT_METRIC), ("oos", f"oos/{HELD_OUT_METRIC}")):
        for factor in chain(*_kept(row, HELD_OUT_METRIC, split)):
            readouts[heading][factor["name"]].append(factor["value"])
    count = counted(len(row.ok), "seed")
    return factor_view(seeds, count if len(seeds) == len(row.ok) else f"{len(seeds)} of {count}", readouts)


def _kept(row: Row, metric: str, split: str) -> list[Any]:
    held = (record["metrics"].get(metric, {}).get("factors", {}).get(split) for record in row.ok)
    return list(filter(None, held))


def factor_view(
    seeds: Sequence[Sequence[FactorValues]],
    subject: str = "",
    others: Mapping[str, Mapping[str, list[float]]] = MappingProxyType({}),
) -> TableView:
    """`others` are further columns: heading -> factor -> its value in each seed."""
    by_name: dict[str, list[tuple[FactorValues, Verdict]]] = defaultdict(list)
    for factors in seeds:
        words = verdicts(factors)
        for factor in factors:
            by_name[factor["name"]].append((factor, words[factor["name"]]))
    # Latents are numbered anew in each seed.
    is_single, lines = len(seeds) == 1, []
    for name, found in by_name.items():
        first, verdict = found[0]
        index = first["latent"] if first["alone"] >= _LEAST_SHOWN else None
        latent = Cell() if index is None else Cell(f"z{index}", index)
        means = (
            summarise([one["alone"] for one, _ in found]),
            summarise([one["together"] for one, _ in found]),
            *(summarise(column[name]) if name in column else None for column in others.values()),
        )
        lines.append(
            [
                Cell(name),
                *([latent] if is_single else []),
                *(
                    Cell(format_summary(mean, len(seeds), ".2f"), mean.mean) if mean else Cell()
                    for mean in means
                ),
                Cell(str(verdict) if is_single else _tally([one for _, one in found])),
            ]
        )
    headings = ["factor", *(["latent"] if is_single else []), "alone", "together", *others, "verdict"]
    title = "What became of each factor" + (f", in {subject}" if subject else "")
    return TableView(title, headings, lines, notes=[_NOTE], ends_in_words=True)


def _tally(found: Sequence[Verdict]) -> str:
    """As in "own latent in 5; shares one with shape (3) or scale (1) in 3", the most common first."""
    parts = []
    for kind, count in Counter(one.kind for one in found).most_common():
        partners = Counter(name for one in found if one.kind == kind for name in one.partners).most_common()
        names = " or ".join(name if len(partners) == 1 else f"{name} ({times})" for name, times in partners)
        parts.append(f"{kind} with {names} in {count}" if names else f"{kind} in {count}")
    return "; ".join(parts)
