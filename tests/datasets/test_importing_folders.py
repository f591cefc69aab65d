from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.user.importing import import_dataset
from dbench.errors import InputError
from dbench.inputs.options import ImageOptions

IMAGES = np.random.default_rng(0).integers(256, size=(12, 6, 10, 3), dtype=np.uint8)
FOLDER = Path("photos")


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DBENCH_DATA", str(tmp_path / "data"))
    (FOLDER / "all").mkdir(parents=True)
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(picture(number))
    (FOLDER / "all" / "._00.png").write_bytes(b"left by macOS")
    (FOLDER / "README.txt").write_text("Twelve pictures")


def picture(number):
    return FOLDER / "all" / f"{number:02}.png"


def write_table(spelling="{:02}.png", header="image,shape,size", numbers=range(11, -1, -1)):
    rows = [f"{spelling.format(n)},{['cube', 'ball'][n % 2]},{n // 4}" for n in numbers]
    (FOLDER / "table.csv").write_text("\n".join([header, *rows]))


def imported(**options):
    return import_dataset(FOLDER, None, ImageOptions(**options), replace=True)


@pytest.mark.parametrize(
    "spelling", ["{:02}.png", "all/{:02}.png", "C:\\data\\photos\\all\\{:02}.PNG", "./all/{:02}", "{}"]
)
def test_rows_are_matched_by_file_name(spelling):
    write_table(spelling)
    dataset = load_dataset("photos")
    assert dataset.factor_names == ("shape", "size")
    assert dataset.factors.tolist() == [[1 - n % 2, n // 4] for n in range(12)]
    np.testing.assert_array_equal(dataset.images(range(12)), IMAGES)


def test_table_without_a_header():
    write_table(header="")
    assert imported().factors.tolist() == [[1 - n % 2, n // 4] for n in range(12)]


def test_numbers_are_not_guessed_to_be_file_names():
    write_table("{}", header="angle,shape,size")
    with pytest.raises(InputError, match="--file-column"):
        imported()
    assert imported(file_column="angle").factor_names == ("shape", "size")


@pytest.mark.parametrize(
    ("numbers", "message"),
    [
        (range(13), "line 14: there is no image '12.png'"),
        ([*range(12), 3], "line 14: '03.png' is listed a second time"),
        (range(10), "no row for 2 of the images, such as all/10.png"),
    ],
)
def test_no_row_or_image_is_dropped_silently(numbers, message):
    write_table(numbers=numbers)
    with pytest.raises(InputError, match=message):
        imported()


def test_only_listed():
    write_table(numbers=[9, 2, 5])
    np.testing.assert_array_equal(imported(only_listed=True).images(range(3)), IMAGES[[2, 5, 9]])


def test_a_name_that_fits_two_files():
    (FOLDER / "more").mkdir()
    Image.fromarray(IMAGES[0]).save(FOLDER / "more" / "00.png")
    write_table()
    with pytest.raises(InputError, match=r"may be all/00\.png or more/00\.png"):
        imported()


def test_an_edited_table_is_noticed():
    assert load_dataset("photos").factors.shape == (12, 0)
    write_table()
    assert load_dataset("photos").factors.shape == (12, 2)


def test_split_column():
    rows = [f"{n:02}.png,{'val' if n < 2 else 'Train'},{n % 2}" for n in range(11, -1, -1)]
    (FOLDER / "labels.txt").write_text("\n".join(["file,split,odd", *rows]))
    dataset = imported()
    assert dataset.factor_names == ("odd",)
    assert dataset.splits["validation"].tolist() == [0, 1] and len(dataset.splits["train"]) == 10


def test_mixed_sizes_need_resize():
    Image.new("RGB", (30, 20), (9, 99, 199)).save(picture(4))
    with pytest.raises(InputError, match=r"6 x 10 and .*04\.png is 20 x 30.*--resize"):
        imported()
    dataset = imported(resize=(6, 10))
    assert (dataset.images([4]) == (9, 99, 199)).all()
    np.testing.assert_array_equal(dataset.images([3])[0], IMAGES[3])


def test_mixed_modes_keep_their_look():
    grey = IMAGES[0, ..., 0]
    Image.fromarray(grey).save(picture(0))
    Image.fromarray(grey.astype(np.uint16) * 257).save(picture(1))
    Image.fromarray(IMAGES[2]).convert("RGBA").save(picture(2))
    Image.fromarray(IMAGES[3]).quantize(256).save(picture(3))
    upside = Image.Exif()
    upside[0x0112] = 6
    Image.fromarray(np.rot90(IMAGES[4])).save(picture(4), exif=upside)
    expected = IMAGES.copy()
    expected[:2] = grey[..., None]
    np.testing.assert_array_equal(imported().images(range(12)), expected)


def test_alpha_is_kept_when_it_is_used():
    Image.new("RGBA", (10, 6), (1, 2, 3, 4)).save(picture(5))
    images = imported().images([0, 5])
    assert images[:, 0, 0].tolist() == [[*IMAGES[0, 0, 0], 255], [1, 2, 3, 4]]


def test_damaged_image_is_named():
    picture(7).write_bytes(picture(7).read_bytes()[:90])
    with pytest.raises(InputError, match=r"07\.png cannot be used"):
        imported()
