"""The findings of `dbench data info` as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from tabulate import tabulate

_SHOWN_LABELS = 8


def format_findings(findings: Mapping[str, Any]) -> str:
    title = f"{findings['name']}: {findings['summary']}" if findings.get("summary") else findings["name"]
    lines = [*_status(findings), *(_contents(findings) if findings["present"] else ())]
    parts = [title, tabulate(lines, tablefmt="plain", disable_numparse=True)]
    if findings.get("factors"):
        rows = map(_factor_row, findings["factors"])
        parts.append(tabulate(rows, ["factor", "kind", "values", "which"], disable_numparse=True))
    return "\n\n".join(parts)


def _status(findings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if "obtained" not in findings:
        return
    on_disk = f", {findings['bytes'] / 1e6:,.1f} MB on disk" if findings["bytes"] else ""
    yield "Present", f"yes ({findings['obtained']}{on_disk})" if findings["present"] else "no"
    if findings["licence"]:
        yield "Licence", findings["licence"]
    if not findings["present"]:
        yield "Size", findings["size"]
        fetch = f"`dbench data fetch {findings['name']}`"
        if findings["obtained"] == "downloaded":
            yield "To get it", f"Run {fetch}. Or by hand: {findings['instructions']}"
        else:
            yield "To get it", f"{findings['instructions']} Then run {fetch}."


def _contents(findings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    count = findings["images"]

    def sampled(examined: int) -> str:
        return f" (in a random sample of {examined:,})" if examined < count else ""

    (low, high), among = findings["pixel_range"], sampled(findings["images_examined"])
    if findings["holds_images"]:
        shape = " x ".join(map(str, findings["image_shape"]))
        yield "Images", f"{count:,} of {shape} (height x width x channels)"
        yield "Pixel range", f"{low} to {high}, mean {findings['pixel_mean']:.1f}{among}"
        yield "Duplicate images", _duplicates(findings, "image") + among
    else:
        yield "Rows", f"{count:,} of {findings['image_shape'][1]:,} real values"
        yield "Range", f"{low:.4g} to {high:.4g}, mean {findings['pixel_mean']:.4g}{among}"
        yield "Sd of a column", "{:.3g} to {:.3g}".format(*findings["column_sd_range"])
        yield "Duplicate rows", _duplicates(findings, "row") + among
    yield "Splits", ", ".join(f"{name} {size:,}" for name, size in findings["splits"].items()) or "none"
    if findings["factors"]:
        if findings["grid_size"]:
            yield "Grid", f"{findings['combinations']:,} of {findings['grid_size']:,} combinations occur"
        yield "Constant factors", ", ".join(findings["constant_factors"]) or "none"
        pairs = [
            f"{' and '.join(pair['factors'])} (Cramér's V {pair['cramers_v']:.2f})"
            for pair in findings["correlated_factors"]
        ]
        yield (
            "Correlated factors",
            ("; ".join(pairs) or "none found") + sampled(findings["factor_rows_examined"]),
        )
    else:
        yield "Factors", "none, so only label-free metrics apply"
    yield "Fingerprint", findings["fingerprint"][:16]
    if "contact_sheet" in findings:
        yield "Contact sheet", findings["contact_sheet"]


def _duplicates(findings: Mapping[str, Any], noun: str) -> str:
    if not findings["duplicate_images"]:
        return "none"
    original, copy = findings["duplicate_example"]
    text = f"{findings['duplicate_images']:,} ({noun} {copy} repeats {noun} {original})"
    if count := findings["duplicates_with_other_factors"]:
        text += f"; {count:,} with other factor values"
    if count := findings["duplicates_across_splits"]:
        text += f"; {count:,} both trained on and held out"
    return text


def _factor_row(factor: Mapping[str, Any]) -> list[str]:
    labels = factor["labels"]
    if len(labels) > _SHOWN_LABELS:
        labels = [*labels[: _SHOWN_LABELS - 2], "...", labels[-1]]
    which = ", ".join(labels) or "{:g} to {:g}".format(*factor["range"])
    return [factor["name"], factor["kind"] + ", cyclic" * factor["cyclic"], f"{factor['values']:,}", which]
