"""Deep images, TIFF stacks, MATLAB files and flat rows."""

import os
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import tifffile
from PIL import Image, ImageOps

from dbench.cli.main import main
from dbench.datasets.catalogue import load_dataset
from dbench.errors import InputError
from dbench.inputs.options import TableOptions
from dbench.inputs.table import CODES, FACTORS, read_table

IMAGES = np.random.default_rng(0).integers(256, size=(7, 24, 32, 6), dtype=np.uint8)
DEEP = IMAGES.astype(np.uint16) * 10 + 100  # black is 100 and white 2650
LABELS = np.arange(7) % 3


@pytest.fixture(autouse=True)
def own_folders(data_home, monkeypatch):
    monkeypatch.chdir(data_home.parent)


def imported(*words):
    assert main(["data", "import", *words, "--name", "mine", "--replace"]) == 0
    return load_dataset("mine")


def folder_of(images, write, suffix=".tif"):
    Path("set").mkdir()
    for number, image in enumerate(images):
        write(f"set/{number}{suffix}", image)
    return "set"


def first(images):
    return np.moveaxis(images, -1, -3)


def page_by_page(path, pages):
    for page in pages:
        tifffile.imwrite(path, page, append=True)


def with_pillow(path, pages):
    pictures = [Image.fromarray(page) for page in pages]
    pictures[0].save(path, save_all=True, append_images=pictures[1:])


WRITERS = {
    "rgb": (3, lambda path, image: tifffile.imwrite(path, image, photometric="rgb", compression="lzw")),
    "big-endian": (3, lambda path, image: tifffile.imwrite(path, image, photometric="rgb", byteorder=">")),
    "planar": (
        3,
        lambda path, image: tifffile.imwrite(path, first(image), photometric="rgb", planarconfig=2),
    ),
    "imagej 2": (2, lambda path, image: tifffile.imwrite(path, first(image), imagej=True)),
    "imagej 3": (3, lambda path, image: tifffile.imwrite(path, first(image), imagej=True)),
    "ome": (5, lambda path, image: tifffile.imwrite(path, first(image), ome=True, metadata={"axes": "CYX"})),
    "samples": (2, lambda path, image: tifffile.imwrite(path, image, photometric=1, planarconfig=1)),
    "extra": (4, lambda path, image: tifffile.imwrite(path, image, photometric="rgb", extrasamples=[0])),
    "array, first": (6, lambda path, image: tifffile.imwrite(path, first(image))),
    "array, last": (6, tifffile.imwrite),
    "appended": (2, lambda path, image: page_by_page(path, first(image))),
    "pillow": (2, lambda path, image: with_pillow(path, first(image))),
    "grey png": (1, lambda path, image: imagecodecs.imwrite(path, image[..., 0].copy(), codec="png")),
    "png": (3, lambda path, image: imagecodecs.imwrite(path, image.copy(), codec="png")),
    "png with alpha": (4, lambda path, image: imagecodecs.imwrite(path, image.copy(), codec="png")),
}


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize(("images", "words"), [(IMAGES, ()), (DEEP, ("--pixel-range", "100", "2650"))])
def test_files_are_read_at_their_full_depth(form, images, words):
    depth, write = WRITERS[form]
    folder = folder_of(images[..., :depth], write, ".png" if "png" in form else ".tif")
    np.testing.assert_array_equal(imported(*words, folder).pixels, IMAGES[..., :depth])


STACKS = {
    "plain": (1, lambda path, images: tifffile.imwrite(path, images[..., 0], compression="zlib")),
    "imagej plain": (1, lambda path, images: tifffile.imwrite(path, images[..., 0], imagej=True)),
    "imagej": (2, lambda path, images: tifffile.imwrite(path, first(images), imagej=True)),
    "ome": (
        2,
        lambda path, images: tifffile.imwrite(
            path, images.transpose(3, 0, 1, 2), ome=True, metadata={"axes": "CTYX"}
        ),
    ),
    "rgb": (3, lambda path, images: tifffile.imwrite(path, images, photometric="rgb", bigtiff=True)),
    "array, first": (2, lambda path, images: tifffile.imwrite(path, first(images))),
    "array, last": (2, tifffile.imwrite),
    "appended": (3, page_by_page),
    "pillow": (3, with_pillow),
    "white is zero": (1, lambda path, images: tifffile.imwrite(path, ~images[..., 0], photometric=0)),
}


@pytest.mark.parametrize("form", STACKS)
def test_one_tiff_as_the_dataset(form):
    depth, write = STACKS[form]
    write("stack.tif", IMAGES[..., :depth])
    np.savetxt("f.csv", LABELS, header="kind", comments="")
    dataset = imported("stack.tif", "--factors", "f.csv")
    np.testing.assert_equal([dataset.pixels, dataset.factors[:, 0]], [IMAGES[..., :depth], LABELS])
    content = Path("stack.tif").read_bytes()
    for share in (0.1, 0.5, 0.8):
        Path("cut.tif").write_bytes(content[: int(share * len(content))])
        with pytest.raises(InputError, match="cut short"):
            load_dataset("cut.tif")


def test_flattened_pages_are_announced(caplog):
    tifffile.imwrite("a.tif", first(IMAGES[:6, ..., :2]).reshape(2, 3, 2, 24, 32), imagej=True)
    np.testing.assert_array_equal(load_dataset("a.tif").pixels, IMAGES[:6, ..., :2])
    assert "2 (T) x 3 (Z) pages are flattened" in caplog.text
    folder_of(
        first(IMAGES),
        lambda path, stack: tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "ZYX"}),
    )
    assert load_dataset("set").image_shape == (24, 32, 6) and "which become channels" in caplog.text


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_tiffs_are_set_upright(orientation):
    picture = Image.fromarray(IMAGES[0, ..., :3])
    picture.getexif()[274] = orientation
    tags = [(274, "H", 1, orientation)]
    folder_of([IMAGES[0, ..., :3] * np.uint16(257)], lambda *words: tifffile.imwrite(*words, extratags=tags))
    np.testing.assert_array_equal(load_dataset("set").pixels[0], ImageOps.exif_transpose(picture))


def test_files_with_other_channels_are_refused():
    folder_of(
        [first(DEEP[0, ..., :2]), first(DEEP[0, ..., :3])],
        lambda *words: tifffile.imwrite(*words, imagej=True),
    )
    with pytest.raises(InputError, match=r"0\.tif has 2 channels of uint16, and .*1\.tif has 3"):
        load_dataset("set")


@pytest.mark.parametrize("offset", [0, 32_768])
def test_a_hot_pixel_never_sets_white_unasked_and_auto_restores_the_levels(offset, caplog):
    values = (
        np.random.default_rng(0).integers(4096, size=(20, 24, 32, 2)).astype(np.uint16) // [1, 8] + offset
    )
    values[0, 0, 0] = 65_535  # a hot pixel
    np.save("a.npy", values.astype(np.uint16))
    with pytest.raises(InputError, match=r"only 16 of 256 .* --pixel-range auto\. If the few bright values"):
        load_dataset("a.npy")
    imported("--pixel-range", "0", "65535", "a.npy")
    assert "only 16 of 256 grey levels remain in channel 1" in caplog.text
    caplog.clear()
    dataset = imported("--pixel-range", "auto", "a.npy")
    black, white = np.percentile(values, [0.1, 99.9], axis=(0, 1, 2))
    expected = ((values - black) / (white - black)).clip(0, 1) * 255
    assert np.abs(dataset.pixels - expected).max() <= 0.5001 and "levels remain" not in caplog.text
    np.testing.assert_allclose(dataset.preparation["pixel_range"], np.column_stack([black, white]))


def test_auto_keeps_rare_spots_and_empty_channels():
    values = np.full((20, 24, 32, 2), 500.0)
    values[3, 4, 5, 0] = 900
    np.save("a.npy", values)
    np.testing.assert_array_equal(imported("a.npy", "--pixel-range", "auto").pixels, (values == 900) * 255)


@pytest.mark.parametrize("words", [["1"], ["auto", "2"], ["0", "white"], ["9", "1"], ["0", "nan"]])
def test_a_bad_pixel_range(words, capsys):
    np.save("a.npy", IMAGES)
    assert main(["data", "import", "a.npy", "--pixel-range", *words]) == 2
    assert "--pixel-range" in capsys.readouterr().err


def save_version_5(path, arrays):
    scipy.io.savemat(path, arrays, do_compression=True)


def save_version_7(path, arrays):
    """As MATLAB does: HDF5 behind a header, with the axes reversed and the cells' contents set aside."""

    def store(group, name, value):
        if isinstance(value, str):
            value, kind = np.array([[ord(letter) for letter in value]], np.uint16), "char"
        elif value.dtype == object:
            references = [store(file, f"#refs#/{name}{n}", cell).ref for n, cell in enumerate(value)]
            value, kind = np.array(references, h5py.ref_dtype), "cell"
        else:
            kind = value.dtype.name.replace("float64", "double")
        stored = group.create_dataset(name, data=np.atleast_2d(value).T)
        stored.attrs["MATLAB_class"] = np.bytes_(kind)
        return stored

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in arrays.items():
            store(file, name, value)
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


both_versions = pytest.mark.parametrize("save", [save_version_5, save_version_7])
STACK = np.random.default_rng(0).integers(256, size=(40, 16, 24, 3), dtype=np.uint8)


@both_versions
@pytest.mark.parametrize("images", [STACK[..., 0], STACK, STACK[:7, :, :16, 0]])
@pytest.mark.parametrize("axis", [0, -1])
def test_matlab_images_are_as_matlab_shows_them(save, images, axis):
    save("a.mat", {"images": np.moveaxis(images, 0, axis)})
    np.testing.assert_array_equal(load_dataset("a.mat").pixels, images.reshape(*images.shape[:3], -1))


@both_versions
def test_factors_or_a_shape_settle_which_matlab_axis_holds_the_images(save):
    names = np.array(["ant", "bee", "cow"], object)[LABELS]
    save("a.mat", {"stack": np.moveaxis(IMAGES[..., 0], 0, -1) / 255, "labels": names})
    for dataset in (imported("a.mat", "--no-factors", "--image-shape", "24x32"), load_dataset("a.mat")):
        np.testing.assert_array_equal(dataset.pixels, IMAGES[..., :1])
    assert (
        dataset.factors[:, 0].tolist() == LABELS.tolist() and dataset.class_labels["factor_0"]["2"] == "cow"
    )


@both_versions
def test_matlab_codes_and_factors(save):
    codes = np.random.default_rng(0).random((7, 3))
    save("a.mat", {"codes": codes, "factors": LABELS * 1.0, "factor_names": np.array(["größe"], object)})
    np.testing.assert_array_equal(
        [one.numbers for one in read_table(Path("a.mat"), CODES, TableOptions()).columns], codes.T
    )
    (column,) = read_table(Path("a.mat"), FACTORS, TableOptions()).columns
    assert (column.name, column.numbers.tolist()) == ("größe", LABELS.tolist())


@pytest.mark.parametrize(
    ("value", "what"),
    [({"a": 1}, "a MATLAB struct"), (scipy.sparse.eye(9), "a MATLAB sparse"), (np.eye(9) * 1j, "complex")],
)
def test_other_matlab_values_are_refused_by_name(value, what):
    save_version_5("a.mat", {"data": value})
    with pytest.raises(InputError, match=f"is {what}"):
        load_dataset("a.mat")


def test_flat_rows_become_images(caplog):
    images = IMAGES[:, :, :24, :3]
    np.save("last.npy", images.reshape(7, -1))
    np.savetxt("first.csv", first(images).reshape(7, -1), "%d", ",")
    save_version_5("a.mat", {"X": np.stack([image.ravel("F") for image in images], axis=1)})
    assert not load_dataset("last.npy").holds_images and "--image-shape 24x24" in caplog.text
    assert main(["data", "import", "last.npy", "--image-shape", "24"]) == 2
    for words in (["last.npy", "--channels", "last"], ["first.csv", "--channels", "first"], ["a.mat"]):
        np.testing.assert_array_equal(imported(*words, "--image-shape", "24").pixels, images)


@pytest.mark.skipif("DBENCH_REAL" not in os.environ, reason="needs the real files in DBENCH_REAL")
def test_coil_20():
    folder = Path(os.environ["DBENCH_REAL"])
    expected = np.load(folder / "coil20.npz")
    assert load_dataset(folder / "COIL20.mat").image_shape == (1, 1024, 1)
    dataset = imported(str(folder / "COIL20.mat"), "--image-shape", "32")
    np.testing.assert_equal(
        [dataset.pixels, dataset.factors[:, 0]], [expected["images"], expected["factors"][:, 0]]
    )


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"PAR1\x15\x00\x15", "Parquet"),
        (b"ARROW1\0\0", "Feather"),
        (b'\x80\x02\0\0\0\0\0\0{"codes":{"dtype":"F32"', "safetensors"),
        (b"\x89PNG\r\n\x1a\n", "a single picture"),
    ],
)
def test_other_formats_are_refused_under_their_own_names(content, name, capsys):
    Path("file").write_bytes(content)
    for words in (["data", "import", "file"], ["score", "--codes", "file"]):
        assert main(words) == 2 and name in capsys.readouterr().err
