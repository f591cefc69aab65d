"""What a leaderboard's pages hold, in any format."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from dbench.config.layers import built_in_files
from dbench.reporting import views
from dbench.reporting.collection import RECORDS, Collection
from dbench.reporting.factors import row_factors
from dbench.reporting.overview import overview_views, published_views
from dbench.reporting.pictures import Boxplots, span_boxplots, table_boxplots
from dbench.reporting.spans import SPLIT_MEANINGS, Span, split_spans
from dbench.reporting.tables import ScoreTable
from dbench.reporting.views import TableView
from dbench.results.record import summary_of
from dbench.results.row import Row, code_facts, prefixed
from dbench.results.wording import counted, format_parameters, format_search, format_seeds, format_settings

FOLDER = "tables"
_LEAST_NAMED = 0.5  # the R² from which a caption calls a latent after a factor
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_GIN_KEY = re.compile(r"[A-Za-z_]\w*\.[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True)
class RowDetails:
    label: str
    anchor: str
    meaning: str
    seeds: TableView
    factors: TableView | None
    facts: Sequence[tuple[str, str]]
    command: str | None
    traversal: str | None  # a link from the front page
    caption: str


@dataclass(frozen=True)
class Page:
    """One table, or several side by side."""

    name: str
    title: str
    tables: Sequence[ScoreTable]
    cautions: list[str]
    summary: str
    views: Sequence[TableView]  # all but the first are folded away
    boxplots: Boxplots
    rows: Sequence[RowDetails] = ()

    @property
    def table(self) -> ScoreTable:
        return self.tables[0]

    @cached_property
    def terms(self) -> dict[str, str]:
        """What its dataset, protocol and splits are."""
        table = self.table
        found = {
            "Dataset": summary_of("dataset", table.dataset, table.rows[0].records),
            "Protocol": built_in_files("protocols").get(table.protocol),
            **{f"Split {one.split}": SPLIT_MEANINGS.get(one.split) for one in self.tables if one.split},
        }
        return {name: meaning for name, meaning in found.items() if meaning}

    @property
    def conditions(self) -> str:
        """What sets it apart from the other tables of its dataset."""
        protocol = self.terms.get("Protocol")
        return " ".join(filter(None, [_supervision(self.table), protocol and f"Protocol: {protocol}"]))

    @property
    def figure(self) -> str | None:
        return f"{self.name}.png" if self.boxplots.panels else None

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
    pages: Sequence[Page]  # the one to read first comes first
    spans: Sequence[Page]

    @property
    def summary(self) -> str:
        return self.pages[0].terms.get("Dataset", "")

    @property
    def cautions(self) -> list[str]:
        return views.provenance(self.name) + [views.SMOKE_WARNING] * self.pages[0].table.smoke

    @property
    def others(self) -> list[Page]:
        """But for the splits that a span leads to."""
        spanned = {table.name for span in self.spans for table in span.tables if table.split}
        return [page for page in self.pages[1:] if page.name not in spanned]


@dataclass(frozen=True)
class Leaderboard:
    datasets: Sequence[DatasetEntry]  # the one to read first comes first
    overview: Sequence[TableView]
    problems: Sequence[str]
    copies: Mapping[str, Path]  # name in the folder -> a picture that lies elsewhere
    manual: str | None  # a link from the front page to docs/

    @property
    def pages(self) -> list[Page]:
        """One for each table."""
        return sorted(
            (page for dataset in self.datasets for page in dataset.pages), key=lambda page: page.name
        )

    @property
    def spans(self) -> list[Page]:
        return [page for dataset in self.datasets for page in dataset.spans]

    @property
    def first(self) -> Page:
        return self.datasets[0].pages[0]

    @property
    def why_first(self) -> str:
        if len(self.pages) == 1:
            return "the only table"
        tuned = sum(bool(row.search) for row in self.first.table.rows)
        return f"which compares {tuned} tuned models" if tuned > 1 else f"which has {self.first.size}"

    @property
    def timed_tables(self) -> list[ScoreTable]:
        """Those for the picture of score against cost."""
        return [
            table
            for table in (page.table for page in self.pages)
            if table.main_column
            and not (table.smoke or table.split)
            and any(row.training_seconds for row in table.rows)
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
    for table in sorted(collection.tables, key=_reading_order):
        by_dataset[table.dataset].append(table)
    datasets = [
        DatasetEntry(
            name,
            gallery.link(tables[0].examples, f"{tables[0].name}-examples.png"),
            [_page(table, gallery) for table in tables],
            [_span_page(span) for span in split_spans(tables)],
        )
        for name, tables in by_dataset.items()
    ]
    problems = [problem.describe() for problem in collection.problems]
    manual = "../docs/" if out and (out.resolve().parent / "docs" / "leaderboards.md").is_file() else None
    return Leaderboard(datasets, overview_views(collection.tables), problems, gallery.copies, manual)


def _reading_order(table: ScoreTable) -> tuple[bool, bool, bool, int, int]:
    """Standard conditions first, then the most rows that were tuned by a search, then the most runs."""
    tuned, runs = sum(bool(row.search) for row in table.rows), sum(len(row.ok) for row in table.rows)
    return table.smoke, bool(table.changes), bool(table.seen), -tuned, -runs


def _page(table: ScoreTable, gallery: _Gallery) -> Page:
    ways = (views.all_seeds, views.further_scores, views.chosen_by_udr, views.best_of_n)
    shown = [view for way in ways if (view := way(table))] + published_views(table)
    summary = " ".join(
        filter(None, [_supervision(table) or "Its models are trained without labels.", _budget(table)])
    )
    details = [_details(table, row, gallery) for row in table.rows]
    return Page(
        table.name,
        table.title,
        [table],
        views.cautions(table),
        summary,
        shown,
        table_boxplots(table),
        details,
    )


def _span_page(span: Span) -> Page:
    summary = (
        "Under a split, a model trains on some combinations of the factors, and the others are held out. "
        "Compare models within a column, as each split holds out other images."
    )
    shown = [span.view(title="All seeds")]
    if any(column.score == "recovery" for table in span.tables for column in table.columns):
        shown.append(span.view(["recovery"], "How disentangled the same models are"))
    return Page(span.name, span.title, span.tables, span.cautions, summary, shown, span_boxplots(span))


def _supervision(table: ScoreTable) -> str:
    if table.labels:
        return f"Its models see the factors of {counted(table.labels, 'image')}."
    return f"Supervision: {table.seen}." if table.seen else ""


def _budget(table: ScoreTable) -> str:
    record = table.sample
    scored = f"Scored on at most {record['evaluation']['rows']:,} images."
    if not any(row.spec.steps for row in table.rows):
        return scored
    training, networks = record["training"], record["networks"]
    components = f", on at most {count} principal components" if (count := training.get("components")) else ""
    return (
        f"Those that are trained here take {training['steps']:,} steps in batches of {training['batch_size']}, with "
        f"{networks['name']} networks{components}. Each derives its number of latents from a base of "
        f"{networks['latent_size']}, and some use more. {scored}"
    )


def _details(table: ScoreTable, row: Row, gallery: _Gallery) -> RowDetails:
    facts = {
        "Description": row.card.get("description"),
        "Authors": row.card.get("authors"),
        "Source": row.card.get("source"),
        "Search": row.search and f"{format_search(row.search)}, over {format_settings(row.search['space'])}",
        "Seeds": format_seeds(row.seeds),
        "Model": format_settings(code_facts(row.model) | prefixed(row.model["name"], row.model["settings"])),
        "Parameters": format_parameters(row),
        "Training": row.spec.steps and format_settings(row.records[0]["training"]),
        "Hardware": not row.spec.trained_elsewhere and "; ".join(row.hardware),
        "Configuration": row.configuration_id,
    }
    return RowDetails(
        row.label,
        views.anchor(row),
        views.model_meaning(row),
        views.each_seed(table, row),
        row_factors(row),
        [(name, text) for name, text in facts.items() if text],
        reproduce_command(row),
        gallery.link(row.traversal, f"{table.name}-{row.configuration_id}.png"),
        _caption(row),
    )


def _caption(row: Row) -> str:
    """Of the traversal, which `dbench submit` draws from the first seed that succeeded."""
    caption = "Each strip moves one latent from low to high, and holds the others."
    if not row.ok:
        return caption
    record = row.ok[0]
    factors = record["metrics"].get("recovery", {}).get("factors", {}).get("test", ())
    named = sorted(
        (one["latent"] + 1, one["name"])
        for one in factors
        # After a reduction, the codes that were scored are not the latents that are drawn.
        if one["latent"] is not None and one["alone"] >= _LEAST_NAMED and "reduction" not in record
    )
    strips = ", ".join(f"{place} is {name}" for place, name in named)
    return f"Seed {record['seed']}. {caption}" + (
        f" Counting from the top, the best match for strip {strips}." if named else ""
    )


def reproduce_command(row: Row) -> str | None:
    """None if a stored name could be read as a flag or as gin code, which no quoting would prevent.

    A row that was trained elsewhere has none either.
    """
    if row.spec.trained_elsewhere:
        return None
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
