"""The leaderboard as Markdown."""

import re

from dbench.reporting.pages import Leaderboard
from dbench.reporting.templating import environment, page_files

_ACTIVE = re.compile(
    r"""[\\`*\[\]|~$#@{}]
    | (?<![A-Za-z0-9])_ | _(?![A-Za-z0-9])  # within a word, an underscore is plain
    | :(?=\S) | (?<=www)\.                  # links and emoji that need no brackets
    | ^[-+=](?![0-9]) """,
    re.VERBOSE | re.IGNORECASE,
)


def markdown_files(board: Leaderboard) -> dict[str, str]:
    return page_files(environment(escape), board, "README.md", ".md")


def escape(text: str) -> str:
    text = _ACTIVE.sub(r"\\\g<0>", text.strip())
    text = re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
