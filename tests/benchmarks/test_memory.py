"""The peak memory of import and of encode at a usual size, and at ten times that."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dbench

pytestmark = pytest.mark.slow

IMAGES = np.random.default_rng(0).integers(4096, size=(500, 64, 64), dtype=np.uint16)
# A child's peak starts at its parent's size, so a small process stands between.
LAUNCHER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def peak_mib(*words):
    output = subprocess.check_output([sys.executable, "-c", LAUNCHER, sys.executable, "-m", "dbench", *words])
    return int(output.split()[-1]) / (2**20 if sys.platform == "darwin" else 2**10)


def array(count):
    stored = np.lib.format.open_memmap(path := f"n{count}.npy", "w+", np.uint16, (count, 64, 64))
    stored.reshape(-1, *IMAGES.shape)[:] = IMAGES
    return path


def folder(count):
    Path(path := f"n{count}").mkdir()
    Image.fromarray((IMAGES[0] // 16).astype(np.uint8)).save(content := io.BytesIO(), "PNG")
    for number in range(count):
        Path(path, f"{number}.png").write_bytes(content.getvalue())
    return path


@pytest.mark.parametrize(("source", "usual"), [(array, 10_000), (folder, 3_000)])
def test_memory(source, usual, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DBENCH_DATA", str(tmp_path / "data"))
    np.save("train.npy", IMAGES if source is array else (IMAGES // 16).astype(np.uint8))
    dbench.run("ae", "train.npy", protocol="components", steps=3, metrics="none", jobs=1, device="cpu")
    (run,), paths = Path("results").rglob("seed-0"), [source(usual), source(10 * usual)]
    peaks = {
        "import": [peak_mib("data", "import", path) for path in paths],
        "encode": [peak_mib("encode", run, "--images", path, "--out", f"{path}.npz") for path in paths],
    }
    assert (
        len(np.load(f"{paths[1]}.npz")["codes"]) == len(dbench.load_dataset(f"n{10 * usual}")) == 10 * usual
    )
    with capsys.disabled():
        for command, (small, large) in peaks.items():
            print(
                f"\n{source.__name__}, {command}: {small:.0f} MiB, then {large:.0f} MiB: ratio {large / small:.2f}"
            )
