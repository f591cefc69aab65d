"""A leaderboard's text in each format.

Every value that a template prints is escaped for its format, unless marked safe.
"""

import csv
import html
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from dbench.reporting.pages import FOLDER, Leaderboard, reproduce_command
from dbench.reporting.tables import Mark, ScoreTable, reference_scores
from dbench.reporting.views import TableView
from dbench.results.row import Row, prefixed
from dbench.results.wording import format_settings, printable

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
    "†": r"$\dagger$",
    **{letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδεζηθκμνξπρστφχψω"},
    "λ": r"$\lambda$",
}
_TABLE_FIELDS = ("table", "dataset", "protocol", "custom", "supervision")
_ROW_FIELDS = ("model", "label", "configuration_id", "failed", "training_seconds")
_SCORE_FIELDS = ("higher_is_better", "n", "mean", "se", "bold", "best_of_n", "chosen_by_udr")


def markdown_files(board: Leaderboard) -> dict[str, str]:
    return _page_files(_environment(escape_markdown), board, "README.md", ".md")


def escape_markdown(text: str) -> str:
    text = _ACTIVE_IN_MARKDOWN.sub(r"\\\g<0>", text.strip())
    text = re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def site_files(board: Leaderboard) -> dict[str, str]:
    assets = {name: (files("dbench.reporting") / "templates" / name).read_text("utf-8") for name in _ASSETS}
    return _page_files(_environment(html.escape), board, "index.html", ".html") | assets


def _breakable(text: str) -> Markup:
    """HTML in which a long name may wrap between its words."""
    marked = re.sub(r"\S{19,}", lambda name: re.sub(r"(?<=[_=/])", "\n", name[0]), printable(text))
    return Markup("<wbr>").join(marked.split("\n"))


def latex_files(board: Leaderboard) -> dict[str, str]:
    return _page_files(_latex_environment(), board, "leaderboard.tex", ".tex")


def latex_table(view: TableView, label: str) -> str:
    template = _latex_environment().get_template("view.tex.jinja")
    return template.render(view=view, label=label, caption="", cautions=[]).strip()


def _latex_environment() -> jinja2.Environment:
    return _environment(
        escape_latex,
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        comment_start_string="<#",
        comment_end_string="#>",
    )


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
    templates.globals["FOLDER"] = FOLDER
    templates.filters["as_html"] = lambda text: Markup.escape(printable(text))  # for tags within Markdown
    templates.filters["breakable"] = _breakable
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
    return {"leaderboard.csv": _means_csv(board), "runs.csv": _runs_csv(board)}


def _means_csv(board: Leaderboard) -> str:
    """One line for each score of each row. A row with no score has one line, so that its failures show."""
    is_counted = any(row.parameters is not None for page in board.pages for row in page.table.rows)
    sizes = ("parameters", "own_networks") if is_counted else ()
    lines = [
        [
            *map(table.get, _TABLE_FIELDS),
            *map(row.get, _ROW_FIELDS),
            name,
            *map(score.get, _SCORE_FIELDS),
            *map(row.get, sizes),
            score.get("tied"),
        ]
        for table in (_table(page.table) for page in board.pages)
        for row in table["rows"]
        for name, score in (row["scores"] or {"": {"n": 0}}).items()
    ]
    return _csv([*_TABLE_FIELDS, *_ROW_FIELDS, "score", *_SCORE_FIELDS, *sizes, "tied"], lines)


def _runs_csv(board: Leaderboard) -> str:
    """One line for each seed: which run it is, its scores, then its settings by their gin names."""
    runs = []
    for table in (page.table for page in board.pages):
        shared = table.facts
        for row in table.rows:
            for record in row.records:
                about = {
                    **_table_fields(table),
                    "model": row.model["name"],
                    "label": row.label,
                    "configuration_id": row.configuration_id,
                    **{key: record[key] for key in ("seed", "id", "status")},
                    "model_version": row.model["version"],
                    "training_seconds": record["timings"].get("training_seconds"),
                    "hardware": record["environment"].get("hardware"),
                    "udr": row.udr.get(record["id"]),
                }
                own = prefixed(row.model["name"], row.model["settings"])
                runs.append(
                    (about, record["scores"], shared | prefixed("training", record["training"]) | own)
                )
    # A column is its part and its name, so that a plugin's score called `seed` replaces nothing.
    facts, scores, settings = (dict.fromkeys(name for run in runs for name in run[part]) for part in range(3))
    columns = [(part, name) for part, names in enumerate((facts, scores, sorted(settings))) for name in names]
    lines = ([run[part].get(name) for part, name in columns] for run in runs)
    return _csv([name for _, name in columns], lines)


def _csv(headings: Sequence[str], lines: Iterable[Sequence[Any]]) -> str:
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(_inert, line) for line in [headings, *lines])
    return stream.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, and some split cells at semicolons."""
    if isinstance(value, list | tuple | dict):
        value = json.dumps(value)
    if not isinstance(value, str):
        return value
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(("=", "+", "-", "@")) else part
        for part in printable(value).split(";")
    )


def _table_fields(table: ScoreTable) -> dict[str, Any]:
    values = (table.name, table.dataset, table.protocol, table.custom, table.supervision)
    return dict(zip(_TABLE_FIELDS, values, strict=True))


def _table(table: ScoreTable) -> dict[str, Any]:
    marks = {column.score: table.marks(column) for column in table.columns}
    return {
        **_table_fields(table),
        "title": table.title,
        "main_score": table.main_column and table.main_column.score,
        "settings": table.facts,
        "references": reference_scores(table),
        "rows": [
            _row(table, row, {score: one[index] for score, one in marks.items()})
            for index, row in enumerate(table.rows)
        ],
    }


def _row(table: ScoreTable, row: Row, marks: dict[str, Mark | None]) -> dict[str, Any]:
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
            "bold": marks[column.score] == "best",
            "tied": marks[column.score] == "tied",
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
