"""Run ids and caches trust a dataset's version, so its content must not change without it."""

import pytest

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.renderers.drawing import uniform_rows
from dbench.registry import DATASETS

SETTINGS = {"teapots-rendered": {"size": 24}}

# name: version, a weighted mean of all factors, and three weighted sums of the pixels of 24 images.
PINS = {
    "3dshapes-rendered": (1, 2.124568691, (41595461, -44095, -40622)),
    "airplane-rendered": (1, 15.7515193947, (19538612, 12127, -33714)),
    "arrow-rendered": (1, 15.7515193947, (12907242, 24443, -1720)),
    "balls-block": (1, 0.2499626238, (69275263, 9780, -81469)),
    "balls-block-dependent": (1, 0.2497470627, (69321286, 25172, -94716)),
    "balls-disconnected": (1, 0.2506326785, (69297774, 25800, -93358)),
    "balls-occluded": (1, 0.2496905902, (69735671, 27736, -90939)),
    "balls-scalar": (1, 0.2747334724, (69238966, 16071, -71411)),
    "balls-smooth": (1, 1.406252, (71751798, 17249, -82769)),
    "dsprites-rendered": (1, 5.3943105821, (924375, 5422, -10177)),
    "teapots-rendered": (1, 0.5987739108, (62177277, -1832, -65407)),
    "xy": (1, 12.9861422388, (4265640, -4049, 46863)),
    "xyc": (1, 9.0351353497, (2701572, -4583, 32713)),
    "xycs": (1, 6.8716265887, (2571216, -3749, 28057)),
    "xys": (1, 8.7934974448, (3675060, -4280, 28791)),
}

# A platform may round a few pixels the other way. One level more on any object moves a sum far beyond this.
PIXEL_TOLERANCE = 100


def measure(name):
    dataset = load_dataset(name, **SETTINGS.get(name, {}))
    factor_mean = (dataset.factors * uniform_rows("factors", *dataset.factors.shape)).mean()
    pixels = dataset.images((len(dataset) * uniform_rows("rows", 24, 1)[:, 0]).astype(int)).ravel()
    # The plain sum notices colours; the two with signed weights notice anything that moves.
    signed = pixels @ (2 * uniform_rows("pixels", len(pixels), 2) - 1)
    sums = (int(pixels.sum()), *(round(value) for value in signed))
    return DATASETS.get(name).version, round(float(factor_mean), 10), sums


def test_every_rendered_dataset_is_pinned():
    modules = {name: DATASETS.get(name).target.__module__ for name in DATASETS.names()}
    assert {name for name in modules if modules[name].startswith("dbench.datasets.renderers.")} == set(PINS)


@pytest.mark.parametrize("name", PINS)
def test_content_changes_only_with_the_version(name):
    version, factor_mean, sums = PINS[name]
    expected = version, pytest.approx(factor_mean, abs=1e-9), pytest.approx(sums, abs=PIXEL_TOLERANCE)
    assert measure(name) == expected, "If the change is meant, raise the dataset's version and pin it anew."
