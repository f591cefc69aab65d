"""The virtual environment behind tools/dbench and tools/test. Needs nothing but the standard library."""

import hashlib
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONSTRAINTS = ROOT / "tools" / "constraints.txt"
OLDEST_PYTHON = (3, 11)
TORCH_INDEXES = "https://download.pytorch.org/whl"


def prepared_python(for_tests: bool = False) -> Path:
    """The environment's Python. Installs on first use, and again when the requirements or DBENCH_TORCH change."""
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"dbench needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    folder = Path(os.environ.get("DBENCH_VENV") or ROOT / ".venv").resolve()
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    requirements = CONSTRAINTS.read_bytes() + (ROOT / "setup.cfg").read_bytes() + bytes(ROOT)
    wanted = hashlib.sha256(requirements).hexdigest()
    stamps = [folder / "dbench-installed", *([folder / "dbench-test-installed"] if for_tests else [])]
    torch_stamp = folder / "dbench-torch-index"
    index = _torch_index(remembered=_read(torch_stamp))
    is_new_build = index != _read(torch_stamp)
    if python.exists() and not is_new_build and all(_read(stamp) == wanted for stamp in stamps):
        return python
    print(f"Setting up {folder}. This happens once, and takes a few minutes.", file=sys.stderr)
    try:
        if not (folder / "dbench-installed").exists() or not python.exists():
            venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        install = ["install", "--constraint", str(CONSTRAINTS)]
        if index or is_new_build:
            # Torch alone, as its indexes lack the pinned versions of other packages. Not quiet: pip names the build.
            source = ["--index-url", index] if index else []
            _pip(
                python,
                *install,
                "--no-deps",
                *source,
                *(["--force-reinstall"] if is_new_build else []),
                "torch",
            )
        if is_new_build:
            stamps[0].write_text("")  # so that an interrupted change is finished next time
            # The libraries for two versions of CUDA would overwrite each other's files.
            found = folder.glob("[Ll]ib/**/site-packages/nvidia_*_cu[0-9]*.dist-info")
            if libraries := sorted(path.name.partition("-")[0] for path in found):
                _pip(python, "uninstall", "--quiet", "--yes", *libraries)
            torch_stamp.write_text(index)
        _pip(python, *install, "--quiet", *(["--extra-index-url", index] if index else []), "torch")
        _pip(python, *install, "--quiet", "--editable", f"{ROOT}[test]" if for_tests else str(ROOT))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(
            f"Setting up failed: {error}\nCheck the network and that Python's venv module is installed, then "
            "repeat the command. DBENCH_VENV moves the environment, and DBENCH_TORCH chooses the build of torch "
            "(see docs/hardware.md)."
        )
    for stamp in stamps:
        stamp.write_text(wanted)
    return python


def _torch_index(remembered: str) -> str:
    """Where torch comes from; empty for pip's usual index. A choice holds until another is made."""
    choice = os.environ.get("DBENCH_TORCH", "").strip()
    if not choice:
        return remembered
    if choice == "default":
        return ""
    if re.fullmatch(r"cpu|cu\d{3}|rocm[\d.]+", choice):
        return f"{TORCH_INDEXES}/{choice}"
    if re.fullmatch(r"(https?|file)://\S+", choice):
        return choice.rstrip("/")
    print(
        f"DBENCH_TORCH={choice!r} is no build of torch. Set it to cpu, a CUDA version such as cu126, default, or "
        "the address of an index: see docs/hardware.md.",
        file=sys.stderr,
    )
    sys.exit(2)


def _read(stamp: Path) -> str:
    return stamp.read_text() if stamp.exists() else ""


def _pip(python: Path, *arguments: str) -> None:
    subprocess.run([str(python), "-m", "pip", *arguments], check=True, stdout=sys.stderr)
