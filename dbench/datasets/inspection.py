"""What a dataset holds, and what in it would mislead a score: for `dbench data info`."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tabulate import tabulate

from dbench.datasets.dataset import Dataset
from dbench.datasets.storage import image_slabs
from dbench.errors import InputError
from dbench.files import replacing
from dbench.metrics.columns import relabel

_MAX_PIXEL_BYTES = 2**31  # read for the pixel range and the duplicates
_MAX_IMAGES = 1_000_000
_MAX_FACTOR_ROWS = 100_000
_MAX_LEVELS = 20
_NOTABLE_ASSOCIATION = 0.2
_SHOWN_LABELS = 8
_SHEET_COLUMNS, _SHEET_ROWS, _TILE_SIDE, _TILE_GAP = 12, 8, 96, 2


def inspect_dataset(dataset: Dataset) -> dict[str, Any]:
    labels = dataset.factors[dataset.labelled(np.arange(len(dataset)))]
    factors = [_describe_factor(dataset, labels, column) for column in range(len(dataset.factor_names))]
    is_grid = factors and not dataset.continuous_factors
    return {
        "name": dataset.name,
        "fingerprint": dataset.fingerprint,
        "holds_images": dataset.holds_images,
        "images": len(dataset),
        "image_shape": [int(size) for size in dataset.image_shape],
        **_inspect_pixels(dataset),
        **({} if dataset.holds_images else {"column_sd_range": _column_sd_range(dataset)}),
        "splits": {name: len(rows) for name, rows in dataset.splits.items()},
        "labelled": len(labels) if factors else 0,
        "factors": factors,
        "combinations": len(np.unique(labels, axis=0)) if is_grid else None,
        "grid_size": math.prod(factor["values"] for factor in factors) if is_grid else None,
        "constant_factors": [factor["name"] for factor in factors if factor["values"] == 1],
        "factor_rows_examined": min(len(labels), _MAX_FACTOR_ROWS),
        "correlated_factors": _correlated_factors(dataset, labels),
    }


def write_contact_sheet(dataset: Dataset, path: Path) -> None:
    """A fixed random choice of the images. Other than 3 or 4 channels are averaged to grey."""
    rows = _sample(len(dataset), _SHEET_COLUMNS * _SHEET_ROWS)
    height, width, channels = dataset.image_shape
    longest = max(height, width)
    scale = _TILE_SIDE // longest or _TILE_SIDE / longest
    size = max(1, round(width * scale)), max(1, round(height * scale))
    resampling = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS
    across, down = (side + _TILE_GAP for side in size)
    columns = min(len(rows), _SHEET_COLUMNS)
    sheet = Image.new(
        "RGB", (columns * across + _TILE_GAP, math.ceil(len(rows) / columns) * down + _TILE_GAP), "grey"
    )
    for place, pixels in enumerate(itertools.chain.from_iterable(image_slabs(dataset, rows))):
        shown = (
            pixels[..., :3] if channels in (3, 4) else pixels.mean(axis=2, dtype=np.float32).astype(np.uint8)
        )
        row, column = divmod(place, columns)
        corner = _TILE_GAP + column * across, _TILE_GAP + row * down
        sheet.paste(Image.fromarray(shown).resize(size, resampling), corner)
    try:
        with replacing(path) as temporary:
            sheet.save(temporary)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot write {path} ({error}). Give --contact-sheet another .png file.") from error


def _sample(count: int, limit: int) -> NDArray[np.intp]:
    return np.sort(np.random.default_rng(0).choice(count, min(count, limit), replace=False))


def _inspect_pixels(dataset: Dataset) -> dict[str, Any]:
    image_bytes = math.prod(dataset.image_shape)
    rows = _sample(len(dataset), min(_MAX_IMAGES, max(1, _MAX_PIXEL_BYTES // image_bytes)))
    low, high, total, digests = math.inf, -math.inf, 0.0, bytearray()
    for slab in image_slabs(dataset, rows):
        low, high = min(low, slab.min().item()), max(high, slab.max().item())
        total += float(slab.sum(dtype=np.float64))
        digests += b"".join(hashlib.sha256(image.tobytes()).digest()[:16] for image in slab)
    _, first, groups = np.unique(np.frombuffer(digests, "V16"), return_index=True, return_inverse=True)
    originals = rows[first[groups]]
    copies, originals = rows[originals != rows], originals[originals != rows]
    is_training = np.isin(np.arange(len(dataset)), dataset.training_rows)
    return {
        "images_examined": len(rows),
        "pixel_range": [low, high],
        "pixel_mean": total / (len(rows) * image_bytes),
        "duplicate_images": len(copies),
        "duplicate_example": [int(originals[0]), int(copies[0])] if len(copies) else None,
        "duplicates_with_other_factors": int(
            (np.abs(dataset.factors[copies] - dataset.factors[originals]) > 0).any(axis=1).sum()
        ),
        "duplicates_across_splits": int((is_training[copies] != is_training[originals]).sum()),
    }


def _column_sd_range(dataset: Dataset) -> list[float]:
    rows = _sample(len(dataset), 2**24 // dataset.image_shape[1])
    spreads = dataset.images(rows).std(axis=0, dtype=np.float64)
    return [float(spreads.min()), float(spreads.max())]


def _describe_factor(dataset: Dataset, labels: NDArray[Any], column: int) -> dict[str, Any]:
    name, levels = dataset.factor_names[column], np.unique(labels[:, column])
    return {
        "name": name,
        "kind": "continuous" if name in dataset.continuous_factors else "discrete",
        "cyclic": name in dataset.cyclic_factors,
        "values": len(levels),
        "range": [levels[0].item(), levels[-1].item()],
        "labels": list(getattr(dataset, "class_labels", {}).get(name, {}).values()),
    }


def _correlated_factors(dataset: Dataset, labels: NDArray[Any]) -> list[dict[str, Any]]:
    """Pairs whose Cramér's V is notable and beyond chance. Unlike Pearson's r, it suits unordered classes."""
    from scipy.stats import contingency

    factors = labels[_sample(len(labels), _MAX_FACTOR_ROWS)]
    # Few enough levels for about five rows in each cell of a pair's table.
    most = int(np.clip(math.sqrt(len(factors) / 5), 2, _MAX_LEVELS))
    classes = [_few_classes(column, most) for column in factors.T]
    pairs = list(itertools.combinations([n for n, column in enumerate(classes) if column.any()], 2))
    found = []
    for one, other in pairs:
        counts = contingency.crosstab(classes[one], classes[other]).count
        association, chance = contingency.association(counts), contingency.chi2_contingency(counts, False)
        if association >= _NOTABLE_ASSOCIATION and chance.pvalue < 0.01 / len(pairs):
            names = [dataset.factor_names[one], dataset.factor_names[other]]
            found.append({"factors": names, "cramers_v": float(association)})
    return found


def _few_classes(column: NDArray[Any], most: int) -> NDArray[np.intp]:
    ranks = relabel(column)
    count = ranks.max() + 1
    is_few = count <= min(_MAX_LEVELS, len(column) / 2)
    return ranks if is_few else relabel(ranks * most // count)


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

    def sampled(examined: int, count: int = count) -> str:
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
        if findings["labelled"] < count:
            yield "Labelled", f"{findings['labelled']:,} of {count:,}; only these are scored"
        if findings["grid_size"]:
            yield "Grid", f"{findings['combinations']:,} of {findings['grid_size']:,} combinations occur"
        yield "Constant factors", ", ".join(findings["constant_factors"]) or "none"
        pairs = [
            f"{' and '.join(pair['factors'])} (Cramér's V {pair['cramers_v']:.2f})"
            for pair in findings["correlated_factors"]
        ]
        yield (
            "Correlated factors",
            ("; ".join(pairs) or "none found")
            + sampled(findings["factor_rows_examined"], findings["labelled"]),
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
