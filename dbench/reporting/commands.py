"""The command that reproduces a row. It is only ever shown, but somebody will paste it."""

import re
import shlex

from dbench.reporting.rows import Row

_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_GIN_KEY = re.compile(r"[A-Za-z_]\w*\.[A-Za-z_]\w*", re.ASCII)


def reproduce_command(row: Row) -> str | None:
    """None if a stored name could be read as a flag or as gin code, which no quoting would prevent."""
    record = row.records[0]
    bindings = {**record["dataset"]["overrides"], **record["protocol"]["overrides"], **row.overrides}
    metrics = {name: metric for one in row.ok for name, metric in one["metrics"].items()}
    names = {kind: record[kind]["name"] for kind in ("model", "dataset", "protocol")}
    code = {record["networks"]["name"]: record["networks"], names["model"]: row.model, **metrics}
    if not all(map(_NAME.fullmatch, [*names.values(), *code])) or not all(map(_GIN_KEY.fullmatch, bindings)):
        return None
    words = ["dbench", "run"]
    for kind, name in names.items():
        words += [f"--{kind}", name]
    words += ["--seeds", _seeds_flag(row.seeds)]
    if row.ok:
        words += ["--metrics", ",".join(metrics) or "none"]
    for key, value in sorted(bindings.items()):
        words += ["--bind", f"{key}={value!a}"]
    # One file may hold several of them. Records do not name files, so each is called after its content.
    plugins = {one["source_digest"]: name for name, one in code.items() if one["source_digest"]}
    if row.model["source_digest"]:
        plugins[row.model["source_digest"]] = names["model"]
    for name in plugins.values():
        words += ["--plugin", f"{name}.py"]
    return shlex.join(words)


def _seeds_flag(seeds: list[int]) -> str:
    if seeds[-1] - seeds[0] != len(seeds) - 1:
        return ",".join(map(str, seeds))
    return str(len(seeds)) if seeds[0] == 0 else f"{seeds[0]}-{seeds[-1]}"
