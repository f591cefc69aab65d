"""Where records are when no folder is named."""

from pathlib import Path

from dbench.errors import InputError

RESULTS = Path("results")


def committed_records() -> Path | None:
    """leaderboards/records of the checkout that holds the working directory."""
    here = Path.cwd()
    for depth, folder in enumerate([here, *here.parents]):
        if (folder / "leaderboards" / "records").is_dir():
            return Path(*[".."] * depth, "leaderboards", "records")
    return None


def local_results() -> Path:
    if not RESULTS.is_dir():
        raise InputError("There is no results folder here. Name one, or make one with `dbench run`.")
    return RESULTS
