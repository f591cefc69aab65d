"""A leaderboard's text in each format.

Every value that a template prints is escaped for its format, unless marked safe.
"""

import csv
import functools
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
_MEASURED = (
    "These tables measure how well a model separates what varies in a dataset, such as hue or size, "
    "into one latent variable each."
)
_MANUAL = ("metrics", "models", "datasets", "configuration", "leaderboards")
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
    "²": "$^2$",
    "±": r"$\pm$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "†": r"$\dagger$",
    **{letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδεζηθκμνξπρστφχψω"},
    "λ": r"$\lambda$",
}
_TABLE_FIELDS = ("table", "dataset", "protocol", "custom", "supervision")
_CONDITION_FIELDS = ("split", "labels")  # null where they do not apply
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


@functools.lru_cache(maxsize=1024)
def _breakable(text: str) -> Markup:
    """HTML in which a long name may wrap between its words."""
    marked = re.sub(r"\S{19,}", lambda name: re.sub(r"(?<=[_=/])", "\n", name[0]), printable(text))
    return Markup("<wbr>").join(marked.split("\n"))


def _circles(dots: Iterable[tuple[float, float]], height: int) -> Markup:
    return Markup("".join(f'<circle cx="{x:.1%}" cy="{y * height:.1f}" r="2.5"/>' for x, y in dots))


def latex_files(board: Leaderboard) -> dict[str, str]:
    return _page_files(_latex_environment(), board, "leaderboard.tex", ".tex")


def latex_table(
    view: TableView, label: str, cautions: Sequence[str] = (), verbatim: Sequence[str] = ()
) -> str:
    """Its caption is the view's title. The `verbatim` texts are LaTeX already, wherever they stand."""
    template = _latex_environment(tuple(verbatim)).get_template("view.tex.jinja")
    return template.render(view=view, label=label, caption="", cautions=list(cautions)).strip()


@functools.cache
def _latex_environment(verbatim: tuple[str, ...] = ()) -> jinja2.Environment:
    kept = sorted(filter(None, map(printable, verbatim)), key=len, reverse=True)
    pattern = re.compile(f"({'|'.join(map(re.escape, kept)) or '(?!)'})")

    def escape(text: str, slash: str = "/") -> str:
        if re.fullmatch(r"-[\d.]+( ± .*)?", text):  # a score's minus sign, which is no hyphen
            return f"$-${escape_latex(text[1:])}"
        parts = enumerate(pattern.split(text))
        return "".join(part if index % 2 else escape_latex(part).replace("/", slash) for index, part in parts)

    templates = _environment(
        escape,
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        comment_start_string="<#",
        comment_end_string="#>",
    )
    templates.filters["stacked"] = lambda text: Markup(escape(printable(text), r"/\\"))
    return templates


def escape_latex(text: str) -> str:
    """ASCII that any LaTeX engine takes. A character with no spelling shows as its code point."""
    return "".join(_LATEX_SPELLINGS.get(c) or (c if c.isascii() else f"(U+{ord(c):04X})") for c in text)


@functools.cache  # compiling the templates takes longer than filling them
def _environment(escape: Callable[[str], str], **options: Any) -> jinja2.Environment:
    def finalize(value: Any) -> str:
        return value if isinstance(value, Markup) else escaped(str(value))

    escaped = functools.lru_cache(maxsize=4096)(lambda text: Markup(escape(printable(text))))

    templates = jinja2.Environment(
        autoescape=True,  # so that a macro's text is Markup, which `finalize` does not escape again
        loader=jinja2.PackageLoader("dbench.reporting"),
        finalize=finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **options,
    )
    templates.globals |= {"FOLDER": FOLDER, "MANUAL": _MANUAL, "MEASURED": _MEASURED}
    templates.filters["as_html"] = lambda text: Markup.escape(printable(text))  # for tags within Markdown
    templates.filters["breakable"] = _breakable
    templates.filters["percent"] = lambda share: Markup(f"{share:.1%}")
    templates.filters["circles"] = _circles
    templates.filters["settings"] = format_settings
    return templates


def _page_files(templates: jinja2.Environment, board: Leaderboard, index: str, suffix: str) -> dict[str, str]:
    """The index under the name `index`, and one file for each page."""
    files = {index: templates.get_template(f"index{suffix}.jinja").render(board=board)}
    for page in (*board.pages, *board.spans):
        files[f"{FOLDER}/{page.name}{suffix}"] = templates.get_template(f"page{suffix}.jinja").render(
            page=page, board=board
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
    tables = {page.name: _table(page.table) for page in board.pages}
    found = {"leaderboard.csv": _means_csv(list(tables.values())), "runs.csv": _runs_csv(board)}
    for page in (*board.pages, *board.spans):
        found[f"{FOLDER}/{page.name}.csv"] = _means_csv([tables[table.name] for table in page.tables])
        found[f"{FOLDER}/{page.name}-seeds.csv"] = _seeds_csv(page.tables)
    return found


def _seeds_csv(tables: Sequence[ScoreTable]) -> str:
    scores = list(dict.fromkeys(column.score for table in tables for column in table.columns))
    lines = (
        [table.name, row.label, one["seed"], one["status"], *map(one["scores"].get, scores)]
        for table in tables
        for row in table.rows
        for one in row.records
    )
    return _csv(["table", "label", "seed", "status", *scores], lines)


def _means_csv(tables: Sequence[dict[str, Any]]) -> str:
    """One line for each score of each row. A row with no score has one line, so that its failures show."""
    is_counted = any("parameters" in row for table in tables for row in table["rows"])
    sizes = ("parameters", "own_networks") if is_counted else ()
    lines = [
        [
            *map(table.get, _TABLE_FIELDS),
            *map(row.get, _ROW_FIELDS),
            name,
            *map(score.get, _SCORE_FIELDS),
            *map(row.get, sizes),
            score.get("tied"),
            *map(table.get, _CONDITION_FIELDS),
        ]
        for table in tables
        for row in table["rows"]
        for name, score in (row["scores"] or {"": {"n": 0}}).items()
    ]
    return _csv(
        [*_TABLE_FIELDS, *_ROW_FIELDS, "score", *_SCORE_FIELDS, *sizes, "tied", *_CONDITION_FIELDS], lines
    )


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
                    "labels": table.labels,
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
    if value is None or isinstance(value, (float, int)):
        return value
    return _inert_text(value if isinstance(value, str) else json.dumps(value))


@functools.lru_cache(maxsize=1024)
def _inert_text(text: str) -> str:
    """A spreadsheet would run text that starts like a formula, and some split cells at semicolons."""
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(("=", "+", "-", "@")) else part
        for part in printable(text).split(";")
    )


def _table_fields(table: ScoreTable) -> dict[str, Any]:
    values = (table.name, table.dataset, table.protocol, table.custom, table.supervision)
    return dict(zip(_TABLE_FIELDS, values, strict=True))


def _table(table: ScoreTable) -> dict[str, Any]:
    marks = {column.score: table.marks(column) for column in table.columns}
    return {
        **_table_fields(table),
        **{name: getattr(table, name) for name in _CONDITION_FIELDS},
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
