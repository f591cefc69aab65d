"""A user's own files, with names that would be markup if anything let them, and runs of `exact_models` on them."""

import csv
import json
import re
from pathlib import Path

import numpy as np
from PIL import Image

from dbench.cli.main import main
from tests.isolation import in_this_process

PLUGIN = str(Path(__file__).with_name("exact_models.py"))
SPECIMEN = "</script><script>alert(1)</script>"
SPECIMENS = ("{{ 7 * 7 }} <!--", "Zoë & co", '"><img src=x onerror=alert(2)>')
ANGLE = "angle (°)"
ANGLES = range(-60, 76, 15)
WAVELENGTHS = [400 + step**2 for step in range(12)]


def samples(repeats=4):
    """Each one's name, specimen, angle and three bands."""
    rng = np.random.default_rng(0)
    return [
        (
            f"<b onclick=alert(3)>{kind}'{step}&{copy}",
            specimen,
            angle,
            [120 * kind, 28 * step, rng.integers(256)],
        )
        for kind, specimen in enumerate(SPECIMENS)
        for step, angle in enumerate(ANGLES)
        for copy in range(repeats)
    ]


def _write_table(path, rows):
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return path


def write_pictures(folder, labelled=slice(None)):
    folder.mkdir()
    for name, _, _, levels in samples():
        Image.fromarray(np.tile(np.repeat(np.uint8(levels), 4), (12, 1))).save(folder / f"{name}.png")
    if rows := [(f"{name}.png", specimen, angle) for name, specimen, angle, _ in samples()[labelled]]:
        _write_table(folder / "labels.csv", [("file", SPECIMEN, ANGLE), *rows])
    return folder


def write_spectra(path):
    rows = [(name, specimen, angle, *np.repeat(levels, 4)) for name, specimen, angle, levels in samples()]
    return _write_table(path, [("id", "specimen", ANGLE, *(f"{one} nm" for one in WAVELENGTHS)), *rows])


def trained(model, source, *flags):
    """The flags that name its row to a command."""
    out = source.with_name(f"{model}-on-{source.stem}")
    given = ["--dataset", str(source), "--plugin", PLUGIN]
    settings = ["--protocol", "smoke", "--seeds", "1", "--metrics", "none", "--jobs", "1", *flags]
    with in_this_process():
        assert main(["run", "--model", model, *given, *settings, "--out", str(out)]) == 0
    return [str(next(out.rglob("seed-0")).parent), *given]


def explored(model, source, *flags):
    page = source.with_name(f"{model}-on-{source.stem}.html")
    assert main(["explore", *trained(model, source, *flags), "--out", str(page)]) == 0
    return page


def embedded(page, name="data"):
    return json.loads(re.search(f'id="{name}">(.*?)</script>', page.read_text(encoding="utf-8"))[1])
