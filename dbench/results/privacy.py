"""Records are meant to be published, so their free text loses its paths."""

import re
from typing import Any

from dbench.config.paths import in_every_text, is_rooted

_FOLDERS = re.compile(r"""(?<![\w.)\]])(?:~|[A-Za-z]:)?(?:[/\\]+[^\s/\\'"][^/\\'"\n]*)+[/\\]+(?=[^\s/\\])""")
_MAX_LENGTH = 500


def without_paths(text: str) -> str:
    return _FOLDERS.sub("", text[:_MAX_LENGTH])


def publishable(record: dict[str, Any]) -> dict[str, Any]:
    """Without the paths in what a plugin may have said of itself."""

    def cleaned(text: str) -> str:
        return _FOLDERS.sub("", text).lstrip(".") if is_rooted(text) else text

    return record | {name: in_every_text(cleaned, record[name]) for name in ("facts", "notices")}
