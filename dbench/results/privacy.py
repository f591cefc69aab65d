"""Records are meant to be published, so error text loses its paths before it enters one."""

import re

_FOLDERS = re.compile(r"""(?<![\w.)\]])(?:~|[A-Za-z]:)?(?:[/\\]+[^\s/\\'"][^/\\'"\n]*)+[/\\]+(?=[^\s/\\])""")
_MAX_LENGTH = 500


def without_paths(text: str) -> str:
    return _FOLDERS.sub("", text[:_MAX_LENGTH])
