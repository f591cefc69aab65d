"""A leaderboard's pages, and their text in each format.

Every value that a template prints is escaped for its format, unless marked safe.
"""

import csv
import html
import io
import json
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from dbench.reporting import views
from dbench.reporting.collection import Collection
from dbench.reporting.overview import overview_views
from dbench.reporting.tables import ScoreTable, reference_scores
from dbench.reporting.text import (
    counted,
    format_parameters,
    format_search,
    format_seeds,
    format_settings,
    printable,
)
from dbench.reporting.views import TableView
from dbench.results.row import Row, code_facts, prefixed

FOLDER = "tables"
BOLD_NOTE = (
    "Bold: the best mean, and any that Welch's t-test cannot tell from it at the 5% level. "
    "Rows with one seed take no part."
)
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_GIN_KEY = re.compile(r"[A-Za-z_]\w*\.[A-Za-z_]\w*", re.ASCII)
_ACTIVE_IN_MARKDOWN = re.compile(
    r"""[\\`*\[\]|~$#@{}]
    | (?<![A-Za-z0-9])_ | _(?![A-Za-z0-9])  # within a word, an underscore is plain
    | :(?=\S) | (?<=www)\.                  # links and emoji that need no brackets
    | ^[-+=](?![0-9]) """,
    re.VERBOSE | re.IGNORECASE,
)
_ASSETS = ("site.css", "site.js")
_LATEX_SPELLINGS = {
    **{character: f"\\{character}" for character in "#$%&_"},
    # Braces keep these from joining a ligature, or a line break before them.
    **{character: f"{{{character}}}" for character in "[]*`-"},
    "\\": r"\textbackslash{}",
    "{": r"\{",
    "}": r"\}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "–": "--",
    "±": r"$\pm$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}
_TABLE_FIELDS = ("table", "dataset", "protocol", "custom", "supervision")
_ROW_FIELDS = ("model", "label", "configuration_id", "failed", "training_seconds")
_SCORE_FIELDS = ("higher_is_better", "n", "mean", "se", "bold", "best_of_n", "chosen_by_udr")


@dataclass(frozen=True)
class RowDetails:
    label: str
    facts: Sequence[tuple[str, str]]
    command: str | None
    traversal: str | None  # a file name, beside the page


@dataclass(frozen=True)
class Page:
    table: ScoreTable
    cautions: list[str]
    summary: str
    views: Sequence[TableView]
    rows: Sequence[RowDetails]

    @property
    def figure(self) -> str | None:
        return f"{self.table.name}.png" if self.table.columns else None

    @property
    def size(self) -> str:
        rows = self.table.rows
        failed = sum(len(row.failed) for row in rows)
        runs = counted(sum(len(row.records) for row in rows), "run")
        return f"{counted(len(rows), 'row')}, {runs}" + (f", {failed} failed" if failed else "")


@dataclass(frozen=True)
class Leaderboard:
    pages: Sequence[Page]
    overview: Sequence[TableView]
    problems: Sequence[str]


def lay_out(collection: Collection) -> Leaderboard:
    problems = [problem.describe() for problem in collection.problems]
    return Leaderboard(
        [_page(table) for table in collection.tables], overview_views(collection.tables), problems
    )


def _page(table: ScoreTable) -> Page:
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
    return Page(table, views.cautions(table), summary, shown, [_details(table, row) for row in table.rows])


def _details(table: ScoreTable, row: Row) -> RowDetails:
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
    traversal = f"{table.name}-{row.configuration_id}.png" if row.traversal else None
    return RowDetails(
        row.label, [(name, text) for name, text in facts.items() if text], reproduce_command(row), traversal
    )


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


def markdown_files(board: Leaderboard) -> dict[str, str]:
    return _page_files(_environment(escape_markdown), board, "README.md", ".md")


def escape_markdown(text: str) -> str:
    text = _ACTIVE_IN_MARKDOWN.sub(r"\\\g<0>", text.strip())
    text = re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def site_files(board: Leaderboard) -> dict[str, str]:
    assets = {name: (files("dbench.reporting") / "templates" / name).read_text("utf-8") for name in _ASSETS}
    return _page_files(_environment(html.escape), board, "index.html", ".html") | assets


def latex_files(board: Leaderboard) -> dict[str, str]:
    templates = _environment(
        escape_latex,
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        comment_start_string="<#",
        comment_end_string="#>",
    )
    return _page_files(templates, board, "leaderboard.tex", ".tex")


def escape_latex(text: str) -> str:
    """ASCII that any LaTeX engine takes. A character with no spelling shows as its code point."""
    return "".join(_LATEX_SPELLINGS.get(c) or (c if c.isascii() else f"(U+{ord(c):04X})") for c in text)


def _environment(escape: Callable[[str], str], **options: Any) -> jinja2.Environment:
    def finalize(value: Any) -> str:
        return value if isinstance(value, Markup) else escape(printable(str(value)))

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("dbench.reporting"),
        finalize=finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **options,
    )
    templates.globals |= {"BOLD_NOTE": BOLD_NOTE, "FOLDER": FOLDER}
    templates.filters["settings"] = format_settings
    return templates


def _page_files(templates: jinja2.Environment, board: Leaderboard, index: str, suffix: str) -> dict[str, str]:
    """The index under the name `index`, and one file for each table."""
    files = {index: templates.get_template(f"index{suffix}.jinja").render(board=board)}
    for page in board.pages:
        files[f"{FOLDER}/{page.table.name}{suffix}"] = templates.get_template(f"page{suffix}.jinja").render(
            page=page
        )
    return files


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
    is_counted = any(row.parameters is not None for page in board.pages for row in page.table.rows)
    sizes = ("parameters", "own_networks") if is_counted else ()
    writer.writerow([*_TABLE_FIELDS, *_ROW_FIELDS, "score", *_SCORE_FIELDS, *sizes])
    for table in (_table(page.table) for page in board.pages):
        for row in table["rows"]:
            for name, score in (row["scores"] or {"": {"n": 0}}).items():
                lead = [*map(table.get, _TABLE_FIELDS), *map(row.get, _ROW_FIELDS), name]
                writer.writerow(map(_inert, [*lead, *map(score.get, _SCORE_FIELDS), *map(row.get, sizes)]))
    return {"leaderboard.csv": stream.getvalue()}


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, and some split cells at semicolons."""
    if not isinstance(value, str):
        return value
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(("=", "+", "-", "@")) else part
        for part in printable(value).split(";")
    )


def _table(table: ScoreTable) -> dict[str, Any]:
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


def _row(table: ScoreTable, index: int, row: Row) -> dict[str, Any]:
    picks = {
        "best_of_n": row.choose_seed(row.totals(table.criteria)),
        "chosen_by_udr": row.choose_seed(row.udr),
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
        **(
            {} if row.parameters is None else {"parameters": row.parameters, "own_networks": row.own_networks}
        ),
        "hardware": row.hardware,
        "card": row.card or None,
        **({"search": row.search} if row.search else {}),
        "command": reproduce_command(row),
        "scores": scores,
    }
