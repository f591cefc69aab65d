"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy; the command line exits with status 2."""


class ScoreWarning(UserWarning):
    """A notice about a score, as Python's `warnings` carries it."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or all of them when none is near."""
    choices = sorted(choices)
    near = difflib.get_close_matches(word.lower(), choices, n=3, cutoff=0.6)
    if near:
        return f"Did you mean {' or '.join(near)}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There is none to choose from."
