import importlib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from dbench import load_dataset
from dbench.datasets.dataset import grid_factors
from dbench.errors import InputError
from dbench.figures import (
    blocks,
    extrapolation,
    information,
    latent_pairs,
    losses,
    reconstructions,
    responses,
    traversals,
)
from dbench.figures._drawing import as_rgb, number, save_figure, scatter_codes
from dbench.figures._run import Encoded, TrainedRun, curve_axis
from dbench.metrics.contract import NotApplicable
from dbench.results.store import RunFolder
from tests.figures import specimens

MATHTEXT = r"_$\nope{$"


def texts(figure):
    figure.draw_without_rendering()
    return [text.get_text() for text in figure.findobj(Text)]


def cells(figure, rows, columns):
    picture = figure.axes[0].images[0].get_array()
    return picture.reshape(rows, len(picture) // rows, columns, -1, 3).swapaxes(1, 2)[:, :, 1:-1, 1:-1]


@pytest.mark.parametrize("span", [1.0, 1e-5])
def test_a_traversal_moves_one_latent_across_its_range(known_run, span):
    images = traversals.traverse(known_run(span=span).encoded, 5)[:, :, 0, :2, 0]
    ramp, middle = np.linspace(0, 1, 5), np.full(5, 0.5)
    # float32 has 42 values in a span of 1e-5 around 3.
    assert images == pytest.approx(np.array([[ramp, middle], [middle, ramp]]).swapaxes(1, 2), abs=1 / 42)


def test_a_tiny_span_gets_telling_labels_and_fills_its_axes(known_run):
    run = known_run(span=1e-5)
    assert "z0\n3 to 3.00001" in texts(traversals.draw(run))
    figure = latent_pairs.draw(run)
    figure.draw_without_rendering()
    labels = [label.get_text() for label in figure.axes[0].get_xticklabels()]
    assert len(set(labels)) == len(labels) > 1
    assert np.ptp(figure.axes[0].get_xlim()) < 2e-5


@pytest.mark.parametrize("seed", range(20))
def test_a_printed_number_is_close_on_the_scale_of_its_span(seed):
    rng = np.random.default_rng(seed)
    span = 10 ** rng.uniform(-8, 8)
    value = span * rng.normal() * 10 ** rng.uniform(-3, 7)
    assert float(number(value, span)) == pytest.approx(value, abs=0.05 * span, rel=0)


def test_the_animation_goes_there_and_back(known_run):
    frames = [np.asarray(frame) for frame in traversals.animate(known_run())]
    assert np.array_equal(frames[1], frames[-1]) and not np.array_equal(frames[0], frames[len(frames) // 2])


def test_a_saved_traversal_keeps_every_colour(known_run, tmp_path, monkeypatch):
    encoded = known_run(latents=10, shape=(64, 64, 3)).encoded
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3))
    monkeypatch.setattr(Encoded, "decode", lambda _, codes: np.stack([noise / 255] * len(codes)))
    traversals.save_traversal(encoded.model, encoded.dataset, path := tmp_path / "new" / "traversal.png")
    saved = np.asarray(Image.open(path))
    assert saved.shape == (10 * 66, 9 * 66, 3) and np.abs(saved[1:65, 1:65] - noise).max() <= 4


def test_reconstructions_stand_under_their_images_in_and_out_of_support(known_run):
    run = known_run(latents=12, splits={"train": np.arange(70), "oos": np.arange(70, 81)})
    figure = reconstructions.draw(run)
    shown = cells(figure, 4, 10)
    assert np.array_equal(shown[0::2], shown[1::2]) and not np.array_equal(shown[0], shown[2])
    assert {"training image", "out of support"} <= set(texts(figure))


def test_each_block_shows_its_own_part(known_run):
    shown = cells(blocks.draw(known_run()), 4, 10).astype(int)
    assert np.array_equal(shown[2] + shown[3], shown[1])
    assert shown[2][:, :, 0].any() and not shown[3][:, :, 0].any()


def test_information_has_factors_down_and_latents_across(known_run):
    shares = information.draw(known_run(names=("a", "b", "c"), span=1e-5)).axes[0].images[0].get_array()
    assert np.asarray(shares) == pytest.approx(np.eye(3, 2))


def test_points_take_the_colour_of_their_own_factor(known_run):
    figure = latent_pairs.draw(known_run())
    figure.draw_without_rendering()
    for latent, axes in enumerate(figure.axes):
        points = axes.collections[0]
        assert np.corrcoef(points.get_offsets()[:, latent], points.get_array())[0, 1] > 0.999
        assert len(np.unique(points.get_facecolors(), axis=0)) == 9


def test_of_many_latents_the_informative_pairs_come_first(known_run):
    run = known_run(latents=12)
    assert latent_pairs.choose_pairs(run.encoded)[0] == (0, 1)
    assert any(text.startswith("6 of 66 pairs") for text in texts(latent_pairs.draw(run)))


@pytest.mark.parametrize("span", [1.0, 1e-5])
def test_the_missing_corner_is_marked_as_extrapolated(known_run, span):
    factors = grid_factors([9, 9])
    run = known_run(span=span, splits={"train": np.flatnonzero((factors[:, 0] < 5) | (factors[:, 1] < 6))})
    axes = extrapolation.draw(run).axes[-1]
    marked = {tuple(np.rint(patch.get_center()).tolist()) for patch in axes.patches}
    assert marked == {(column, row) for column in (4, 5, 6) for row in (0, 1)}
    top_right = axes.images[0].get_array()[1, -37:][[0, 3], 0]
    assert top_right.min() > 245


def test_only_a_factors_own_latent_responds(known_run):
    for factor, axes in enumerate(responses.draw(known_run(span=1e-5)).axes):
        moved = [np.ptp(line.get_ydata()) for line in axes.lines]
        assert moved[factor] == pytest.approx(8 / np.arange(9).std(), rel=0.02) and moved[1 - factor] == 0


@pytest.mark.parametrize("column", range(4))
def test_the_balls_are_swept_without_colliding(known_run, column):
    dataset = load_dataset("balls-block")
    factor, pixels = responses.sweep(
        Encoded(known_run().encoded.model, dataset), dataset.factor_names[column]
    )
    assert factor.values[[0, -1]] == pytest.approx([0.1, 0.9], abs=0.01)
    teal = (pixels == (2, 156, 154)).all(-1).sum((1, 2))
    assert teal[2:-2].min() > 0.95 * teal.max()


def test_losses_keep_a_sparse_validation_curve(known_run):
    run = known_run()
    run.folder.history.write_text(f"step,loss,{MATHTEXT}\n10,900,\n20,30,7\n30,1,\n")
    figure = losses.draw(run)
    assert [axes.lines[0].get_xydata().tolist() for axes in figure.axes] == [
        [[10, 900], [20, 30], [30, 1]],
        [[20, 7]],
    ]
    assert figure.axes[0].get_yscale() == "log"
    assert [text for text in texts(figure) if "$" in text] == [MATHTEXT]


@pytest.mark.parametrize("content", [b"step,loss\n1,x\n", b"loss\n1\n", b"\xff\xfe", b"step,loss\n1,2,3\n"])
def test_a_damaged_history_is_named(known_run, content):
    (run := known_run()).folder.history.write_bytes(content)
    with pytest.raises(InputError, match=r"history\.csv"):
        losses.draw(run)


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 300, 2), (300, 7, 3), (9, 9, 4), (8, 8, 31)])
def test_any_image_becomes_legible_rgb(shape):
    picture = as_rgb(np.ones(shape))
    assert picture.shape[2] == 3 and 32 <= max(picture.shape) <= 128 and picture.max() == 255


@pytest.mark.parametrize(
    "name", ["blocks", "extrapolation", "information", "latent_pairs", "responses", "traversals"]
)
def test_odd_names_shapes_and_a_dead_latent_are_drawn(known_run, tmp_path, name):
    run = known_run(names=("constant", MATHTEXT + "\n" * 99), shape=(3, 40, 5), keep=slice(9, 18), span=1e-5)
    figure = importlib.import_module(f"dbench.figures.{name}").draw(run)
    save_figure(figure, MATHTEXT, tmp_path / "figure.pdf")
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")


def test_without_factors_latent_pairs_are_plain_and_others_say_why(known_run):
    run = known_run(latents=10, names=())
    assert latent_pairs.draw(run).axes[0].collections[0].get_array() is None
    for figure in (information, responses):
        with pytest.raises(NotApplicable, match="no factors"):
            figure.draw(run)


def test_responses_need_images_that_differ_in_one_factor(known_run):
    with pytest.raises(NotApplicable, match="one factor alone"):
        responses.draw(known_run(keep=slice(None, None, 10)))


def test_a_model_that_gives_nan_is_not_drawn(known_run, tmp_path):
    encoded = known_run(span=np.nan).encoded
    with pytest.raises(InputError, match="NaN"):
        traversals.save_traversal(encoded.model, encoded.dataset, tmp_path / "traversal.png")


@pytest.fixture
def real_values(known_run):
    """The known run's data as one line of values from -100 to 410."""
    run = known_run(latents=12, shape=(1, 12, 1), splits={"train": np.arange(70), "oos": np.arange(70, 81)})
    dataset = replace(run.encoded.dataset, pixels=2 * run.encoded.dataset.pixels.astype(np.float32) - 100)
    run.encoded = Encoded(run.encoded.model, dataset)
    return run


@pytest.mark.parametrize("figure", [reconstructions, blocks])
def test_real_values_and_their_reconstructions_are_curves_in_their_own_range(real_values, figure):
    for axes in figure.draw(real_values).axes:
        values = real_values.encoded.dataset.pixels[int(axes.get_title().split()[-1])].ravel()
        assert not axes.images and values.max() > 1
        for line in axes.lines[:2]:
            assert line.get_ydata() == pytest.approx(values, abs=1e-3)


def test_a_traversal_of_real_values_is_not_clipped(real_values, tmp_path):
    lines = traversals.draw(real_values).axes[1].lines
    assert [line.get_ydata()[1] for line in lines] == pytest.approx(np.linspace(-100, 410, 9), abs=1e-3)
    traversals.save_traversal(
        real_values.encoded.model, real_values.encoded.dataset, tmp_path / "traversal.png"
    )
    assert np.median(Image.open(tmp_path / "traversal.png").convert("L")) > 245  # a plot on white paper


@pytest.mark.parametrize("draw", [traversals.animate, extrapolation.draw])
def test_what_needs_images_says_so(real_values, draw):
    with pytest.raises(NotApplicable, match="real values, not images"):
        draw(real_values)


def own_run(model, source, *flags):
    folder = RunFolder(Path(specimens.trained(model, source, *flags)[0]) / "seed-0")
    return TrainedRun(folder, folder.read(), source)


def test_plots_use_the_users_own_names_and_values(tmp_path):
    run = own_run("exact", specimens.write_spectra(tmp_path / "spectra.csv"), "--protocol", "components")
    names = [name[:17] + "..." if len(name) > 20 else name for name in specimens.SPECIMENS]
    by_specimen, by_angle = responses.draw(run).axes
    ticks = [label.get_text() for label in by_specimen.get_xticklabels()]
    assert [ticks[place] for place in by_specimen.lines[0].get_ydata().argsort()] == names
    assert by_angle.lines[0].get_xdata().tolist() == list(specimens.ANGLES)

    by_specimen, by_angle = Figure().subplots(2)
    scatter_codes(by_specimen, run.encoded, (0, 1), "specimen")
    key, points = by_specimen.child_axes[0].get_yticklabels(), by_specimen.collections[0]
    shown = {
        (key[int(value)].get_text(), round(x))
        for value, (x, _) in zip(points.get_array(), points.get_offsets(), strict=True)
    }
    assert shown == set(zip(names, (0, 120, 240), strict=True))
    scatter_codes(by_angle, run.encoded, (0, 1), specimens.ANGLE)
    assert by_angle.collections[0].get_clim() == (-60, 75)

    for axes in reconstructions.draw(run).axes:
        assert axes.get_title().startswith("training: <b onclick") and axes.get_xlabel() == "nm"
        assert axes.lines[0].get_xdata().tolist() == specimens.WAVELENGTHS


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ((), ("column", [0, 1, 2], ())),
        (("4000,5", "3998", "1e3"), ("", [4000.5, 3998, 1000], ())),
        (("-1 ppm", "0 ppm", "2.5 ppm"), ("ppm", [-1, 0, 2.5], ())),
        (("band-1", "band-2", "band-4"), ("band", [1, 2, 4], ())),
        (("1", "3", "2"), ("", [0, 1, 2], ("1", "3", "2"))),
        (("Al2O3", "SiO3", "Mg4"), ("", [0, 1, 2], ("Al2O3", "SiO3", "Mg4"))),
    ],
)
def test_columns_are_an_axis_only_if_their_names_are_numbers_in_order(names, expected):
    axis = curve_axis(SimpleNamespace(column_names=names, image_shape=(1, 3, 1)))
    assert (axis.title, axis.places.tolist(), axis.names) == expected


def test_the_last_value_of_a_cyclic_factor_is_not_coloured_as_its_first(known_run):
    assert known_run(cyclic_factors=("a",)).encoded.factors["a"].ends == (0, 9)
