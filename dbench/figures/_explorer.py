"""`dbench explore`: a trained run as one page that needs nothing else. Its parts are in `templates/`."""

import base64
import hashlib
import io
import math
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path, PureWindowsPath
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.colors import Colormap, to_hex
from PIL import Image

from dbench import __version__
from dbench.config.spec import RunSpec
from dbench.datasets.dataset import Dataset
from dbench.datasets.few_labels import scoring_notice
from dbench.errors import InputError
from dbench.evaluation.representations import in_batches
from dbench.evaluation.trained import Unfinished, dataset_of, open_run
from dbench.figures._drawing import as_rgb, colours_of, number
from dbench.figures._latents import Latents
from dbench.figures._run import Encoded, ShownFactor, curve_axis, factors_of, sample_name
from dbench.files import write_text, writing
from dbench.inputs.options import user_path
from dbench.metrics.columns import Floats, Indices, divide, standardise
from dbench.metrics.contract import NotApplicable
from dbench.metrics.verdicts import FactorValues
from dbench.results.wording import counted, printable, shortened

SAMPLES = 1000
_CARDS = 20
_SCATTERED = 64  # latents
_STARTS = 8
_STEPS = 15
_STRIP_COLUMNS, _STRIP_ROWS = 8, 2
_LONGEST_TEXT = 1000
_PICTURE_BYTES = 6_000_000  # base64 adds a third
# (longest side, WebP quality or None for lossless), from the best looking to the smallest
_QUALITIES = ((128, None), (128, 90), (128, 75), (96, 70), (64, 70), (48, 50), (32, 50))
_PROBED = 40  # pictures, to estimate the size of all


def explore(run: str, out: Path, by: str | None, source: str | None, replace: bool) -> str:
    """Writes the page, and says what it holds of the data."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The explorer is a web page, so {out} would be misnamed. End the name with .html.")
    with writing(out):
        if out.exists() and not replace and not _is_sealed(out):
            raise InputError(
                f"{out} is not as `dbench explore` left it, and was kept. Choose another name, or give --replace."
            )
    opened = open_run(run, source, by, current=False)
    about = _about(opened.spec)
    if not opened.folder.record.exists():
        about += f" It is {Unfinished(opened.folder).description}."
    elif opened.folder.path != user_path(run) and len(list(opened.folder.path.parent.glob("seed-*"))) > 1:
        about += " This seed was chosen as the best of several."
    encoded = Encoded(opened.model, dataset_of(opened.spec, source))
    try:
        content = content_of(encoded, opened.spec.evaluation["rows"], opened.spec.seed)
    except NotApplicable as reason:
        raise InputError(f"There is nothing to explore: {reason}. Give another seed.") from None
    title = f"What {opened.spec.model['name']} learnt from {opened.spec.dataset['name']}"
    page = render(content | {"title": title, "about": about})
    with writing(out):
        write_text(out, page + _seal(page.encode()).decode())
    return str(_plain(content["held"]))


def _about(spec: RunSpec) -> str:
    changed = ", with changes" if spec.protocol["custom"] else ""
    return f"Seed {spec.seed}, {counted(spec.steps, 'training step')}, protocol {spec.protocol['name']}{changed}."


def _seal(page: bytes) -> bytes:
    """The last line of a page, by which it is known to be ours and unedited."""
    return f"<!-- dbench explore {hashlib.sha256(page).hexdigest()} -->\n".encode()


def _is_sealed(path: Path) -> bool:
    content, length = path.read_bytes(), len(_seal(b""))
    return content[-length:] == _seal(content[:-length])


def render(content: dict[str, Any]) -> str:
    folder = files("dbench.figures") / "templates"
    template, style, script = (
        (folder / f"explorer.{kind}").read_text(encoding="utf-8") for kind in ("html.jinja", "css", "js")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["percent"] = "{:.0%}".format
    environment.filters["hashed"] = lambda text: _base64(hashlib.sha256(text.encode()).digest())
    return environment.from_string(template).render(
        {name: part if name == "pictures" else _plain(part) for name, part in content.items()},
        style=Markup(style),
        script=Markup(script),
        version=__version__,
    )


def _plain(value: Any) -> Any:
    """With each text as one line of bounded length. An id or a label that is a full path loses its folders."""
    if isinstance(value, str):
        path = PureWindowsPath(value.removeprefix("~"))  # which reads slashes of both kinds
        return printable(shortened(path.name if path.root and path.name else value, _LONGEST_TEXT))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def content_of(encoded: Encoded, scored: int, seed: int) -> dict[str, Any]:
    """All that the page shows. A sample is known by its place among those shown."""
    dataset, rows = encoded.dataset, _shown_rows(encoded.dataset)
    latents = Latents(encoded, rows, scored, seed)
    factors = {name: one for name, one in factors_of(dataset, rows).items() if one.varies}
    order, dead = latents.most_telling_first, latents.dead
    live = [index for index in order if index not in dead]
    scattered = [*live, *(index for index in dead if latents.varies[index])][:_SCATTERED]
    carded = live[:_CARDS]
    starts = _starts(latents.values[:, carded]) if encoded.model.can_decode and carded else []
    album = _Images(dataset) if dataset.holds_images else _Curves(dataset)
    for batch in in_batches(rows, 16):
        album.add(encoded.as_decoded(dataset.images(batch)))
    labelling = scoring_notice(dataset, encoded.model.context.method)
    noun = "image" if dataset.holds_images else "sample"
    return {
        "noun": noun,
        "held": _held(dataset, len(rows), noun, labelled=bool(dataset.factor_names)),
        "latent_count": len(latents),
        "dead": [{"name": f"z{index}", "reason": reason} for index, reason in dead.items()],
        "left_out": len(live) - len(carded),
        "verdicts": [_verdict(latents, factor, carded) for factor in latents.factors],
        "unmatched": latents.why_unmatched,
        "scored": latents.recovery.rows.get("recovery", 0),
        "notices": [one for one in (labelling, *latents.recovery.notices) if one],
        "data": {
            "names": [sample_name(dataset, row) for row in rows.tolist()],
            "factors": [_factor(one) for one in factors.values()],
            "latents": [_latent(latents, index) for index in scattered],
            "cards": [_card(latents, index, list(factors), starts, album) for index in carded],
            "starts": starts,
            "ramp": _ramp(colormaps["viridis"], 64),
            "axis": album.axis(),
        },
        "pictures": album.packed(),  # last, as the cards add their frames
    }


def _verdict(latents: Latents, factor: FactorValues, carded: list[int]) -> dict[str, Any]:
    verdict, index = latents.verdicts[factor["name"]], factor["latent"]
    is_linked = index is not None and index in carded and latents.own_factor(index) is factor
    return {**factor, "verdict": str(verdict), "kind": verdict.kind, "latent": f"z{index}" * is_linked}


def _card(
    latents: Latents, index: int, factors: list[str], starts: list[int], album: "_Images | _Curves"
) -> dict[str, Any]:
    places, meaning, values = _steps(latents, index), latents.meanings[index], latents.values[:, index]
    return {
        "name": f"z{index}",
        "title": meaning.title,
        "text": " ".join([meaning.text, *latents.remarks(index)]).strip(),
        "effect": None if latents.effects is None else float(latents.effects[index]),
        "factor": factors.index(meaning.factor) if meaning.factor in factors else None,
        "strip": _strip(values),
        "steps": [number(place, np.ptp(places) / 5) for place in places],
        "frames": [album.add(latents.sweep(index, start, places)) for start in starts],
        "ownSteps": [int(np.abs(places - values[start]).argmin()) for start in starts],
    }


def _shown_rows(dataset: Dataset) -> Indices:
    """A fixed random choice from every split. Where labels are rare, up to half of it is labelled."""
    rows = np.random.default_rng(0).permutation(len(dataset))
    labelled = dataset.labelled(rows)[: SAMPLES // 2]
    return np.union1d(labelled, rows[~np.isin(rows, labelled)][: SAMPLES - len(labelled)])


def _held(dataset: Dataset, count: int, noun: str, labelled: bool) -> str:
    amount = "all" if count == len(dataset) else f"{count:,} of the"
    extras = ["names"] * bool(getattr(dataset, "row_names", ())) + ["labels"] * labelled
    return (
        f"This file holds {amount} {counted(len(dataset), noun)} of {dataset.name}"
        f"{', with their ' * bool(extras)}{' and '.join(extras)}. Share it only with those who may see them."
    )


def _starts(values: Floats) -> list[int]:
    """The most central sample, then each time the one farthest from those chosen, but for the oddest fifth."""
    codes = standardise(values)
    usual = np.argsort(np.abs(codes).max(axis=1), kind="stable")[: math.ceil(0.8 * len(codes))]
    chosen = usual[:1].tolist()
    while len(chosen) < _STARTS:
        distances = np.square(codes[usual, None] - codes[chosen]).sum(axis=2).min(axis=1)
        if not distances.any():
            break
        chosen.append(int(usual[distances.argmax()]))
    return chosen


def _steps(latents: Latents, index: int) -> Floats:
    """A quantised latent is decoded only at the values that it takes."""
    taken = np.unique(latents.values[:, index])
    low, high = latents.ranges[index] if np.ptp(latents.ranges[index]) else taken[[0, -1]]
    return taken if len(taken) <= _STEPS else np.linspace(low, high, _STEPS)


def _strip(values: Floats) -> list[list[int]]:
    """Columns of neighbours in the sorted samples, at even ranks from the 1st percentile to the 99th."""
    order = np.random.default_rng(0).permutation(len(values))  # or ties would show a corner of the grid
    order = order[np.argsort(values[order], kind="stable")]
    margin, depth = len(order) // 100, min(_STRIP_ROWS, max(1, len(order) // _STRIP_COLUMNS))
    firsts = np.linspace(margin, len(order) - margin - depth, min(_STRIP_COLUMNS, len(order))).astype(int)
    return order[firsts[:, None] + np.arange(depth)].tolist()


def _latent(latents: Latents, index: int) -> dict[str, Any]:
    values = latents.values[:, index]
    digits = 4 - math.floor(math.log10(np.ptp(latents.ranges[index]) or np.ptp(values) or 1))
    return {
        "name": f"z{index}",
        "title": "dead" if index in latents.dead else latents.meanings[index].title,
        "values": [round(one, digits) for one in values.tolist()],
        "range": latents.ranges[index].tolist(),
    }


def _factor(factor: ShownFactor) -> dict[str, Any]:
    return {
        "name": factor.name,
        "categories": factor.categories,
        "values": [None if math.isnan(one) else float(f"{one:.15g}") for one in factor.values.tolist()],
        "ends": factor.ends,
        "colours": _ramp(colours_of(factor), len(factor.categories) or 64),
    }


def _ramp(colours: Colormap, count: int) -> list[str]:
    return [to_hex(one) for one in colours((np.arange(count) + 0.5) / count)]


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


class _Images:
    """The page's images, each as a WebP file, at the best quality that keeps them all within the budget."""

    def __init__(self, dataset: Dataset) -> None:
        self._has_alpha = getattr(dataset, "source_pixels", {}).get("had_alpha", False)
        self._pictures: list[Image.Image] = []

    def add(self, images: Floats) -> int:
        """The place of the first of them."""
        if self._has_alpha:  # on white, as a viewer shows it
            images = 1 - images[..., -1:] * (1 - images[..., :-1])
        self._pictures += [Image.fromarray(as_rgb(image)) for image in images]
        return len(self._pictures) - len(images)

    def axis(self) -> None:
        return None

    def packed(self) -> dict[str, Any]:
        probes = np.random.default_rng(0).choice(len(self._pictures), _PROBED)
        for side, quality in _QUALITIES:
            usual = np.mean([len(_webp(self._pictures[one], side, quality)) for one in probes])
            if usual * len(self._pictures) <= _PICTURE_BYTES:
                break
        return {
            "each": [_base64(_webp(one, side, quality)) for one in self._pictures],
            "aspect": self._pictures[0].width / self._pictures[0].height,
            "remark": f"Images are shown at no more than {side} pixels a side"
            + ("." if quality is None else ", with lossy compression."),
        }


def _webp(picture: Image.Image, side: int, quality: int | None) -> bytes:
    (small := picture.copy()).thumbnail((side, side))
    # For a lossless file the quality is the effort spent.
    small.save(content := io.BytesIO(), "WEBP", lossless=quality is None, quality=quality or 20, method=2)
    return content.getvalue()


class _Curves:
    """Rows of real values, each as 8-bit steps from the average curve, so that small differences survive."""

    def __init__(self, dataset: Dataset) -> None:
        self._axis, self._width = curve_axis(dataset), dataset.image_shape[1]
        most = _PICTURE_BYTES // (SAMPLES + _CARDS * _STARTS * _STEPS)
        self._run = 1 if self._width <= most else math.ceil(2 * self._width / most)
        self._curves: list[Floats] = []
        self._real = min(SAMPLES, len(dataset))  # the first ones; the rest are decoded

    def add(self, rows: Floats) -> int:
        self._curves += list(self._thinned(rows.reshape(len(rows), -1)))
        return len(self._curves) - len(rows)

    def _thinned(self, rows: Floats) -> Floats:
        """Each run of columns gives its least and greatest value, in their order, so that no peak is lost."""
        if self._run == 1:
            return rows
        runs = np.pad(rows, ((0, 0), (0, -self._width % self._run)), "edge").reshape(len(rows), -1, self._run)
        ends = np.sort(np.stack([runs.argmin(axis=2), runs.argmax(axis=2)], axis=2))
        return np.take_along_axis(runs, ends, axis=2).reshape(len(rows), -1)

    def axis(self) -> dict[str, Any]:
        places = self._thinned(self._axis.places[None])[0]
        names: Sequence[str] = self._axis.names if self._run == 1 else ()
        return {"title": self._axis.title, "places": places.tolist(), "names": names}

    def packed(self) -> dict[str, Any]:
        curves = np.array(self._curves)
        offsets = curves - (average := curves[: self._real].mean(axis=0))
        lows, steps = offsets.min(axis=1, keepdims=True), np.ptp(offsets, axis=1, keepdims=True) / 255
        levels = np.rint(divide(offsets - lows, steps)).astype(np.uint8)
        thinned = f" Each run of {self._run} columns is drawn by its least and greatest value."
        return {
            "each": [_base64(one.tobytes()) for one in levels],
            "average": average.tolist(),
            "scales": np.hstack([lows, steps]).tolist(),
            "remark": "A curve's difference from the average is rounded to 256 levels."
            + thinned * (self._run > 1),
        }
