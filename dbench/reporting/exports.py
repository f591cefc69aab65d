"""The leaderboard as CSV and JSON, at full precision."""

import csv
import io
import json
from typing import Any

from dbench.reporting import selection
from dbench.reporting.commands import reproduce_command
from dbench.reporting.pages import Leaderboard
from dbench.reporting.references import reference_scores
from dbench.reporting.rows import Row
from dbench.reporting.tables import Table
from dbench.reporting.text import printable

_TABLE_FIELDS = ("table", "dataset", "protocol", "custom", "supervision")
_ROW_FIELDS = ("model", "label", "configuration_id", "failed", "training_seconds")
_SCORE_FIELDS = ("higher_is_better", "n", "mean", "se", "bold", "best_of_n", "chosen_by_udr")


def json_files(board: Leaderboard) -> dict[str, str]:
    content = {
        "schema_version": 1,
        "tables": [_table(page.table) for page in board.pages],
        "problems": board.problems,
    }
    return {"leaderboard.json": json.dumps(content, indent=1, allow_nan=False) + "\n"}


def csv_files(board: Leaderboard) -> dict[str, str]:
    """One line for each score of each row. A row with no score has one line, so that its failures show."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow([*_TABLE_FIELDS, *_ROW_FIELDS, "score", *_SCORE_FIELDS])
    for table in (_table(page.table) for page in board.pages):
        for row in table["rows"]:
            for name, score in (row["scores"] or {"": {"n": 0}}).items():
                lead = [*map(table.get, _TABLE_FIELDS), *map(row.get, _ROW_FIELDS), name]
                writer.writerow(map(_inert, [*lead, *map(score.get, _SCORE_FIELDS)]))
    return {"leaderboard.csv": stream.getvalue()}


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, and some split cells at semicolons."""
    if not isinstance(value, str):
        return value
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(("=", "+", "-", "@")) else part
        for part in printable(value).split(";")
    )


def _table(table: Table) -> dict[str, Any]:
    return {
        "table": table.name,
        "title": table.title,
        "dataset": table.dataset,
        "protocol": table.protocol,
        "custom": table.custom,
        "supervision": table.supervision,
        "settings": table.facts,
        "references": reference_scores(table),
        "rows": [_row(table, index, row) for index, row in enumerate(table.rows)],
    }


def _row(table: Table, index: int, row: Row) -> dict[str, Any]:
    picks = {
        "best_of_n": selection.best_seed(row, selection.criteria(table)),
        "chosen_by_udr": selection.udr_seed(row),
    }
    scores = {
        column.score: {
            "higher_is_better": column.higher_is_better,
            "n": summary.n,
            "mean": summary.mean,
            "se": summary.se,
            "bold": index in table.leaders[column.score],
            **{
                rule: record["scores"].get(column.score) if record else None for rule, record in picks.items()
            },
        }
        for column in table.columns
        if (summary := row.summaries.get(column.score))
    }
    return {
        "model": row.model["name"],
        "label": row.label,
        "configuration_id": row.configuration_id,
        "overrides": row.overrides,
        "settings": row.facts,
        "seeds": row.seeds,
        "failed": len(row.failed),
        "failed_seeds": [record["seed"] for record in row.failed],
        "selected_seeds": {rule: record["seed"] if record else None for rule, record in picks.items()},
        "training_seconds": row.training_seconds,
        "hardware": row.hardware,
        "card": row.card or None,
        "command": reproduce_command(row),
        "scores": scores,
    }
