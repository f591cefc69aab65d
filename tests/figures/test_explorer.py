"""What `dbench explore` says of models whose latents are known. test_explorer_page.py has the browser's part."""

import base64
import io
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from dbench.cli.main import main
from dbench.figures import _explorer
from dbench.figures._explorer import content_of
from dbench.figures._run import Encoded
from tests.figures.specimens import (
    ANGLE,
    ANGLES,
    SPECIMEN,
    SPECIMENS,
    WAVELENGTHS,
    embedded,
    explored,
    samples,
    trained,
    write_pictures,
    write_spectra,
)
from tests.isolation import forgetting_plugins


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("private") / "specimens")


@pytest.fixture(scope="module")
def written(pictures):
    with forgetting_plugins():
        return explored("exact", pictures, "--metrics", "recovery")


def opened(picture):
    return Image.open(io.BytesIO(base64.b64decode(picture))).convert("RGB")


def bands(pictures, first, count=1):
    return np.array([np.asarray(opened(one))[0, 6::12, 0] for one in pictures["each"][first : first + count]])


def cards(page):
    return {card["name"]: card for card in embedded(page)["cards"]}


def test_each_sample_keeps_its_own_name_labels_codes_and_image(written):
    data, images = embedded(written), embedded(written, "pictures")
    specimen, angle = data["factors"]
    codes = {latent["name"]: latent["values"] for latent in data["latents"]}
    assert (specimen["name"], angle["name"], len(data["names"])) == (SPECIMEN, ANGLE, 120)
    for name, kind, degrees, levels in samples():
        place = data["names"].index(f"{name}.png")
        assert (specimen["categories"][int(specimen["values"][place])], angle["values"][place]) == (
            kind,
            degrees,
        )
        assert bands(images, place).tolist() == [levels]
        assert codes["z1"][place] == pytest.approx(-1e-4 * levels[1] / 255, abs=1e-8)


def test_latents_are_named_as_in_the_record_and_only_unused_ones_are_dead(written):
    found, text = cards(written), written.read_text(encoding="utf-8")
    assert {name: card["title"] for name, card in found.items()} == {"z0": SPECIMEN, "z1": ANGLE}
    assert f"“{ANGLE}”, which falls as z1 rises." in found["z1"]["text"]
    record = json.loads(next(written.with_suffix("").rglob("result.json")).read_text(encoding="utf-8"))
    for factor in record["metrics"]["recovery"]["factors"]["test"]:
        assert f"explains {factor['alone']:.0%} of" in found[f"z{factor['latent']}"]["text"]
    assert "z2</span> has the same value" in text and "z3</span> varies, but" in text
    # Two independent bands, of variances 9,600 and 6,468.
    assert [found[name]["effect"] for name in ("z0", "z1")] == pytest.approx([0.6, 0.4], abs=0.06)


def test_strips_are_sorted_and_frames_move_one_band_of_the_chosen_image(written):
    data, images, card = embedded(written), embedded(written, "pictures"), cards(written)["z1"]
    angles = np.array(data["factors"][1]["values"])[card["strip"]].ravel()
    assert (np.diff(angles) <= 0).all() and angles[[0, -1]].tolist() == [75, -60]
    assert len(set(data["starts"])) == 8
    for start, first, own in zip(data["starts"], card["frames"], card["ownSteps"], strict=True):
        frames, original = bands(images, first, len(card["steps"])), bands(images, start)[0]
        assert frames[:, 1].tolist() == list(range(252, -1, -28)) and set(frames[:, 0]) == {original[0]}
        assert frames[own, 1] == original[1]


def test_the_page_says_what_it_holds_and_has_no_path_or_markup_of_the_users(written):
    text = written.read_text(encoding="utf-8")
    assert "This file holds all 120 images of specimens, with their names and labels." in text
    assert written.parent.name not in text and "exact_models" not in text
    assert not any(markup in text for markup in (SPECIMEN, "<b onclick", *SPECIMENS[::2]))


def test_only_its_own_unedited_page_is_replaced(pictures, tmp_path, capsys):
    out = tmp_path / "page.html"
    command = ["explore", *trained("blind", pictures), "--out", str(out)]
    assert main(command) == main(command) == 0
    assert "holds all 120 images" in capsys.readouterr().out
    assert embedded(out)["starts"] == [] and set(cards(out)) == {"z0", "z1", "z3"}
    for content in (out.read_bytes().replace(b"Each latent", b"My latents"), b""):
        out.write_bytes(content)
        assert main(command) == 2 and out.read_bytes() == content
        assert "--replace" in capsys.readouterr().err
    assert main([*command, "--replace"]) == 0 and cards(out)
    assert main([*command[:-1], str(tmp_path / "page.pdf")]) == 2
    assert main([*command[:-1], str(out / "page.html")]) == 2


def test_vector_latents_move_along_their_own_line_or_circle(pictures):
    page = explored("vectors", pictures)
    found, images = cards(page), embedded(page, "pictures")
    assert [found[name]["title"] for name in ("z0", "z1")] == [SPECIMEN, ANGLE]
    assert "vector of 2 numbers" in found["z0"]["text"] and "ends are neighbours" in found["z1"]["text"]
    assert bands(images, found["z0"]["frames"][0], 3)[:, 0].tolist() == [0, 120, 240]
    assert bands(images, found["z1"]["frames"][0], 10)[:, 1].tolist() == list(range(0, 253, 28))


@pytest.mark.parametrize(
    ("labelled", "words"),
    [
        (slice(0), "have no labels"),
        (slice(0, 120, 20), "could not be matched"),
        (slice(0, 120, 2), "Only 60 of"),
    ],
)
def test_unlabelled_images_are_shown_too(tmp_path, labelled, words):
    page = explored("blind", write_pictures(tmp_path / "some", labelled))
    data = embedded(page)
    assert len(data["names"]) == 120 and len(data["cards"]) == 3 and words in page.read_text(encoding="utf-8")
    for factor in data["factors"]:
        assert factor["values"].count(None) == 120 - len(samples()[labelled])


@pytest.mark.slow
def test_a_model_that_saw_labels_says_so_and_is_judged_on_the_others(pictures):
    page = explored("s2_vae", pictures, "--bind", "s2_vae.labels=40", "--metrics", "recovery")
    record = json.loads(next(page.with_suffix("").rglob("result.json")).read_text(encoding="utf-8"))
    assert f"trained with labels to hold “{ANGLE}”" in cards(page)["z1"]["text"]
    assert record["metrics"]["recovery"]["rows"]["test"] == 80
    assert "80 labelled images" in page.read_text(encoding="utf-8")


def curves(pictures):
    levels = np.array([list(base64.b64decode(one)) for one in pictures["each"]])
    lows, steps = np.hsplit(np.array(pictures["scales"]), 2)
    return pictures["average"] + lows + steps * levels


def test_spectra_are_curves_over_their_wavelengths(tmp_path):
    page = explored("exact", write_spectra(tmp_path / "spectra.csv"), "--protocol", "components")
    data = embedded(page)
    assert data["axis"] == {"title": "nm", "places": WAVELENGTHS, "names": []}
    assert data["names"] == [one[0] for one in samples()]
    expected = np.repeat([one[3] for one in samples()], 4, axis=1)
    assert curves(embedded(page, "pictures"))[:120] == pytest.approx(expected, abs=0.5)
    assert sorted(set(data["factors"][1]["values"])) == list(ANGLES)


def test_a_long_curve_is_thinned_without_losing_a_peak(known_run):
    encoded = known_run(shape=(1, 9001, 1)).encoded
    values = np.zeros(encoded.dataset.pixels.shape, np.float32)
    values[:, 0, 4321], values[:, 0, -1] = 7, -3
    content = content_of(Encoded(encoded.model, replace(encoded.dataset, pixels=values)), 100, 0)
    (curve, *_), places = curves(content["pictures"]), content["data"]["axis"]["places"]
    assert len(curve) == len(places) < 2000 and (curve.min(), curve.max()) == (-3, 7)
    assert places[curve.argmax()] == pytest.approx(4321, abs=11) and places[-1] == 9000
    assert content["data"]["cards"] == [] and "No latent is live" in _explorer.render(
        content | {"title": "", "about": ""}
    )


def test_a_latent_that_is_an_angle_says_so(known_run):
    encoded = known_run(span=0.95).encoded
    assert not any("circle" in card["text"] for card in content_of(encoded, 100, 0)["data"]["cards"])

    def raw_codes(images):
        angles = 2 * torch.pi * encoded.model.encode(images) * torch.tensor([1, 0.3]) + 2
        return torch.stack([angles.cos(), angles.sin()], dim=2).flatten(1)

    encoded.model.raw_codes = raw_codes
    found = {card["name"]: "circle" in card["text"] for card in content_of(encoded, 100, 0)["data"]["cards"]}
    assert found == {"z0": True, "z1": False}


def test_a_mixed_factor_is_not_given_a_latent_of_its_own(known_run):
    encoded = known_run(keep=np.tile(np.arange(81), 3), latents=3).encoded
    turn, plain = torch.tensor([[1.0, 1, 0], [1, -1, 0], [0, 0, 1]]), encoded.model.encode
    encoded.model.encode = lambda images: plain(images) @ turn
    encoded.model.decode = lambda codes: encoded.model.block_images(codes @ turn.inverse()).sum(1)
    titles = {card["name"]: card["title"] for card in content_of(encoded, 300, 0)["data"]["cards"]}
    assert titles.pop("z2") == "no single factor" and sorted(titles.values()) == ["a (partly)", "b (partly)"]


@pytest.mark.slow
def test_more_images_and_larger_ones_stay_within_the_budget(known_run, monkeypatch):
    monkeypatch.setattr(_explorer, "SAMPLES", 40)
    monkeypatch.setattr(_explorer, "_PICTURE_BYTES", 100_000)
    model = known_run(shape=(64, 64, 3), names=()).encoded.model
    for count in (81, 810):
        dataset = known_run(names=(), keep=np.arange(count) % 81).encoded.dataset
        noise = np.random.default_rng(0).integers(0, 256, (count, 64, 64, 3), np.uint8)
        content = content_of(Encoded(model, replace(dataset, pixels=noise)), 100, 0)
        assert len(content["data"]["names"]) == 40 and f"holds 40 of the {count} images" in content["held"]
        assert sum(map(len, content["pictures"]["each"])) * 3 / 4 < 100_000
        assert "lossy" in content["pictures"]["remark"]


def test_ids_that_are_paths_lose_their_folders_and_controls():
    names = [
        "/home/ada/scans/a.png",
        r"C:\Users\ada\b.png",
        "train/c.png",
        "CD4+/CD8-/CD3",
        "gnp\u202e.\udcff",
    ]
    assert _explorer._plain(names) == ["a.png", "b.png", "train/c.png", "CD4+/CD8-/CD3", "gnp\ufffd.\ufffd"]
