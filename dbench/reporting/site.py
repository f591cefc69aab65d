"""The leaderboard as a static site that works from a folder, with no server and no network."""

import html
from importlib.resources import files

from dbench.reporting.pages import Leaderboard
from dbench.reporting.templating import environment, page_files

ASSETS = ("site.css", "site.js")


def site_files(board: Leaderboard) -> dict[str, str]:
    assets = {name: (files("dbench.reporting") / "templates" / name).read_text("utf-8") for name in ASSETS}
    return page_files(environment(html.escape), board, "index.html", ".html") | assets
