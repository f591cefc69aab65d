import hashlib
import pickle

import numpy as np
import pytest

from dbench.config.layers import dataset_scopes
from dbench.datasets.catalogue import dataset_status, load_dataset
from dbench.errors import InputError
from tests.datasets.official_files import DSPRITES, write_dsprites, write_scream

COUNT = 200
VARIANTS = ("dsprites-color", "dsprites-noisy", "dsprites-scream")


def load(name):
    return load_dataset(name, verify_checksum=False)


@pytest.fixture
def masks(downloads):
    write_scream(downloads / "The_Scream.jpg")
    return write_dsprites(downloads / f"{DSPRITES}.npz", COUNT)[0].astype(bool)


@pytest.mark.parametrize("name", VARIANTS)
def test_an_image_depends_on_its_row_alone(name, masks):
    dataset = load(name)
    whole = dataset.images(range(COUNT))
    rows = [199, 3, 3, 0, *np.random.default_rng(0).integers(COUNT, size=50)]
    for other in (dataset, load(name), pickle.loads(pickle.dumps(dataset))):
        np.testing.assert_array_equal(other.images(rows), whole[rows])
    np.testing.assert_array_equal(dataset.factors, load("dsprites").factors)


@pytest.mark.parametrize(
    ("name", "pin"), [("dsprites-color", "88ab8645aa904913"), ("dsprites-noisy", "8e05d8ea80604e31")]
)
def test_the_random_part_changes_only_with_the_version(name, pin, downloads):
    write_dsprites(downloads / f"{DSPRITES}.npz", imgs=np.tile(np.eye(64, dtype=np.uint8), (40, 1, 1)))
    assert hashlib.sha256(load(name).images(range(40)).tobytes()).hexdigest()[:16] == pin


def test_each_sprite_has_one_light_colour(masks):
    images = load("dsprites-color").images(range(COUNT))
    colours = images.max(axis=(1, 2))
    np.testing.assert_array_equal(images, masks[..., None] * colours[:, None, None])
    assert colours.min() >= 128
    assert (colours.mean(), colours.std()) == pytest.approx((0.75 * 255, 127.5 / 12**0.5), abs=4)


def test_the_noise_is_uniform_and_new_in_each_image(masks):
    images = load("dsprites-noisy").images(range(COUNT))
    assert (images[masks] == 255).all()
    counts = np.bincount(images[~masks].ravel())
    np.testing.assert_allclose(counts, counts.sum() / 256, rtol=0.05)
    shared = ~masks[0] & ~masks[1]
    assert abs(np.corrcoef(images[0][shared].ravel(), images[1][shared].ravel())[0, 1]) < 0.05


def test_the_sprite_inverts_a_tinted_patch_of_the_shrunken_painting(masks):
    images = load("dsprites-scream").images(range(COUNT)).astype(float)
    patches = np.where(masks[..., None], 255 - images, images)
    # The stand-in shrinks to 215 x 274, and the tint halves its slopes.
    across = (patches[:, :, -1] - patches[:, :, 0]).mean(axis=1)
    down = (patches[:, -1] - patches[:, 0]).mean(axis=1)
    np.testing.assert_allclose(across, np.tile([255 * 63 / 215 / 2, 0, 0], (COUNT, 1)), atol=1.5)
    np.testing.assert_allclose(down, np.tile([0, 255 * 63 / 274 / 2, 0], (COUNT, 1)), atol=1.5)
    tints = 2 * patches[..., 2].mean(axis=(1, 2)) - 90
    assert (tints.min(), tints.max()) == pytest.approx((0, 255), abs=8)
    # Red and green spread more than a tint alone would, because the patch moves.
    assert (patches.mean(axis=(1, 2)).std(axis=0)[:2] > 1.05 * tints.std() / 2).all()


def test_fingerprints_follow_the_variant_and_both_sources(masks, downloads):
    fingerprints = [load(name).fingerprint for name in ("dsprites", *VARIANTS)]
    write_scream(downloads / "The_Scream.jpg", width=500)
    fingerprints.append(load("dsprites-scream").fingerprint)
    write_dsprites(downloads / f"{DSPRITES}.npz")
    fingerprints += [load(name).fingerprint for name in VARIANTS]
    assert len(set(fingerprints)) == 8


def test_a_bad_painting_is_refused(downloads, refusal):
    path = downloads / "The_Scream.jpg"
    write_scream(path, width=60)
    assert "too few for patches" in refusal("dsprites-scream")
    write_scream(path)
    for content in (path.read_bytes()[:3000], b"<html>"):
        path.write_bytes(content)
        assert f"Cannot read {path}" in refusal("dsprites-scream")


def test_the_variants_need_and_share_the_plain_files(downloads, mirror):
    def present():
        return [dataset_status(name, {"verify_checksum": False})["present"] for name in VARIANTS]

    assert present() == [False, False, False]
    write_dsprites(mirror.folder / f"{DSPRITES}.npz")
    write_scream(mirror.folder / "The_Scream.jpg")
    with pytest.raises(InputError, match="checksum"):
        load_dataset("dsprites-color")
    load("dsprites-color")
    assert present() == [True, True, False]
    load("dsprites-scream")
    for path in downloads.iterdir():
        path.unlink()
    assert present() == [True, True, True]
    assert len(load("dsprites-scream")) == 40
    assert mirror.requests == [f"/{DSPRITES}.npz", f"/{DSPRITES}.npz", "/The_Scream.jpg"]


@pytest.mark.parametrize("name", [*VARIANTS, "dsprites-rendered"])
def test_the_family_shares_a_scope(name):
    assert dataset_scopes(name) == ("dsprites", name.replace("-", "_"))
