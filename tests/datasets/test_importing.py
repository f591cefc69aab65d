import shutil
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import dbench
from dbench.cli.main import main
from dbench.datasets.catalogue import dataset_status, load_dataset, portable_source
from dbench.datasets.importing import describe_import, import_dataset, imported_names, open_user_dataset
from dbench.errors import InputError
from dbench.inputs.options import ReadOptions

IMAGES = np.random.default_rng(0).integers(256, size=(12, 6, 10, 3), dtype=np.uint8)
MASKS = IMAGES[..., 0] > 127
FACTORS = np.column_stack([np.arange(12) // 4, np.arange(12) % 4])


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DBENCH_DATA", str(tmp_path / "data"))


def imported(images=IMAGES, table=None, options=None, **arrays):
    np.savez("mine.npz", images=images, **arrays)
    return import_dataset(Path("mine.npz"), None, ReadOptions(**options or {}, **table or {}), True)


@pytest.mark.parametrize(
    "images",
    [
        IMAGES / 255,
        (IMAGES / 255).astype(np.float16),
        IMAGES.astype(np.float32),
        IMAGES.astype(np.int64),
        IMAGES.astype(np.uint16),
        IMAGES.astype(np.uint16) * 257,
        (IMAGES.astype(np.uint16) * 256).astype(">u2"),
        IMAGES / 127.5 - 1,
        IMAGES.transpose(0, 3, 1, 2),
        np.asfortranarray(IMAGES),
    ],
)
def test_pixel_forms_give_the_same_input(images):
    dataset = imported(images)
    np.testing.assert_array_equal(dataset.images(range(12)), IMAGES)
    # Another scale gives new images other codes.
    is_usual = dataset.preparation["pixel_range"][0] in ([0, 1], [0, 255])
    assert (dataset.fingerprint == imported(IMAGES).fingerprint) == is_usual
    assert is_usual or dataset.earlier_fingerprint == imported(IMAGES).fingerprint


@pytest.mark.parametrize("masks", [MASKS, MASKS.astype(np.uint8), MASKS * 255, MASKS * 1.0, MASKS[:, None]])
def test_binary_forms(masks):
    np.testing.assert_array_equal(imported(masks).images(range(12))[..., 0], MASKS * 255)


def test_scale_is_judged_on_all_images(monkeypatch):
    monkeypatch.setattr("dbench.inputs.arrays._SLAB_BYTES", 1)
    images = MASKS.astype(np.uint8)
    images[-1, 0, 0] = 200
    np.testing.assert_array_equal(imported(images).images(range(12))[..., 0], images)


@pytest.mark.parametrize(
    ("stored", "shape"),
    [
        ((28, 28), (28, 28, 1)),
        ((5, 128, 128), (128, 128, 5)),
        ((128, 128, 5), (128, 128, 5)),
        ((5, 48, 80), (48, 80, 5)),
    ],
)
def test_any_shape(stored, shape):
    assert imported(np.zeros((2, *stored), np.uint8)).image_shape == shape


@pytest.mark.parametrize(
    ("images", "message", "options"),
    [
        (IMAGES / 240, "--pixel-range", {"pixel_range": (0, 255 / 240)}),
        (IMAGES / 50 - 2, "--pixel-range", {"pixel_range": (-2, 3.1)}),
        (IMAGES[:, :3, :3], "--channels", {"channels": "last"}),
    ],
)
def test_doubtful_pixels_need_an_option(images, message, options):
    with pytest.raises(InputError, match=message):
        imported(images)
    expected = IMAGES[:, : images.shape[1], : images.shape[2]]
    np.testing.assert_array_equal(imported(images, options=options).images(range(12)), expected)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": np.where(np.arange(12)[:, None, None] == 7, np.nan, MASKS)}, "index 7 has NaN"),
        ({"images": IMAGES.ravel()}, r"shape \(2160,\)"),
        ({"images": np.array([None])}, "never unpickles"),
        ({"factors": FACTORS[1:]}, "12 rows of data, but .* 11 rows"),
        ({"attributes": FACTORS}, "--factors-key"),
    ],
)
def test_bad_sources_leave_nothing_behind(arrays, message):
    with pytest.raises(InputError, match=message):
        imported(**arrays)
    assert not list(Path("data/imported").iterdir())


def test_an_enormous_shape_is_refused_unread():
    with h5py.File("big.h5", "w") as file:
        file.create_dataset("images", (10, 10**5, 10**5), "u1", chunks=(1, 9, 9))
    with pytest.raises(InputError, match="the limit is"):
        load_dataset("big.h5")


def test_kinds_of_factor():
    columns = {
        "hue": np.arange(12) % 3 * 0.1 + 0.2,
        "angle": np.array([-30, 0, 60] * 4),
        "weight": np.sqrt(np.arange(12)),
        "dose": np.array([0.1, 1.0, 100.0] * 4),
    }
    arrays = {"factors": np.column_stack(list(columns.values())), "factor_names": list(columns)}
    dataset = imported(**arrays, options={"cyclic": ("hue",)})
    assert (dataset.continuous_factors, dataset.cyclic_factors) == (("weight", "dose"), ("hue",))
    assert dataset.factors[:3].tolist() == [[0, 0, 0, 0.1], [1, 1, 1, 1], [2, 3, 2**0.5, 100]]
    dataset = imported(**arrays, table={"continuous": ("angle",), "categorical": ("dose",)})
    assert dataset.factors[:3, [1, 3]].tolist() == [[-30, 0], [0, 1], [60, 2]]


def test_shuffled_repeated_and_incomplete_grids_keep_their_labels():
    rows = [7, 7, 0, 11, 2, 5]
    dataset = imported(IMAGES[rows], labels=FACTORS[rows])
    np.testing.assert_array_equal(dataset.factors, FACTORS[rows])
    np.testing.assert_array_equal(dataset.images(range(6)), IMAGES[rows])


def test_a_shuffled_index_beside_an_array_is_refused():
    Path("table.csv").write_text("index,a\n" + "".join(f"{11 - n},{n % 2}\n" for n in range(12)))
    options = {"factors": Path("table.csv")}
    with pytest.raises(InputError, match="out of order"):
        imported(options=options)
    assert imported(options=options, table={"match_rows": "order"}).factors[:2, 0].tolist() == [0, 1]


def test_identity_follows_content_not_place():
    np.savez("Café Shapes.npz", images=IMAGES, factors=FACTORS)
    first = load_dataset("Café Shapes.npz")
    Path("elsewhere").mkdir()
    moved = load_dataset(shutil.move("Café Shapes.npz", "elsewhere"))
    assert (first.name, first.fingerprint) == ("cafe-shapes", moved.fingerprint)
    assert len(list(Path("data/cache").iterdir())) == 1
    fingerprints = {first.fingerprint}
    for edit in ({"images": IMAGES[::-1], "factors": FACTORS}, {"images": IMAGES, "factors": FACTORS[::-1]}):
        np.savez("elsewhere/Café Shapes.npz", **edit)
        edited = load_dataset("elsewhere/Café Shapes.npz")
        np.testing.assert_array_equal(edited.images(range(12)), edit["images"])
        fingerprints.add(edited.fingerprint)
    assert len(fingerprints) == 3


def test_a_damaged_conversion_is_redone():
    np.save("mine.npy", IMAGES)
    load_dataset("mine.npy")
    next(Path("data/cache").iterdir()).write_bytes(b"cut")
    np.testing.assert_array_equal(load_dataset("mine.npy").images(range(12)), IMAGES)


def test_a_file_cannot_pass_for_a_built_in():
    np.savez("XYC.npz", imgs=IMAGES, labs=FACTORS)
    assert load_dataset("XYC.npz").name == import_dataset(Path("XYC.npz")).name == "user-xyc"
    for name in ("xyc", "../up", ""):
        with pytest.raises(InputError, match="name"):
            import_dataset(Path("XYC.npz"), name)


def test_imports_are_found_by_name_and_never_overwritten():
    assert imported_names() == [] and open_user_dataset("mine") is None
    np.save("mine.npy", IMAGES)
    fingerprint = import_dataset(Path("mine.npy"), "My_Set").fingerprint
    assert import_dataset(Path("mine.npy"), "my-set").fingerprint == fingerprint
    np.save("mine.npy", IMAGES[:5])
    with pytest.raises(InputError, match="--replace"):
        import_dataset(Path("mine.npy"), "my-set")
    assert imported_names() == ["my-set"] and len(load_dataset("MY_SET")) == 12
    assert describe_import("my-set").keys() == dataset_status("xy").keys()
    assert len(import_dataset(Path("mine.npy"), "my-set", replace=True)) == 5


def test_a_source_means_the_same_dataset_in_another_folder(monkeypatch):
    Path("mine").mkdir()
    np.save("other.npy", IMAGES[:5])
    expected = [imported().fingerprint, load_dataset("other.npy").fingerprint]
    sources = [portable_source("mine"), portable_source("other.npy")]
    monkeypatch.chdir("mine")
    assert [load_dataset(source).fingerprint for source in sources] == expected


def test_an_import_is_trained_on_beside_the_folder_of_its_name():
    Path("photos").mkdir()
    for index, image in enumerate([*IMAGES, *~IMAGES]):
        Image.fromarray(image).save(f"photos/{index}.png")
    assert main(["data", "import", "photos", "--resize", "8"]) == 0
    assert main(["run", "--model", "ae", "--dataset", "photos", "--protocol", "smoke", "--seeds", "1"]) == 0
    (weights,) = Path("results").rglob("weights.pt")
    assert dbench.load_model(weights.parent).decode(torch.zeros(1, 10)).shape == (1, 3, 8, 8)


def test_large_files_are_read_in_slabs(monkeypatch):
    monkeypatch.setattr("dbench.inputs.arrays._SLAB_BYTES", 2**18)
    np.savez_compressed("big.npz", images=np.full((2000, 64, 64), 0.2, np.float32))
    imported()  # so that imports are not measured
    tracemalloc.start()
    dataset = load_dataset("big.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert isinstance(dataset.pixels, np.memmap) and (dataset.images([1999]) == 51).all()
    assert peak < 2000 * 64 * 64
