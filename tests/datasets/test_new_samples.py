"""New samples come out as the import stored its own, or are refused by name."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

from dbench.cli.main import main
from dbench.datasets.catalogue import load_dataset
from dbench.datasets.storage import blank_dataset, outline_of, preparation_of
from dbench.errors import InputError
from dbench.evaluation import encoding
from dbench.inputs.options import ReadOptions
from tests.contributing.parts import in_scratch_folder  # noqa: F401

pytestmark = pytest.mark.usefixtures("data_home")


def noise(*shape, top=255, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, top + 1, shape).astype(dtype)


def save(folder, images, suffix="png"):
    Path(folder).mkdir(exist_ok=True)
    for number, image in enumerate(images):
        path = f"{folder}/{number}.{suffix}"
        tifffile.imwrite(path, image) if suffix == "tif" else Image.fromarray(image).save(path)


def imported(source, *flags):
    assert main(["data", "import", source, "--name", "old", *flags]) == 0
    return load_dataset("old")


def samples_like(dataset, given, **options):
    like = preparation_of(blank_dataset(outline_of(dataset), dataset.name))
    return encoding.prepared(given, like, ReadOptions(**options))


def prepared(dataset, given, **options):
    return np.concatenate(list(samples_like(dataset, given, **options)[1]))


def require_equal(found, expected):
    np.testing.assert_array_equal(found, np.asarray(expected), strict=True)


def test_a_dim_image_alone_keeps_the_scale_and_size_of_the_training_set():
    images = noise(6, 20, 30, top=4000, dtype=np.uint16)
    images[5] //= 20  # Judged by itself, it would be taken for 8 bits.
    save("old", images, "tif")
    save("new", images[5:], "tif")
    np.save("new.npy", images[5:])
    tifffile.imwrite("stack.tif", images[1:])
    old = imported("old", "--pixel-range", "auto", "--resize", "8x12")
    for given in ("new", "new/0.tif", "new.npy", images[5:]):
        require_equal(prepared(old, given), old.pixels[5:])
    require_equal(prepared(old, "stack.tif"), old.pixels[1:])


def test_values_are_scaled_by_the_stated_range_and_clipped(caplog):
    np.save("old.npy", noise(4, 5, 5, top=1100, dtype=np.uint16))
    old = imported("old.npy", "--pixel-range", "100", "1120")
    new = np.resize(np.uint16([0, 104, 500, 1300]), (1, 5, 5))
    assert prepared(old, new).ravel()[:4].tolist() == [0, 1, 100, 255]
    assert "13 values (52.00%) lay beyond" in caplog.text
    assert prepared(old, new, pixel_range=(0, 2550)).ravel()[:4].tolist() == [0, 10, 50, 130]


def test_each_file_of_a_mixed_folder_is_read_as_it_was_among_the_others():
    save("old", [noise(6, 6, 4), noise(6, 6, 3), noise(6, 6), noise(6, 6, top=65535, dtype=np.uint16)])
    old = imported("old")
    assert old.image_shape == (6, 6, 4)
    for number in range(4):
        require_equal(prepared(old, f"old/{number}.png"), old.pixels[number : number + 1])


def test_pages_that_were_channels_stay_channels():
    Path("old").mkdir()
    for number, image in enumerate(noise(3, 5, 24, 24)):
        tifffile.imwrite(f"old/{number}.tif", image, imagej=True)
    old = imported("old")
    require_equal(prepared(old, "old/1.tif"), np.moveaxis(noise(3, 5, 24, 24), 1, 3)[1:2])


def test_every_unfit_file_is_named_at_once():
    save("old", noise(3, 8, 8))
    grey_as_colour = noise(8, 8)[..., None].repeat(3, axis=2)
    unfit = [noise(8, 9), noise(8, 8, 3), noise(8, 8, top=4000, dtype=np.uint16), noise(8, 8, 2)]
    save("new", [grey_as_colour, *unfit])
    Path("new/5.png").write_bytes(Path("new/0.png").read_bytes()[:60])
    old = imported("old")
    require_equal(prepared(old, "new/0.png"), noise(1, 8, 8, 1))
    with pytest.raises(InputError) as caught:
        prepared(old, "new")
    causes = [
        "5 of the 6",
        "1.png is 8 x 9",
        "2.png has 3 channels",
        "3.png holds uint16",
        "4.png has transparent",
    ]
    for line, cause in zip(str(caught.value).splitlines(), [*causes, "5.png cannot be used"], strict=True):
        assert cause in line


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (noise(4, 8, 8) / 255, noise(2, 8, 8) / 1, "index 0 has values from 0 to 25"),
        (noise(4, 8, 8) / 255, noise(2, 8, 8) / 128 - 1, "index 0 has values from -1"),
        (noise(4, 8, 8) / 1, noise(2, 8, 8) / 255, "would be black"),
        (noise(4, 8, 8), noise(2, 8, 8, top=1), "would be black"),
        (noise(4, 8, 8), noise(2, 8, 8) / 1, "where 0 to 1 were expected"),
        (
            noise(4, 8, 8, top=4000, dtype=np.uint16),
            noise(2, 8, 8),
            "holds uint8, and the training images held uint16",
        ),
        (noise(4, 8, 8), np.stack([noise(8, 8) / 255, np.full((8, 8), np.nan)]), "index 1 has NaN"),
        (noise(4, 8, 8), noise(2, 8, 8) * 1j, "not pixels"),
        (noise(4, 8, 8, 3), noise(2, 8, 8), "takes N x 8 x 8 x 3"),
        (noise(4, 8, 6), noise(2, 6, 8), "takes N x 8 x 6 x 1"),
        (noise(4, 8, 8), noise(0, 8, 8), "one or more samples"),
        (noise(4, 8) / 1, noise(2, 9), "takes N x 8 real values"),
        (noise(4, 8) / 1, np.full((1, 8), np.inf), "row index 0: column 1 has inf"),
    ],
)
def test_arrays_on_another_scale_or_of_another_shape_are_refused(old, new, cause):
    np.save("old.npy", old)
    with pytest.raises(InputError, match=cause):
        prepared(imported("old.npy"), new)


def test_a_registered_datasets_images_may_come_as_floats_or_with_channels_first():
    dataset = load_dataset("xy")
    pixels = dataset.images([0, 100])
    for given in (pixels, pixels / 255, np.moveaxis(pixels, 3, 1).astype(">f4") / 255):
        require_equal(prepared(dataset, given), pixels)


def test_an_open_shape_has_its_channels_where_the_training_images_had():
    np.save("old.npy", noise(4, 3, 3, 3))
    require_equal(
        prepared(imported("old.npy", "--channels", "first"), "old.npy"), np.moveaxis(noise(4, 3, 3, 3), 1, 3)
    )


def test_matlabs_stacks_and_flat_rows():
    images = noise(7, 5, 6)
    rows = images.reshape(7, -1, order="F")
    savemat("old.mat", {"X": rows})
    savemat("stack.mat", {"X": np.moveaxis(images[:2], 0, 2)})
    np.savetxt("rows.csv", rows[:2], delimiter=",", fmt="%d")
    old = imported("old.mat", "--image-shape", "5x6")
    for given in ("stack.mat", rows[:2]):
        require_equal(prepared(old, given), images[:2, :, :, None])
    require_equal(prepared(old, "rows.csv", pixel_range=(0, 255)), images[:2, :, :, None])


@pytest.mark.parametrize(
    "text",
    [
        "id,400.0,402.5,label\n007,1.5,2,a\nb,3,4.25,b\n",
        "402,5;id;400\r\n2;007;1,5\r\n4,25;b;3\r\n",
        "Run of May\n\nid\t400\t402.5\n007\t1.5\t2\nb\t3\t4.25\n",
    ],
)
def test_a_tables_columns_go_by_name_and_its_ids_stay_text(text):
    Path("old.csv").write_text("id,400.0,402.5,label\na,1.5,7,x\nb,2.5,5,y\nc,0.5,6,x\n")
    Path("new.csv").write_text(text)
    old = imported("old.csv", "--header", "yes")
    assert list(samples_like(old, "new.csv")[0].ids) == ["007", "b"]
    require_equal(prepared(old, "new.csv")[:, 0, :, 0], np.float32([[1.5, 2], [3, 4.25]]))


def test_ids_beside_an_array_name_its_rows():
    np.savez("new.npz", images=noise(3, 8, 8), ids=[30, 10, 20], weights=[1, 2, 3])
    samples, _ = samples_like(imported("new.npz", "--no-factors"), "new.npz")
    assert (samples.key, list(samples.ids)) == ("id", ["30", "10", "20"])


def test_a_table_of_one_row_and_one_that_lacks_a_column():
    Path("old.csv").write_text("a,b\n1.5,7\n2.5,5\n0.5,6\n")
    old = imported("old.csv")
    Path("new.csv").write_text("b,a,id\n1,2,only\n")
    assert list(samples_like(old, "new.csv")[0].ids) == ["only"]
    assert prepared(old, "new.csv").ravel().tolist() == [2, 1]
    Path("new.csv").write_text("mixture,a,b\nmix 0,1,2\n")
    assert list(samples_like(old, "new.csv")[0].ids) == ["mix 0"]
    Path("new.csv").write_text("a,c\n1.5,2\n3.5,4\n")
    with pytest.raises(InputError, match="lacks the column 'b'"):
        prepared(old, "new.csv")


def test_an_import_and_its_export_keep_their_file_names_and_are_not_prepared_twice():
    save("files", noise(3, 8, 8))
    old = imported("files", "--pixel-range", "50", "200")
    assert main(["data", "export", "old", "out.h5"]) == 0
    assert main(["data", "import", "out.h5", "--name", "again", "--no-factors"]) == 0
    for given in ("old", "out.h5", "again"):
        assert samples_like(old, given)[0].ids == ("0.png", "1.png", "2.png")
        require_equal(prepared(old, given), old.pixels)
    assert main(["data", "import", "files", "--name", "other"]) == 0
    with pytest.raises(InputError, match="another black and white"):
        prepared(old, "other")


def spectra(names):
    values = np.random.default_rng(0).random((20, len(names))).round(3)
    np.savetxt("old.csv", values, delimiter=",", header=",".join(map(str, names)), comments="")
    return imported("old.csv", "--header", "yes"), values


def test_the_wavelengths_of_a_data_frame_are_names():
    frame = pytest.importorskip("pandas").DataFrame
    dataset, values = spectra(axis := [400.5, 410.0, 420.5])
    for given in (frame(values, columns=axis).iloc[:, ::-1], frame(values)):
        require_equal(prepared(dataset, given), dataset.pixels)
    with pytest.raises(InputError, match=r"lacks the column '400\.5'"):
        prepared(dataset, frame(values, columns=[900.5, 910.0, 920.5]))


def test_one_sample_with_no_header():
    dataset, values = spectra("abc")
    np.savetxt("new.csv", values[:1], delimiter=",")
    require_equal(prepared(dataset, "new.csv"), dataset.pixels[:1])


def test_a_transposed_table_whose_rows_and_columns_both_count():
    dataset, values = spectra(range(3))
    rows = [["", *range(20)], *([number, *row] for number, row in enumerate(values.T))]
    Path("new.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    with pytest.raises(InputError, match="--samples rows or --samples columns"):
        prepared(dataset, "new.csv")
    require_equal(prepared(dataset, "new.csv", samples="columns"), dataset.pixels)
