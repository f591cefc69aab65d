"""Picking one seed of a row: by the labels, or by UDR."""

import math
from collections.abc import Sequence

from dbench.reporting.rows import Row
from dbench.reporting.tables import Column, Table
from dbench.results.record import Record

# The supervised scores that Cha and Thiyagalingam add up to choose among 20 seeds, and compare in their Table 1.
PAPER_SCORES = ("z_diff", "z_min_var", "dci_rf/disentanglement", "jemmig", "dcimig")


def criteria(table: Table) -> list[Column]:
    """The paper's scores; failing those, the headline scores to raise; failing those, the ones to lower."""
    in_support = [column for column in table.headline_columns if not column.score.startswith("oos/")]
    return (
        [column for column in table.columns if column.score in PAPER_SCORES]
        or [column for column in in_support if column.higher_is_better]
        or [column for column in in_support if column.higher_is_better is False]
    )


def candidates(row: Row, columns: Sequence[Column]) -> list[Record]:
    return [record for record in row.ok if all(column.score in record["scores"] for column in columns)]


def best_seed(row: Row, columns: Sequence[Column]) -> Record | None:
    """The seed with the best total. Here and in `udr_seed`, the lowest seed wins a tie."""

    def total(record: Record) -> float:
        return math.fsum(record["scores"][one.score] * (1 if one.higher_is_better else -1) for one in columns)

    return max(candidates(row, columns), key=total, default=None) if columns else None


def udr_seed(row: Row) -> Record | None:
    udr = row.udr
    return max(row.ok, key=lambda record: udr[record["id"]]) if udr else None
