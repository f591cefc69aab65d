"""What a file declares is read, and a format that is not read is named."""

import io
import json
import os
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import tifffile
from PIL import Image, ImageOps

import dbench
from dbench.cli.main import main

RNG = np.random.default_rng(0)
RGB = RNG.integers(256, size=(10, 16, 3), dtype=np.uint8)
GREY = RGB[..., 0].copy()
KIND = RNG.integers(8, size=320)
VALUES = RNG.normal(size=(320, 12)).astype("f4")
PER_CM = np.linspace(700, 4000, 12)


@pytest.fixture(autouse=True)
def own_folders(data_home, monkeypatch):
    monkeypatch.chdir(data_home.parent)
    Path("set").mkdir()


@pytest.fixture
def refusal(capsys):
    def refusal(*words):
        assert main(list(words)) == 2
        return capsys.readouterr().err.splitlines()[-1]

    return refusal


def imported(*words):
    assert main(["data", "import", *words, "--name", "mine", "--replace"]) == 0
    return dbench.load_dataset("mine")


def values_of(dataset):
    return np.asarray(dataset.pixels).reshape(len(dataset), -1)


def picture_in(name):
    Path(f"set/copy-{name}").write_bytes(Path("set", name).read_bytes())
    return imported("set").pixels[0].squeeze()


def sparse_npz():
    scipy.sparse.save_npz(stream := io.BytesIO(), scipy.sparse.eye(9).tocsr())
    return stream.getvalue()


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 123456\n".encode()
UNREAD = {
    "Parquet": b"PAR1\x15\x00\x15",
    "Feather": b"ARROW1\0\0",
    "safetensors": b'\x80\x02\0\0\0\0\0\0{"codes":{"dtype":"F32"',
    "git lfs pull": POINTER,
    "Matrix Market": b"%%MatrixMarket matrix coordinate integer general\n%\n3 3 2\n1 1 5\n2 3 7\n",
    "IDX": struct.pack(">4I", 0x803, 1, 10, 16) + GREY.tobytes(),
    "MRC": struct.pack("<4i", 8, 8, 20, 2).ljust(208, b"\0") + b"MAP \x44\x44\0\0",
    "printed list": b"[0.1, 0.2, 0.3, 0.4]\n[0.5, 0.1, 0.7, 0.2]\n",
    "JSON": b'{"file_name": "0.png", "size": 1}\n{"file_name": "1.png", "size": 2}\n',
    "a web page": b"<!DOCTYPE html>\n<html><body>Sign in</body></html>",
    "sparse": sparse_npz(),
    "binary": RGB.tobytes(),
}


@pytest.mark.parametrize("name", UNREAD)
def test_other_formats_are_refused_under_their_own_names(name, refusal):
    Path("file.csv").write_bytes(UNREAD[name])
    assert name in refusal("data", "import", "file.csv") and name in refusal("score", "--codes", "file.csv")


@pytest.mark.parametrize(
    ("suffix", "content", "name"),
    [("png", POINTER, "Git LFS"), ("mrc", UNREAD["MRC"], "MRC"), ("npy", b"\x93NUMPY", "numpy.stack")],
)
def test_a_folder_of_other_files_is_named_for_them(suffix, content, name, refusal):
    for file in ("0." + suffix, "1." + suffix, "README"):
        Path("set", file).write_bytes(content)
    assert name in refusal("data", "import", "set")


@pytest.mark.parametrize("first", ["BMI", "P1", "PK", "MATLAB", "II", "CDF", "[m]"])
def test_a_header_is_no_mark_of_a_format(first):
    np.savetxt("a.csv", VALUES[:, :2], delimiter=",", header=f"{first},b", comments="")
    np.testing.assert_array_equal(values_of(imported("a.csv")), VALUES[:, :2])


def test_a_sparse_logical_matlab_array(refusal):
    scipy.io.savemat("a.mat", {"data": scipy.sparse.eye(9, dtype=bool)})
    assert "MATLAB sparse" in refusal("data", "import", "a.mat")
    assert "MATLAB sparse" in refusal("score", "--codes", "a.mat")


def write_spectra(spectra, second=PER_CM):
    rows = [("nm", 1e7 / PER_CM), ("1/cm", second), *((f"mix {n}", row) for n, row in enumerate(spectra))]
    rows = [f"{name};" + ";".join(map(repr, row.tolist())) for name, row in rows if row is not None]
    Path("a.csv").write_text("\n".join(rows))


@pytest.mark.parametrize("count", [2, 40])
@pytest.mark.parametrize("words", [(), ("--header", "yes"), ("--header", "2")])
def test_a_second_header_is_no_sample(count, words, caplog):
    write_spectra(VALUES[:count])
    np.testing.assert_array_equal(values_of(imported("a.csv", *words)), VALUES[:count])
    assert "line 2" in caplog.text


def test_a_second_header_among_values_of_its_own_size_needs_the_option(refusal):
    write_spectra(counts := VALUES * 2000)
    message = refusal("data", "import", "a.csv", "--header", "yes")
    assert "line 2" in message and "--header 2" in message
    np.testing.assert_array_equal(values_of(imported("a.csv", "--header", "2")), counts)
    assert len(imported("a.csv", "--header", "1")) == len(counts) + 1


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_below_two_headers_is_named(bad, refusal):
    write_spectra(np.where(VALUES[2, 5] == VALUES, bad, VALUES))
    assert "line 5" in refusal("data", "import", "a.csv")


def test_rising_curves_are_all_samples():
    write_spectra(curves := np.outer(np.arange(1, 9), np.arange(1, 13)), second=None)
    np.testing.assert_array_equal(values_of(imported("a.csv", "--header", "yes")), curves)


@pytest.mark.slow
def test_a_second_header_above_one_sample_is_not_encoded():
    write_spectra(VALUES)
    imported("a.csv")
    words = ["--dataset", "mine", "--protocol", "components", "--seeds", "1", "--metrics", "mse"]
    assert main(["run", "--model", "ica", *words, "--out", "runs", "--jobs", "1"]) == 0
    (run,) = (path.parent for path in Path("runs").rglob("result.json"))
    np.save("a.npy", VALUES[:1])
    write_spectra(VALUES[:1])
    for name in ("a.csv", "a.npy"):
        assert main(["encode", str(run), "--images", name, "--out", f"{name}.npz"]) == 0
    np.testing.assert_array_equal(np.load("a.csv.npz")["codes"], np.load("a.npy.npz")["codes"])


@pytest.mark.skipif("DBENCH_REAL" not in os.environ, reason="needs the real files in DBENCH_REAL")
def test_honey_spectra():
    path = Path(os.environ["DBENCH_REAL"], "spectra", "Honey2021.csv")
    expected = [line.split(";")[1:] for line in path.read_text().splitlines()[2:]]
    np.testing.assert_array_equal(values_of(imported(str(path))), np.array(expected, "f4"))


def write_cells(kind, form="categorical"):
    """As anndata does. The categories are called 0 to 7, as clusters are."""
    labels = [str(number) for number in range(8)]
    with h5py.File("a.h5ad", "w") as file:
        file["X"], file["obsm/X_latent"] = VALUES, np.column_stack([KIND, VALUES[:, 0]])
        obs = file.create_group("obs")
        obs.attrs.update({"encoding-type": "dataframe", "_index": "cell", "column-order": ["kind", "dose"]})
        obs["cell"] = [f"cell{number}" for number in range(len(kind))]
        obs["dose/values"], obs["dose/mask"] = KIND % 3, np.arange(len(kind)) == 5
        obs["dose"].attrs["encoding-type"] = "nullable-integer"
        if form == "enum":
            obs["kind"] = kind.astype(h5py.enum_dtype(dict(zip(labels, range(8), strict=True)), "i1"))
        elif form == "before 0.8":
            obs["kind"], obs["__categories/kind"] = kind.astype("i1"), labels
        else:
            obs["kind/codes"], obs["kind/categories"] = kind.astype("i1"), labels
            obs["kind"].attrs.update({"encoding-type": "categorical", "ordered": form == "ordered"})


@pytest.mark.parametrize("form", ["categorical", "ordered", "before 0.8", "enum"])
@pytest.mark.parametrize("key", ["obs/kind", "obs"])
def test_declared_categories_and_missing_values(form, key):
    write_cells(kind := np.where(np.arange(320) % 4, KIND, -1), form)
    dataset = imported("a.h5ad", "--factors-key", key)
    expected = np.column_stack([kind, KIND % 3]).astype(float)
    expected[(kind < 0) | ((np.arange(320) == 5) & (key == "obs"))] = np.nan
    assert dataset.factor_names == (("kind", "dose") if key == "obs" else ("kind",))
    np.testing.assert_array_equal(dataset.factors, expected[:, : len(dataset.factor_names)])
    assert tuple(dataset.categorical_factors) == (() if form == "ordered" else ("kind",))


def test_a_score_does_not_depend_on_how_categories_are_numbered(capsys):
    write_cells(np.array([3, 7, 0, 5, 2, 6, 1, 4])[KIND])
    keys = ["--codes-key", "obsm/X_latent", "--factors-key", "obs/kind"]
    assert main(["score", "a.h5ad", *keys, "--metrics", "lms_pearson", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["scores"]["lms_pearson"] > 99


def test_cells_are_paired_with_a_table_by_their_names():
    write_cells(KIND)
    Path("f.csv").write_text("id,k\n" + "".join(f"cell{n},{KIND[n]}\n" for n in reversed(range(320))))
    np.testing.assert_array_equal(imported("a.h5ad", "--factors", "f.csv").factors[:, 0], KIND)


@pytest.mark.parametrize(
    ("notes", "part", "name"),
    [({"shape": (20, 6)}, "indptr", "sparse"), ({"pandas_type": "frame"}, "block0_values", "pandas")],
)
def test_a_matrix_in_parts_is_named(notes, part, name, refusal):
    with h5py.File("a.h5", "w") as file:
        file["X/data"], file[f"X/{part}"] = np.arange(40.0), VALUES
        file["X"].attrs.update(notes)
    assert name in refusal("data", "import", "a.h5") and name in refusal("score", "--codes", "a.h5")


def test_packed_values_and_fill_values(refusal):
    packed = (VALUES * 100).astype("i2")
    with h5py.File("a.nc", "w") as file:
        file["data"], file["labels"] = packed, np.where(KIND == 7, -9999, KIND)
        file["data"].attrs.update(scale_factor=0.25, add_offset=3.0, _FillValue=-9999)
        file["labels"].attrs["_FillValue"] = -9999
    dataset = imported("a.nc")
    np.testing.assert_array_equal(values_of(dataset), packed / 4 + 3)
    np.testing.assert_array_equal(dataset.factors[:, 0], np.where(KIND == 7, np.nan, KIND))
    with h5py.File("a.nc", "r+") as file:
        file["data"][4, 2] = -9999
    assert "row index 4" in refusal("data", "import", "a.nc")


def test_a_loom_file_has_its_samples_in_columns():
    with h5py.File("a.loom", "w") as file:
        file["matrix"], file["col_attrs/kind"], file["row_attrs/Gene"] = VALUES.T, KIND, np.arange(12)
    dataset = imported("a.loom", "--factors-key", "col_attrs/kind")
    np.testing.assert_equal([values_of(dataset), dataset.factors[:, 0]], [VALUES, KIND])


@pytest.mark.parametrize("suffix", ["tif", "png", "webp", "jpg"])
@pytest.mark.parametrize("orientation", [2, 3, 5, 6, 8])
def test_pictures_are_set_upright(suffix, orientation):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(GREY).save(f"set/a.{suffix}", exif=exif)
    with Path(f"set/a.{suffix}").open("rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file))
    assert expected.size == ((10, 16) if orientation > 4 else (16, 10))
    np.testing.assert_array_equal(picture_in(f"a.{suffix}"), expected)


TIFFS = {
    "jpeg 2000": (RGB, {"compression": "jpeg2000", "compressionargs": {"reversible": True}}, RGB),
    "webp": (RGB, {"compression": "webp", "compressionargs": {"lossless": True}}, RGB),
    "png": (RGB, {"compression": "png"}, RGB),
    "lerc": (GREY, {"compression": "lerc"}, GREY),
    "big-endian bigtiff": (RGB, {"bigtiff": True, "byteorder": ">"}, RGB),
    "slice": (GREY, {"description": "ImageJ=1.53t\nimages=50\nslices=50\n", "metadata": None}, GREY),
    "slice of an array": (GREY, {"description": '{"shape": [50, 10, 16]}', "metadata": None}, GREY),
    "white is zero": (1 - GREY / np.float32(255), {"photometric": "miniswhite"}, GREY),
    "4 bits": (GREY >> 4, {"bitspersample": 4}, (GREY >> 4) * 17),
}


@pytest.mark.parametrize("form", TIFFS)
def test_one_reader_takes_every_tiff(form):
    stored, options, expected = TIFFS[form]
    tifffile.imwrite("set/a.tif", stored, **options)
    np.testing.assert_array_equal(picture_in("a.tif"), expected)


@pytest.mark.parametrize(
    "form",
    [
        "1 raw",
        "1 group4",
        "P raw",
        "PA raw",
        "LA raw",
        "RGB jpeg",
        "YCbCr jpeg",
        "CMYK raw",
        "CMYK jpeg",
        "LAB raw",
    ],
)
def test_tiffs_have_the_colours_that_pillow_shows(form):
    mode, compression = form.split()
    Image.fromarray(RGB).convert(mode).save("set/a.tif", compression=compression)
    with Image.open("set/a.tif") as image:
        expected = image.convert("L" if mode in ("1", "LA") else "RGB")
    np.testing.assert_array_equal(picture_in("a.tif"), expected)


def test_imagejs_palette_colours_a_picture_but_not_a_stack():
    greens = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
    tifffile.imwrite("set/a.tif", GREY, imagej=True, colormap=greens)
    np.testing.assert_array_equal(picture_in("a.tif"), GREY[..., None] * [0, 1, 0])
    tifffile.imwrite("b.tif", stack := np.stack([GREY, ~GREY]), imagej=True, colormap=greens)
    np.testing.assert_array_equal(imported("b.tif").pixels[..., 0], stack)
