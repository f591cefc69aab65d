"""The model card: what a submitter says about a row, and the README.md that shows it."""

import re
from collections.abc import Mapping
from typing import Any

from dbench.config.spec import plain
from dbench.errors import InputError
from dbench.reporting.factors import row_factors
from dbench.reporting.terminal import format_titled
from dbench.results.row import Row
from dbench.results.wording import format_parameters, format_search, format_seeds, format_settings, printable

SETTINGS_NAME = "settings.gin"
_MAX_LENGTH = 2000


def checked_card(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that were given, which replace those of an earlier submission."""
    card = {name: value for name, value in fields.items() if value is not None}
    if card.get("settings_tried", 1) < 1:
        raise InputError("--settings-tried counts the submitted setting too, so it is at least 1.")
    for name, value in card.items():
        if isinstance(value, str):
            if len(value) > _MAX_LENGTH:
                raise InputError(f"--{name} is over {_MAX_LENGTH:,} characters long. Shorten it.")
            card[name] = "\n".join(map(printable, value.strip().splitlines()))
    return card


def card_as_markdown(row: Row, card: Mapping[str, Any], picture: str | None) -> str:
    """The names in the heading and the command have been checked. All other text stands in code blocks."""
    spec = row.spec
    model, dataset, protocol = spec.model["name"], spec.dataset["name"], spec.protocol["name"]
    failed = [record["seed"] for record in row.failed]
    code = spec.model["source_digest"]
    facts = {
        "Authors": card["authors"],
        "Source": card["source"],
        "Code": f"plugin, digest {code[:16]}" if code else f"built in, version {spec.model['version']}",
        "Supervision": spec.model["supervision"],
        **({"Weights digest": spec.model["weights_digest"]} if "weights_digest" in spec.model else {}),
        "Settings": format_settings(plain(spec.model["settings"])) or "none",
        **({"Parameters": format_parameters(row)} if row.parameters is not None else {}),
        "Settings tried": card["settings_tried"],
        **({"Search": format_search(row.search)} if row.search else {}),
        "Seeds": format_seeds(range(len(row.records))),
        "Failed seeds": format_seeds(failed) or "none",
    }
    plugin = " --plugin FILE" if code else ""
    blocks = [
        f"# `{model}` on `{dataset}`, protocol `{protocol}`",
        _fenced(card["description"]) if card["description"] else "",
        _fenced(
            "\n".join(f"{name}: {printable(str(value or 'not stated'))}" for name, value in facts.items())
        ),
        _fenced(format_titled(factors)) if (factors := row_factors(row)) else "",
        f"![Latent traversals of the first seed that succeeded]({picture})" if picture else "",
        "To train it again, from this folder:",
        _fenced(
            f"dbench run{plugin} --model {model} --dataset {dataset} --protocol {protocol} "
            f"--seeds {len(row.records)} --gin-file {SETTINGS_NAME} --out ~/dbench-results"
        ),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
