"""The scores of exact and of random codes, which show each metric's ceiling and floor on a dataset."""

import statistics
from collections import defaultdict

from dbench.reporting.tables import Table

REFERENCE_LABELS = {"exact": "exact codes", "random": "random codes"}


def reference_scores(table: Table) -> dict[str, dict[str, float]]:
    """kind -> score -> value, from the rows that stored it with the table's metric version and settings.

    Rows should agree. If they do not, the median keeps one odd file from setting the value.
    """
    found: dict[str, dict[str, list[float]]] = {kind: defaultdict(list) for kind in REFERENCE_LABELS}
    for row in table.rows:
        stored = row.extras.stored.get("references") or {}
        for column in table.columns:
            theirs, ours = stored.get("metrics", {}).get(column.metric), table.metrics[column.metric]
            if theirs and all(theirs[key] == ours[key] for key in ("version", "settings")):
                for kind in found:
                    if column.score in stored.get(kind, {}):
                        found[kind][column.score].append(stored[kind][column.score])
    return {
        kind: {score: statistics.median_low(values) for score, values in scores.items()}
        for kind, scores in found.items()
        if scores
    }
