"""From raw samples to those that a dataset stores and a model takes: uint8 images, or rows of float32."""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dbench.errors import InputError
from dbench.inputs.cells import parse_number
from dbench.inputs.levels import (
    GIVE_RANGE,
    check_levels,
    checked_ranges,
    robust_ranges,
    to_bytes,
    usual_range,
)
from dbench.inputs.options import ReadOptions
from dbench.inputs.pictures import check_size, has_channels_first, opaque, read_picture
from dbench.inputs.table import MAX_COLUMNS, fold
from dbench.progress import progress_bar

_log = logging.getLogger(__name__)

_STEP_VALUES = 2**20  # at a time, as a float copy of a slab is up to eight times its size
_SAMPLE_PIXELS, _SAMPLE_VALUES = 2**17, 2**23
_USUAL_WHITES = {"bool": 1, "float": 1, "uint8": 255, "uint16": 65535}
_STRAY_SHARE = 0.01  # of an image, which may lie far outside all that training saw
_STRAY_SPANS = 5  # by which a real value may lie outside its column's range
_MOST_REFUSALS = 10
_NOTES = {
    "preparation": ("samples", "resize", "channels", "image_shape", "pixel_range"),
    "source_pixels": ("types", "size", "lowest", "highest", "had_alpha", "column_major", "spans"),
}


@dataclass(frozen=True, eq=False)
class Raw:
    """Samples as their source holds them, yet to be read: an array, or picture files of any size."""

    source: str
    shape: tuple[int, ...]  # (N,) for files
    dtype: Any = None
    slabs: Callable[[], Iterable[NDArray[Any]]] = tuple  # successive runs of rows
    files: Sequence[str] = ()  # below the folder `source`
    column_names: tuple[str, ...] = ()
    has_channels_last: bool = False  # as its format declares
    is_matlab: bool = False
    was_turned: bool = False  # from samples in columns

    @staticmethod
    def in_memory(source: str, array: NDArray[Any]) -> "Raw":
        return Raw(source, array.shape, array.dtype, lambda: [array])

    def check(self) -> None:
        if not self.files and (len(self.shape) not in (2, 3, 4) or 0 in self.shape):
            raise InputError(
                f"{self.source} has shape {self.shape}. Give one or more samples: images as N x height x width, with "
                "an optional axis of channels before the height or after the width, and other data as N x D."
            )
        if not self.files and self.dtype.kind not in "biuf":
            raise InputError(f"{self.source} holds values of type {self.dtype}, not pixels or real numbers.")
        check_size(self.source, self.shape)

    def runs(self, prepared_values: int = 1) -> Iterator[tuple[int, NDArray[Any]]]:
        """Runs of rows that are small enough to convert, each with the index of its first."""
        step, done = max(1, _STEP_VALUES // max(prepared_values, math.prod(self.shape[1:]))), 0
        for slab in self.slabs():
            yield from ((done + start, slab[start : start + step]) for start in range(0, len(slab), step))
            done += len(slab)

    def title(self, column: int | np.integer[Any]) -> str:
        return f"column {self.column_names[column]!r}" if any(self.column_names) else f"column {column + 1}"


class _Run(NamedTuple):
    source: str
    first_row: int | None  # in a source that holds several
    pixels: NDArray[Any]  # N x H x W x C

    def culprit(self, is_faulty: NDArray[np.bool_]) -> str:
        if self.first_row is None:
            return self.source
        return f"{self.source}: the image at index {self.first_row + is_faulty.argmax()}"


@dataclass(frozen=True)
class Preparation:
    """Fitted once to a training set, and stored with it. A sample's result never depends on the others."""

    shape: tuple[int, ...]  # of a prepared sample: H x W x C, or 1 x D x 1 for real values
    holds_images: bool = True
    column_names: tuple[str, ...] = ()
    # The `ReadOptions` that would prepare other samples alike.
    samples: str | None = None
    resize: Sequence[int] | None = None
    channels: str | None = None
    image_shape: Sequence[int] | None = None
    pixel_range: Any = ()  # black and white in each channel; empty in an import of the first release
    # The training samples before they were prepared.
    types: Sequence[str] = ("uint8",)
    size: Sequence[int] = ()
    lowest: float = 0
    highest: float = 255
    had_alpha: bool | None = None
    column_major: bool = False  # of flat rows: MATLAB's reshape runs down the columns first
    spans: Sequence[Sequence[float]] = ()  # of real values: each column's lowest, highest and mean magnitude

    def notes(self) -> dict[str, Any]:
        """As a stored dataset and a run's outline keep it."""
        notes = {note: {name: getattr(self, name) for name in names} for note, names in _NOTES.items()}
        return {"column_names": self.column_names, **notes}

    def with_notes(self, notes: Mapping[str, Any]) -> "Preparation":
        known = {name: notes[note][name] for note in _NOTES for name in _NOTES[note] if name in notes[note]}
        return replace(self, column_names=tuple(notes["column_names"]), **known)

    @property
    def has_names(self) -> bool:
        return bool(self.column_names) and all(self.column_names)

    def is_named_in(self, names: Sequence[str]) -> bool:
        return set(map(_spelling, self.column_names)) <= set(map(_spelling, names))

    def places_in(self, source: str, names: Sequence[str]) -> list[int]:
        """Of each training column among `names`. Empty if either side has none, and they go in order."""
        if not (self.has_names and any(names)):
            return []
        wanted, found = list(map(_spelling, self.column_names)), list(map(_spelling, names))
        known, counts = set(wanted), Counter(found)
        if [name for name in found if name in known] == wanted:  # even if a name repeats
            return [place for place, name in enumerate(found) if name in known]
        for name, spelt in zip(self.column_names, wanted, strict=True):
            if counts[spelt] != 1 or len(known) < len(wanted):
                raise InputError(
                    f"{source} {'repeats or moves' if counts[spelt] else 'lacks'} the column {name!r}. Give the "
                    f"{len(wanted):,} columns that the model was trained on, under their names."
                )
        return list(map({name: place for place, name in enumerate(found)}.__getitem__, wanted))

    @staticmethod
    def fit(raw: Raw, options: ReadOptions) -> "Preparation":
        raw.check()
        if len(raw.shape) == 2 and not options.image_shape:
            fitted = _for_values(raw, options)
        else:
            fitted = (_for_files if raw.files else _for_array)(raw, options)._scaled(raw, options.pixel_range)
        return replace(fitted, column_names=raw.column_names, samples="columns" if raw.was_turned else None)

    def with_spans(self, raw: Raw) -> "Preparation":
        """So that `apply` refuses real values that are far from these."""
        low, high, total = np.repeat([[np.inf], [-np.inf], [0]], self.shape[1], axis=1)
        for _, rows in raw.runs():
            low, high = np.minimum(low, rows.min(axis=0)), np.maximum(high, rows.max(axis=0))
            total += np.abs(rows).sum(axis=0, dtype=np.float64)
        return replace(self, spans=[low.tolist(), high.tolist(), (total / raw.shape[0]).tolist()])

    def apply(self, raw: Raw, pixel_range: Any = None) -> Iterator[NDArray[Any]]:
        """Runs of prepared samples. A refusal may come with any. `pixel_range` replaces black and white."""
        raw.check()
        if self.holds_images:
            return self._images(raw, pixel_range)
        if pixel_range is not None:
            raise InputError("The model takes real values, so --pixel-range does not apply. Leave it out.")
        if raw.shape[1:] != self.shape[1:2]:
            raise InputError(
                f"{raw.source} {'holds images' if raw.files else f'has shape {raw.shape}'}, and the model takes N x "
                f"{self.shape[1]:,} real values. Give the columns that it was trained on, or see --samples columns."
            )
        return self._values(raw)

    def arranged(self, values: Any, has_channels_last: bool = False) -> Any:
        """An array or tensor as N x H x W x C, or None. Where both orders fit, it is that of the training images."""
        orders = [values[..., None]] if values.ndim == 3 else [values] * (values.ndim == 4)
        if values.ndim == 4 and not has_channels_last:
            orders.insert(self.channels != "first", values.swapaxes(1, 2).swapaxes(2, 3))
        for images in orders:
            size = tuple(images.shape[1:3])
            # A side of up to 4 is an axis of channels in the wrong place, which stretching would hide.
            fits = size in (self.shape[:2], tuple(self.size)) or (self.resize and min(size) > 4)
            if fits and images.shape[3] == self.shape[2]:
                return images
        return None

    def _run_of_rows(self, raw: Raw, start: int, rows: Any) -> _Run:
        is_flat = rows.ndim == 2 and bool(self.image_shape)
        if is_flat:
            size, order = self.image_shape or (), "F" if self.column_major else "C"
            depth, is_first = _depth_of(raw, size), self.channels == "first"
            rows = rows.reshape(-1, *((depth, *size) if is_first else (*size, depth)), order=order)
            rows = np.moveaxis(rows, 1, 3) if is_first else rows
        if (images := self.arranged(rows, is_flat or raw.has_channels_last)) is None:
            sides = "height x width" if self.resize else f"{self.shape[0]} x {self.shape[1]}"
            raise InputError(
                f"{raw.source} has shape {raw.shape}, and the model takes N x {sides} x {self.shape[2]}, with "
                "the channels first or last. Save the images so."
            )
        return self._checked(_Run(raw.source, start, images))

    def _run_of_file(self, path: Path) -> _Run:
        """Grey joins colour, and alpha is all or none."""
        pixels, has_alpha, _ = read_picture(path, self.channels)
        (height, width, depth), had_alpha = pixels.shape, self.had_alpha
        had_alpha = has_alpha and depth == self.shape[2] if had_alpha is None else had_alpha
        colours, wanted = pixels[..., : depth - has_alpha], self.shape[2] - had_alpha
        if has_alpha and not had_alpha:
            raise InputError(f"{path} has transparent pixels, and the training images had none. Flatten it.")
        if {colours.shape[2], wanted} == {1, 3} and (colours == colours[..., :1]).all():
            colours = np.repeat(colours[..., :1], wanted, axis=2)
        if colours.shape[2] != wanted:
            raise InputError(f"{path} has {depth} channels, not {self.shape[2]}. Save it as in training.")
        if (height, width) != self.shape[:2] and not self.resize:
            raise InputError(
                f"{path} is {height} x {width} (height x width), and the training images were "
                f"{self.shape[0]} x {self.shape[1]}, with no resizing. Crop or resize it to that."
            )
        if had_alpha:
            alpha = pixels[..., -1:] if has_alpha else np.full_like(pixels[..., :1], opaque(pixels.dtype))
            colours = np.dstack([colours, alpha])
        return self._checked(_Run(str(path), None, colours[None]))

    def _checked(self, run: _Run) -> _Run:
        if run.pixels.dtype.kind == "f" and (is_faulty := ~np.isfinite(run.pixels).all(axis=(1, 2, 3))).any():
            raise InputError(f"{run.culprit(is_faulty)} has NaN or infinite pixels. Mend or remove it.")
        is_among_deep = run.pixels.dtype == np.uint8 and set(self.types) == {"uint8", "uint16"}
        return run._replace(pixels=run.pixels.astype(np.uint16) * 257) if is_among_deep else run

    def _each(self, raw: Raw, convert: Callable[[_Run], Any]) -> Iterator[Any]:
        """After one file is refused the rest are only looked through, so that all can be mended at once."""
        yield from (convert(self._run_of_rows(raw, *run)) for run in raw.runs(math.prod(self.shape)))
        refusals: list[str] = []
        for name in itertools.takewhile(lambda _: len(refusals) < _MOST_REFUSALS, raw.files):
            try:
                converted = convert(self._run_of_file(Path(raw.source, name)))
            except InputError as error:
                refusals.append(str(error))
            if not refusals:
                yield converted
        if refusals:
            count = f"{'At least ' * (len(refusals) == _MOST_REFUSALS)}{len(refusals)}"
            heading = [f"{count} of the {len(raw.files):,} images cannot be prepared:"] * (len(raw.files) > 1)
            raise InputError("\n  ".join(heading + refusals))

    def _scaled(self, raw: Raw, given: Any) -> "Preparation":
        """With black and white, judged on all the images so that every one is scaled alike."""
        check_size(raw.source, (raw.shape[0], *self.shape))
        depth, area = self.shape[2], math.prod(self.size)
        # A step that shares no divisor with the image's sides reaches every place in it.
        least = max(1, raw.shape[0] * area // max(1, min(_SAMPLE_PIXELS, _SAMPLE_VALUES // depth)))
        step = next(n for n in itertools.count(least) if math.gcd(n, area) == 1)
        low, high, is_whole, done, parts = math.inf, -math.inf, True, 0, []
        for pixels in self._each(raw, lambda run: run.pixels.reshape(-1, depth)):
            low, high = min(low, float(pixels.min())), max(high, float(pixels.max()))
            if pixels.dtype == np.uint8 and high >= 128 and given is None:  # The rest can change nothing.
                return replace(self, pixel_range=[[0.0, 255.0]] * depth)
            is_whole = is_whole and (pixels.dtype.kind != "f" or bool((pixels == np.rint(pixels)).all()))
            parts.append(pixels[-done % step :: step].copy())
            done += len(pixels)
        sample, is_guess = np.concatenate(parts), given is None and parts[0].dtype == np.uint16
        if given == "auto":
            given = robust_ranges(sample)
            shown = ", ".join(f"{black:g} to {white:g}" for black, white in given[:8])
            _log.warning(f"{raw.source}: black to white is, by channel, {shown}{', ...' * (depth > 8)}.")
        elif given is None:
            given = usual_range(raw.source, sample.dtype, low, high, is_whole)
        check_levels(raw.source, sample, ranges := checked_ranges(given, depth), is_guess)
        return replace(self, pixel_range=ranges.tolist(), lowest=low, highest=high)

    def _images(self, raw: Raw, stated: Any) -> Iterator[NDArray[np.uint8]]:
        if not self.pixel_range:
            _log.warning(
                "The training set was imported without a note of how its images were prepared, so these are taken "
                "as they are. If it was resized or rescaled, do the same to them first."
            )
        own = checked_ranges(self.pixel_range or (0, 255) if stated is None else stated, self.shape[2])
        others: set[str] = set()

        def scaled(run: _Run) -> tuple[NDArray[Any], NDArray[np.float64]]:
            return run.pixels, self._ranges_for(run, own, others) if stated is None else own

        count, clipped, brightest, has_contrast = 0, 0, 0, False
        for pixels, ranges in (self if stated is None else replace(self, types=()))._each(raw, scaled):
            low, high, converted = pixels.min(), pixels.max(), to_bytes(pixels, ranges)
            black, white = (ranges + np.diff(ranges) * (-1, 1) / 510).T  # Less than half a level is rounding.
            if low < black.max() or high > white.min():
                clipped += int(np.count_nonzero((pixels < black) | (pixels > white)))
            count, brightest = count + pixels.size, max(brightest, converted.max())
            has_contrast |= low < high
            yield _resized(converted, self.shape[:2])
        was_brighter = self.highest > own[:, 0].max() + np.diff(own).max() / 64
        if has_contrast and brightest <= 1 and was_brighter and stated is None:
            raise InputError(
                f"All of {raw.source} would be black, on the scale of the training images. If it has another "
                f"scale, give {GIVE_RANGE}."
            )
        for name in sorted(others):
            _log.warning(
                f"{raw.source} holds {name}, unlike the training images, so 0 is taken as black and "
                f"{_USUAL_WHITES[name]} as white; see --pixel-range."
            )
        if clipped:
            share = f"{clipped:,} values ({clipped / count:.2%})"
            _log.warning(f"{raw.source}: {share} lay beyond black or white, and were clipped.")

    def _ranges_for(self, run: _Run, own: NDArray[np.float64], others: set[str]) -> NDArray[np.float64]:
        """Black and white for these pixels, unless they are on another scale. Notes another type in `others`."""
        pixels, types = run.pixels, {"float" if "float" in name else name for name in self.types}
        ranges, darkest, brightest = own, min(own.min(), self.lowest), max(own.max(), self.highest)
        if (name := "float" if pixels.dtype.kind == "f" else pixels.dtype.name) not in types:
            # Types translate only if both use all of their range, which 16-bit cameras seldom do.
            white = max(_USUAL_WHITES.get(one, math.nan) for one in types)
            is_usual = (own == (0, white)).all() and self.highest >= white / 2
            if not is_usual or name not in ("bool", "float", "uint8"):
                raise InputError(
                    f"{run.source} holds {pixels.dtype}, and the training images held {' or '.join(sorted(types))}, "
                    f"with black at {own.min():g} and white at {own.max():g}. Save it so, or give {GIVE_RANGE}."
                )
            others.add(name)
            ranges, darkest, brightest = np.array([[0.0, _USUAL_WHITES[name]]]), 0, _USUAL_WHITES[name]
        low, high = darkest - (brightest - darkest) / 2, brightest + (brightest - darkest) / 2
        if pixels.min() < low or pixels.max() > high:
            is_faulty = ((pixels < low) | (pixels > high)).mean(axis=(1, 2, 3)) > _STRAY_SHARE
            for image in pixels[is_faulty]:
                raise InputError(
                    f"{run.culprit(is_faulty)} has values from {image.min():g} to {image.max():g}, where {darkest:g} "
                    f"to {brightest:g} were expected. Rescale it, or give {GIVE_RANGE}."
                )
        return ranges

    def _values(self, raw: Raw) -> Iterator[NDArray[np.float32]]:
        yield from (_as_float32(raw, *run)[:, None, :, None] for run in raw.runs())
        if not self.spans:
            return
        (lowest, highest, size), (low, high, _) = np.array(self.spans), np.array(self.with_spans(raw).spans)
        own = _STRAY_SPANS * (highest - lowest)
        wide = np.maximum(own, np.median(own[own > 0]))  # A column that was quiet may now have a peak.
        strays = (low < lowest - wide) | (high > highest + wide)
        moved = (own > 0) & ((low > highest + own) | (high < lowest - own))
        shrunk = (raw.shape[0] >= 10) & (low < high) & (100 * np.maximum(high, -low) < size)
        for column in (found := np.flatnonzero(strays | moved | shrunk)):
            more = f" ({len(found) - 1:,} more columns are as far off)" * (len(found) > 1)
            raise InputError(
                f"{raw.source}: {raw.title(column)} has values from {low[column]:g} to {high[column]:g}, and in "
                f"training had {lowest[column]:g} to {highest[column]:g}{more}. Check its unit, and look for a "
                "number that marks missing values. If they are right, give --extrapolate."
            )


def _for_files(raw: Raw, options: ReadOptions) -> Preparation:
    """Grey files among colour ones become RGB, 8 bits among 16 are scaled up, and alpha stays if any file uses it."""
    sizes: dict[tuple[int, ...], Path] = {}
    kinds: dict[tuple[int, str], Path] = {}
    notices: dict[str, Path] = {}
    had_alpha = False
    for name in progress_bar("Checking", len(raw.files), " images", iterable=raw.files):
        pixels, has_alpha, notice = read_picture(path := Path(raw.source, name), options.channels, True)
        sizes.setdefault(pixels.shape[:2], path)
        kinds.setdefault((pixels.shape[2] - has_alpha, pixels.dtype.name), path)
        notices.setdefault(notice, path)
        had_alpha |= has_alpha
        if len(sizes) > 1 and not options.resize:
            shown = " and ".join(f"{one} is {height} x {width}" for (height, width), one in sizes.items())
            raise InputError(
                f"The images differ in size: {shown} (height x width). Run dbench data import with --resize 64, or "
                "another size."
            )
        depths, types = map(set, zip(*kinds, strict=True))
        if (len(depths) > 1 and depths != {1, 3}) or (len(types) > 1 and types != {"uint8", "uint16"}):
            found = (f"{one} has {depth} channels of {name}" for (depth, name), one in kinds.items())
            raise InputError(f"The images differ in kind: {', and '.join(found)}. Save them alike.")
    for (depth, name), path in kinds.items():
        if name == "uint8" and len(types) > 1:
            notices.setdefault("has 8 bits among images of 16, so its values count 257 times", path)
        if depth < max(depths):
            notices.setdefault("is grey among colour images, so it becomes RGB", path)
    for notice in filter(None, notices):
        _log.warning(f"{notices[notice]} {notice}. The same goes for any other such file.")
    fitted = _for_size(max(sizes, key=math.prod), max(depths) + had_alpha, options)
    return replace(fitted, types=sorted(types), had_alpha=had_alpha)


def _for_array(raw: Raw, options: ReadOptions) -> Preparation:
    flat, channels, (*size, depth) = None, options.channels, (*raw.shape, 1)[1:4]
    if len(raw.shape) == 2 and (flat := options.image_shape):
        size, depth = list(flat), _depth_of(raw, flat)
        if depth > 1 and not (channels or raw.is_matlab):
            raise InputError(
                f"{raw.source} has {depth} channels in each row. Give --channels first if they follow "
                "each other whole, or --channels last if they alternate pixel by pixel."
            )
    elif options.image_shape not in (None, raw.shape[1:3], raw.shape[2:4]):
        options.refuse("image_shape", f"{raw.source} has shape {raw.shape}", "Leave it out")
    elif len(raw.shape) == 4 and not raw.has_channels_last:
        channels = "first" if has_channels_first(raw.source, raw.shape, channels) else "last"
        depth, *size = raw.shape[1:] if channels == "first" else (depth, *size)
    fitted = replace(_for_size(size, depth, options), types=[raw.dtype.name], channels=channels)
    return replace(fitted, image_shape=flat, column_major=bool(flat) and raw.is_matlab)


def _for_size(size: Sequence[int], depth: int, options: ReadOptions) -> Preparation:
    shape = (*(options.resize or size), depth)
    return Preparation(shape, resize=options.resize, channels=options.channels, size=size)


def _depth_of(raw: Raw, size: Sequence[int]) -> int:
    if raw.shape[1] % math.prod(size):
        raise InputError(
            f"{raw.source} has rows of {raw.shape[1]:,} values, which cannot be images of {size[0]} x {size[1]}. "
            "Check the file and --image-shape."
        )
    return raw.shape[1] // math.prod(size)


def _for_values(raw: Raw, options: ReadOptions) -> Preparation:
    (count, width), source = raw.shape, raw.source
    for name in ("resize", "channels", "pixel_range"):
        options.refuse(name, f"{source} holds real values", "If each row is an image, give --image-shape")
    if min(raw.shape) < 2 or width > MAX_COLUMNS:
        raise InputError(
            f"{source} has shape {raw.shape}. Save one row for each sample, with at least 2 rows and "
            f"from 2 to {MAX_COLUMNS:,} columns."
        )
    for depth in (1, 3):
        if (side := math.isqrt(width // depth)) >= 16 and side * side * depth == width:
            _log.warning(f"If each row of {source} is an image, import it with --image-shape {side}x{side}.")
    first, totals = None, np.zeros((3, width))
    for start, rows in raw.runs():
        exact = rows.astype(np.float64)
        errors = exact - _as_float32(raw, start, rows)
        first = exact[0] if first is None else first  # Or a large offset would swallow the variance.
        totals += [one.sum(axis=0) for one in (exact - first, np.square(exact - first), np.square(errors))]
    means, squares, squared_errors = totals / count
    spreads, rounding = np.sqrt(np.maximum(squares - np.square(means), 0)), np.sqrt(squared_errors)
    if not spreads[widest := int(spreads.argmax())]:
        raise InputError(f"{source} has the same values in every row. Check the file.")
    # A column that hardly varies beside the others counts for nothing, rounded or not.
    for column in np.flatnonzero((rounding > spreads / 100) & (spreads > spreads[widest] / 1e6)):
        raise InputError(
            f"{source}: {raw.title(column)} has an sd of {spreads[column]:.3g}, which 32-bit floats "
            f"would blur by {rounding[column]:.3g}. Subtract its mean and divide it by its sd."
        )
    shares = spreads[spreads > 0] / spreads[widest]
    if (shares < 1e-2).mean() >= 0.25 or shares.min() < 1e-4:
        narrowest = int(np.where(spreads > 0, spreads, np.inf).argmin())
        _log.warning(
            f"{source}: the columns differ widely in scale, from an sd of {spreads[narrowest]:.3g} in "
            f"{raw.title(narrowest)} to {spreads[widest]:.3g} in {raw.title(widest)}. Principal "
            "components follow variance, so if the units differ, divide each column by its sd."
        )
    return Preparation((1, width, 1), holds_images=False)


def _spelling(name: str) -> str:
    """A spreadsheet may save the name 1000.0 as 1000, or as 1.000,0."""
    try:
        return repr(float(name.replace(",", ".")))
    except ValueError:
        return str(parse_number(name, "point") or parse_number(name, "comma") or fold(name))


def _as_float32(raw: Raw, first_row: int, rows: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        stored = rows.astype(np.float64).astype(np.float32)
    for row, column in np.argwhere(~np.isfinite(stored)):
        fault = (
            f"{value:g}, which is too large for 32-bit floats. Rescale that column."
            if np.isfinite(value := rows[row, column])
            else f"{'NaN' if np.isnan(value) else value} instead of a value. Fill it in, or remove that row."
        )
        raise InputError(f"{raw.source}, row index {first_row + row}: {raw.title(column)} has {fault}")
    return stored


def _resized(images: NDArray[np.uint8], size: tuple[int, ...]) -> NDArray[np.uint8]:
    if images.shape[1:3] == size:
        return images
    stretched = np.empty((len(images), *size, images.shape[3]), dtype=np.uint8)
    for row, channel in np.ndindex(len(images), images.shape[3]):
        plane = Image.fromarray(images[row, :, :, channel])
        stretched[row, :, :, channel] = np.asarray(plane.resize((size[1], size[0]), Image.Resampling.LANCZOS))
    return stretched
