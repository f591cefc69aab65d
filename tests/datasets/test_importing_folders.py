from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.importing import import_dataset
from dbench.errors import InputError
from dbench.inputs.options import ReadOptions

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
    return import_dataset(FOLDER, None, ReadOptions(**options), replace=True)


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


def arrange(place_of):
    """Move picture n into the subfolder `place_of(n)`."""
    for number in range(12):
        (FOLDER / place_of(number)).mkdir(parents=True, exist_ok=True)
        picture(number).rename(FOLDER / place_of(number) / picture(number).name)


def by_picture(dataset):
    """Each picture's split and factors, found by its pixels."""
    rows = [(dataset.images(range(12)) == image).all(axis=(1, 2, 3)).argmax() for image in IMAGES]
    splits = {row: name for name, own in dataset.splits.items() for row in own}
    return [splits.get(row) for row in rows], dataset.factors[rows]


@pytest.mark.parametrize(
    "layout",
    [
        "{split}/{kind}",
        "{kind}/{split}",
        "data/{split}/images/{kind}",
        "seg_{split}/seg_{split}/{kind}",
        "{split}2017/{kind}",
    ],
)
def test_class_and_split_folders(layout):
    arrange(lambda n: layout.format(split="train" if n < 8 else "val", kind=["ants", "bees"][n % 2]))
    dataset = load_dataset("photos")
    splits, factors = by_picture(dataset)
    assert splits == ["train"] * 8 + ["validation"] * 4
    assert factors.tolist() == [[n % 2] for n in range(12)]
    assert dataset.class_labels == {"class": {"0": "ants", "1": "bees"}}
    unlabelled = imported(no_factors=True)
    assert unlabelled.factor_names == () and len(unlabelled.training_rows) == 8


def test_a_class_called_train_is_no_split():
    arrange(lambda n: ["bus", "car", "train"][n % 3])
    assert by_picture(imported())[0] == [None] * 12 and imported().factors.max() == 2


def test_each_level_of_folders_is_a_factor_and_numbers_keep_their_order():
    arrange(lambda n: f"{['ants', 'bees'][n % 2]}/{[8, 9, 10][n // 4]}")
    assert by_picture(imported())[1].tolist() == [[n % 2, n // 4] for n in range(12)]


def test_images_beside_the_splits_are_refused():
    arrange(lambda n: ["train", "test", "extra"][n % 3])
    with pytest.raises(InputError, match="those in extra belong to none"):
        imported()


def test_a_test_folder_without_classes_is_unlabelled():
    arrange(lambda n: "test" if n >= 8 else f"train/{['ants', 'bees'][n % 2]}")
    dataset = imported()
    np.testing.assert_array_equal(by_picture(dataset)[1][:, 0], [0, 1] * 4 + [np.nan] * 4)
    assert "rest on the 8 labelled training samples" in dataset.labelling_notice


def test_a_table_outranks_class_folders_but_split_folders_count(caplog):
    arrange(lambda n: f"{'train' if n < 8 else 'test'}/{'ab'[n % 2]}")
    write_table()
    dataset = imported()
    assert dataset.factor_names == ("shape", "size") and len(dataset.splits["test"]) == 4
    assert "not from the names of the subfolders" in caplog.text


def test_a_table_in_each_split_folder(caplog):
    for split, numbers, line in [("train", range(8), "{0},{1},{2}"), ("test", range(8, 12), "{2};{0};{1}")]:
        (FOLDER / split).mkdir()
        rows = [("file_name", "shape", "size")]
        for place, number in enumerate(numbers):  # The same names in both, and no ball among the tests.
            picture(number).rename(FOLDER / split / f"{place}.png")
            rows.insert(1, (f"{place}.png", "ball" if number < 3 else "cube", number % 4))
        (FOLDER / split / "metadata.csv").write_text("\n".join(line.format(*row) for row in rows))
    for name in ("train/boxes.csv", "metadata.jsonl", "test/scan.dcm"):
        (FOLDER / name).write_text("other")
    splits, factors = by_picture(load_dataset("photos"))
    assert splits == ["train"] * 8 + ["test"] * 4
    assert factors.tolist() == [[n % 4, n >= 3] for n in range(12)]
    assert "passed over metadata.jsonl, train/boxes.csv." in caplog.text
    assert "left out 1 of its files, such as test/scan.dcm" in caplog.text


def test_a_table_in_a_folder_of_its_own():
    write_table()
    (FOLDER / "annotations").mkdir()
    (FOLDER / "table.csv").rename(FOLDER / "annotations" / "labels.csv")
    assert imported().factors.tolist() == [[1 - n % 2, n // 4] for n in range(12)]


def test_an_import_remembers_its_files_and_how_they_were_prepared():
    first = imported(resize=(4, 5), pixel_range="auto")
    assert first.row_names == tuple(f"all/{n:02}.png" for n in range(12))
    for number in range(3, 12):
        picture(number).unlink()
    picture(0).rename(FOLDER / "all" / "0.png")
    np.testing.assert_array_equal(imported(**first.preparation).pixels, first.images(range(3)))
