"""Filling the templates. Every value that a template prints is escaped for its format, unless marked safe."""

from collections.abc import Callable
from typing import Any

import jinja2
from markupsafe import Markup

from dbench.reporting.pages import BOLD_NOTE, FOLDER, Leaderboard
from dbench.reporting.text import format_settings, printable


def environment(escape: Callable[[str], str], **options: Any) -> jinja2.Environment:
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


def page_files(templates: jinja2.Environment, board: Leaderboard, index: str, suffix: str) -> dict[str, str]:
    """The index under the name `index`, and one file for each table."""
    files = {index: templates.get_template(f"index{suffix}.jinja").render(board=board)}
    for page in board.pages:
        files[f"{FOLDER}/{page.table.name}{suffix}"] = templates.get_template(f"page{suffix}.jinja").render(
            page=page
        )
    return files
