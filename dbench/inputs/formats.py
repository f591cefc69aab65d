"""What a file is, judged by what it declares in its first bytes, since extensions mislead."""

import math
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from dbench.errors import InputError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pbm", ".pgm", ".ppm")
PICKLE_REMEDY = "dbench never unpickles data, as that can run code. Save plain arrays with numpy.savez"

_KINDS = {
    rb"\x93NUMPY": "npy",
    rb"(.{512})?\x89HDF\r\n\x1a\n": "hdf5",
    rb"MATLAB.{120}(IM|MI)": "mat",
    rb"II[*+]\0|MM\0[*+]": "tiff",
    rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0{4}|P[1-6]\r?\n(#|\d+ \d+\s)": "picture",
    rb"PK(\x03\x04|\x05\x06)": "zip",
}
_ARCHIVE = "a compressed archive. Unpack it first"
_OTHER_WORKBOOK = "an xls, ods or locked workbook. Save it as plain .xlsx or .csv"
_PICKLE = f"a pickle or a torch file. {PICKLE_REMEDY}"
_UNREAD = {
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run git lfs pull in its repository",
    rb"%%MatrixMarket": "a Matrix Market file. Save scipy.io.mmread(...).toarray() as .npy, a row for each sample",
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"': "JSON. Save it as .csv, for example with pandas.read_json(...).to_csv(...)",
    rb"\s*\[\s*(\[|-?[0-9][-+.e0-9]*,?\s)": "JSON or a printed list. Save the numbers with numpy.savetxt",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)": "a web page or XML. Download the data itself, or save it as .csv",
    rb"PAR1.*\0": "a Parquet file. Save it as .csv, for example with pandas.read_parquet(...).to_csv(...)",
    rb"ARROW1\0|FEA1\0|\xff{4}...\0": "an Arrow or Feather file. Save it as .csv or .npz",
    rb'.{4}\0{4}\{\s*"': "a safetensors file. Save its arrays with numpy.savez",
    rb"\0\0[\x08-\x0e][\1-\4]": "an IDX file, as MNIST's are. Save its array as .npy",
    rb".{208}MAP [\x44\x11\0]": "an MRC file. Save mrcfile.read(...) as .npy",
    rb".{128}DICM.*\0": "a DICOM file. Save the images as TIFF or .npy",
    rb".{344}n[+i]1\0": "a NIfTI file. Save the images as TIFF or .npy",
    rb"\0.{3}(ftyp|jP  )|RIFF....AVI ": "a video, or a HEIC, AVIF or JPEG 2000 picture. Save the images as PNG",
    rb"SIMPLE  = ": "a FITS file. Save the data as .npy",
    rb"CDF[\1\2\5]": "a classic NetCDF file. Save the data as .npz or HDF5",
    rb"SQLite format 3\0": "an SQLite database. Save the table as .csv",
    rb"\x1f\x8b|BZh[1-9]1AY&SY|\xfd7zXZ\0|7z\xbc\xaf|\x28\xb5\x2f\xfd|.{257}ustar[\0 ]": _ARCHIVE,
    rb"\xd0\xcf\x11\xe0": _OTHER_WORKBOOK,
    rb"\x80[\2-\5]": _PICKLE,
}
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252", "utf_16_le", "utf_16_be"]  # the likeliest first
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")


def file_kind(path: Path) -> str:
    """One of "npy", "npz", "hdf5", "mat", "tiff", "picture", "xlsx" and "text". Others are refused by name."""
    if path.is_fifo() or path.is_char_device():
        return "text"  # It can be read only once.
    start = read_start(path, 520)
    kind = next((kind for mark, kind in _KINDS.items() if re.match(mark, start, re.DOTALL)), "text")
    what = next((what for mark, what in _UNREAD.items() if re.match(mark, start, re.DOTALL)), "")
    if kind == "zip":
        with blaming(path), zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        if "xl/workbook.xml" in names:
            return "xlsx"
        if {"indptr.npy", "format.npy"} <= set(names):
            what = "a sparse matrix. Save scipy.sparse.load_npz(...).toarray() as .npy"
        elif not names or any(name.endswith(".npy") for name in names):
            return "npz"
        else:
            is_pickle = any(name.endswith(".pkl") for name in names)
            what = _PICKLE if is_pickle else _OTHER_WORKBOOK if "content.xml" in names else _ARCHIVE
    if what and kind in ("text", "zip"):
        raise InputError(f"{path} is {what}.")
    return kind


def without_pictures(folder: Path, names: Sequence[str]) -> InputError:
    """The refusal of a folder whose files, `names`, are no pictures. It says what most of them are."""
    lack = f"{folder} holds no images ({', '.join(IMAGE_SUFFIXES)})"
    if not names:
        return InputError(f"{lack}. Check the path.")
    suffixes = Counter(Path(name).suffix for name in names)
    example = folder / max(names, key=lambda name: suffixes[Path(name).suffix])
    try:
        kind = file_kind(example)
    except InputError as error:
        return InputError(f"{lack}. {error}")
    remedy = "Give one of them, or if each is a sample, join them in one .npy with numpy.stack"
    if kind in ("tiff", "picture"):
        remedy = "Give them their usual extension"
    return InputError(f"{lack}, but {kind} files such as {example.name}. {remedy}.")


def read_text(path: str | Path, max_bytes: int) -> str:
    """The text of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, with every line ending in "\\n"."""
    import charset_normalizer

    content = read_start(Path(path), max_bytes + 1)
    if len(content) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes for this kind of file.")
    # Its ranking is made for prose: it takes a table headed "°C" and "€" in UTF-8 for Windows-1252.
    readings = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    for text in map(str, sorted(readings, key=lambda one: _ENCODINGS.index(one.encoding))):
        if not _CONTROL.search(text) and (not text or min(text[:1000]).isascii()):
            # Marks pile up when a file is saved twice, and old Windows tools end a file with Ctrl-Z.
            return re.sub("\r\r?\n|\r", "\n", text.lstrip("\ufeff").rstrip("\x1a"))
    raise InputError(
        f"{path} is binary, or not text in UTF-8, UTF-16 or Windows-1252. Save text as UTF-8, and arrays as .npy."
    )


def read_start(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise unreadable(path, error) from error


def unreadable(path: Path, error: OSError) -> InputError:
    """The message for a file that could not be opened."""
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path} does not exist. Check the path.")
    if isinstance(error, IsADirectoryError):
        return InputError(f"{path} is a folder. Give the path of a file.")
    return InputError(f"{path} cannot be read: {error.strerror or error}.")


@contextmanager
def blaming(path: Path, fault: str = "is damaged or cut short") -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"{path} {fault} ({cause}). Save or copy it again.") from error
