"""What a leaderboard says, whatever the format: an index, and one page for each table."""

from collections.abc import Sequence
from dataclasses import dataclass

from dbench.reporting import views
from dbench.reporting.collection import Collection
from dbench.reporting.commands import reproduce_command
from dbench.reporting.grid import Grid
from dbench.reporting.labels import code_facts, prefixed
from dbench.reporting.overview import overview_grids
from dbench.reporting.published import published_grids
from dbench.reporting.rows import Row
from dbench.reporting.tables import Table
from dbench.reporting.text import format_seeds, format_settings

FOLDER = "tables"
BOLD_NOTE = (
    "Bold: the best mean, and any that Welch's t-test cannot tell from it at the 5% level. "
    "Rows with one seed take no part."
)


@dataclass(frozen=True)
class RowDetails:
    label: str
    facts: Sequence[tuple[str, str]]
    command: str | None
    traversal: str | None  # a file name, beside the page


@dataclass(frozen=True)
class Page:
    table: Table
    cautions: list[str]
    summary: str
    grids: Sequence[Grid]
    rows: Sequence[RowDetails]

    @property
    def figure(self) -> str | None:
        return f"{self.table.name}.png" if self.table.columns else None

    @property
    def size(self) -> str:
        rows = self.table.rows
        failed = sum(len(row.failed) for row in rows)
        runs = _counted(sum(len(row.records) for row in rows), "run")
        return f"{_counted(len(rows), 'row')}, {runs}" + (f", {failed} failed" if failed else "")


@dataclass(frozen=True)
class Leaderboard:
    pages: Sequence[Page]
    overview: Sequence[Grid]
    problems: Sequence[str]


def lay_out(collection: Collection) -> Leaderboard:
    problems = [problem.describe() for problem in collection.problems]
    return Leaderboard(
        [_page(table) for table in collection.tables], overview_grids(collection.tables), problems
    )


def _page(table: Table) -> Page:
    record = table.sample
    summary = (
        f"Supervision: {table.supervision}. Steps: {record['training']['steps']:,}. "
        f"Batch size: {record['training'].get('batch_size')}. Networks: {record['networks']['name']}. "
        f"Latents: {record['networks']['latent_size']}. Scored on at most {record['evaluation']['rows']:,} images."
    )
    grids = [
        view(table) for view in (views.all_seeds, views.further_scores, views.chosen_by_udr, views.best_of_n)
    ]
    shown = [grid for grid in grids if grid] + published_grids(table)
    return Page(table, views.cautions(table), summary, shown, [_details(table, row) for row in table.rows])


def _details(table: Table, row: Row) -> RowDetails:
    record = row.records[0]
    facts = {
        "Description": row.card.get("description"),
        "Authors": row.card.get("authors"),
        "Source": row.card.get("source"),
        "Seeds": format_seeds(row.seeds),
        "Model": format_settings(code_facts(row.model) | prefixed(row.model["name"], row.model["settings"])),
        "Training": format_settings(record["training"]),
        "Hardware": "; ".join(row.hardware),
        "Configuration": row.configuration_id,
    }
    traversal = f"{table.name}-{row.configuration_id}.png" if row.extras.traversal else None
    return RowDetails(
        row.label, [(name, text) for name, text in facts.items() if text], reproduce_command(row), traversal
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
