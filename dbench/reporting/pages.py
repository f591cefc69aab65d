"""What a leaderboard's pages hold, in any format."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from dbench.reporting import views
from dbench.reporting.collection import RECORDS, Collection
from dbench.reporting.factors import row_factors
from dbench.reporting.overview import overview_views
from dbench.reporting.tables import ScoreTable
from dbench.reporting.views import TableView
from dbench.results.row import Row, code_facts, prefixed
from dbench.results.wording import counted, format_parameters, format_search, format_seeds, format_settings

FOLDER = "tables"
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_GIN_KEY = re.compile(r"[A-Za-z_]\w*\.[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True)
class RowDetails:
    label: str
    factors: TableView | None
    facts: Sequence[tuple[str, str]]
    command: str | None
    traversal: str | None  # a link from the front page


@dataclass(frozen=True)
class Page:
    table: ScoreTable
    cautions: list[str]
    summary: str
    views: Sequence[TableView]  # all but the first are folded away
    rows: Sequence[RowDetails]

    @property
    def figure(self) -> str | None:
        return f"{self.table.name}.png" if self.table.columns else None

    @property
    def rows_heading(self) -> str:
        has_factors = any(row.factors for row in self.rows)
        return "Factors learnt, settings and commands" if has_factors else "Settings and commands"

    @property
    def leading(self) -> TableView:
        return views.leading_rows(self.table)

    @property
    def size(self) -> str:
        rows = self.table.rows
        failed = sum(len(row.failed) for row in rows)
        runs = counted(sum(len(row.records) for row in rows), "run")
        return f"{counted(len(rows), 'row')}, {runs}" + (f", {failed} failed" if failed else "")


@dataclass(frozen=True)
class DatasetEntry:
    """A dataset's part of the front page."""

    name: str
    examples: str | None  # a link
    pages: Sequence[Page]


@dataclass(frozen=True)
class Leaderboard:
    datasets: Sequence[DatasetEntry]
    overview: Sequence[TableView]
    problems: Sequence[str]
    copies: Mapping[str, Path]  # name in the folder -> a picture that lies elsewhere

    @property
    def pages(self) -> list[Page]:
        return [page for dataset in self.datasets for page in dataset.pages]

    @property
    def timed_tables(self) -> list[ScoreTable]:
        """Those for the picture of score against cost."""
        return [
            table
            for table in (page.table for page in self.pages)
            if table.main_column and not table.smoke and any(row.training_seconds for row in table.rows)
        ]

    @property
    def cost_figure(self) -> str | None:
        return f"{FOLDER}/cost.png" if self.timed_tables else None


@dataclass
class _Gallery:
    """Pictures among the folder's own records are shown where they lie. Others are copied in."""

    out: Path | None
    copies: dict[str, Path] = field(default_factory=dict)

    def link(self, picture: Path | None, name: str) -> str | None:
        if picture is None:
            return None
        if self.out and picture.resolve().is_relative_to(self.out.resolve() / RECORDS):
            return quote(picture.resolve().relative_to(self.out.resolve()).as_posix(), errors="replace")
        self.copies[link := f"{FOLDER}/{name}"] = picture
        return link


def lay_out(collection: Collection, out: Path | None = None) -> Leaderboard:
    gallery, by_dataset = _Gallery(out), defaultdict(list)
    for table in collection.tables:
        by_dataset[table.dataset].append(table)
    datasets = [
        DatasetEntry(
            name,
            gallery.link(tables[0].examples, f"{tables[0].name}-examples.png"),
            [_page(table, gallery) for table in tables],
        )
        for name, tables in by_dataset.items()
    ]
    problems = [problem.describe() for problem in collection.problems]
    return Leaderboard(datasets, overview_views(collection.tables), problems, gallery.copies)


def _page(table: ScoreTable, gallery: _Gallery) -> Page:
    record = table.sample
    summary = (
        f"Supervision: {table.supervision}. Steps: {record['training']['steps']:,}. "
        f"Batch size: {record['training'].get('batch_size')}. Networks: {record['networks']['name']}. "
        f"Latents: {record['networks']['latent_size']}. Scored on at most {record['evaluation']['rows']:,} images."
    )
    if components := record["training"].get("components"):
        summary += f" Trained on at most {components} principal components."
    ways = (views.all_seeds, views.further_scores, views.chosen_by_udr, views.best_of_n)
    shown = [view for way in ways if (view := way(table))] + views.published_views(table)
    details = [_details(table, row, gallery) for row in table.rows]
    return Page(table, views.cautions(table), summary, shown, details)


def _details(table: ScoreTable, row: Row, gallery: _Gallery) -> RowDetails:
    record = row.records[0]
    facts = {
        "Description": row.card.get("description"),
        "Authors": row.card.get("authors"),
        "Source": row.card.get("source"),
        "Search": row.search and f"{format_search(row.search)}, over {format_settings(row.search['space'])}",
        "Seeds": format_seeds(row.seeds),
        "Model": format_settings(code_facts(row.model) | prefixed(row.model["name"], row.model["settings"])),
        "Parameters": format_parameters(row),
        "Training": format_settings(record["training"]),
        "Hardware": "; ".join(row.hardware),
        "Configuration": row.configuration_id,
    }
    traversal = gallery.link(row.traversal, f"{table.name}-{row.configuration_id}.png")
    stated = [(name, text) for name, text in facts.items() if text]
    return RowDetails(row.label, row_factors(row), stated, reproduce_command(row), traversal)


def reproduce_command(row: Row) -> str | None:
    """None if a stored name could be read as a flag or as gin code, which no quoting would prevent."""
    record = row.records[0]
    bindings = {**record["dataset"]["overrides"], **record["protocol"]["overrides"], **row.overrides}
    metrics = {name: metric for one in row.ok for name, metric in one["metrics"].items()}
    names = {kind: record[kind]["name"] for kind in ("model", "dataset", "protocol")}
    code = {record["networks"]["name"]: record["networks"], names["model"]: row.model, **metrics}
    if not all(map(_NAME.fullmatch, [*names.values(), *code])) or not all(map(_GIN_KEY.fullmatch, bindings)):
        return None
    words = ["dbench", "run"]
    for kind, name in names.items():
        words += [f"--{kind}", name]
    words += ["--seeds", _seeds_flag(row.seeds)]
    if row.ok:
        words += ["--metrics", ",".join(metrics) or "none"]
    for key, value in sorted(bindings.items()):
        words += ["--bind", f"{key}={value!a}"]
    # One file may hold several of them. Records do not name files, so each is called after its content.
    plugins = {one["source_digest"]: name for name, one in code.items() if one["source_digest"]}
    if row.model["source_digest"]:
        plugins[row.model["source_digest"]] = names["model"]
    for name in plugins.values():
        words += ["--plugin", f"{name}.py"]
    return shlex.join(words)


def _seeds_flag(seeds: list[int]) -> str:
    if seeds[-1] - seeds[0] != len(seeds) - 1:
        return ",".join(map(str, seeds))
    return str(len(seeds)) if seeds[0] == 0 else f"{seeds[0]}-{seeds[-1]}"
