"""The leaderboard as LaTeX: a document, and one fragment for each table that a paper can `\\input`."""

from dbench.reporting.pages import Leaderboard
from dbench.reporting.templating import environment, page_files

_SPELLINGS = {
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


def latex_files(board: Leaderboard) -> dict[str, str]:
    templates = environment(
        escape,
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        comment_start_string="<#",
        comment_end_string="#>",
    )
    return page_files(templates, board, "leaderboard.tex", ".tex")


def escape(text: str) -> str:
    """ASCII that any LaTeX engine takes. A character with no spelling shows as its code point."""
    return "".join(_SPELLINGS.get(c) or (c if c.isascii() else f"(U+{ord(c):04X})") for c in text)
