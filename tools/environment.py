"""The virtual environment behind tools/dbench and tools/test. Needs nothing but the standard library."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONSTRAINTS = ROOT / "tools" / "constraints.txt"
OLDEST_PYTHON = (3, 11)


def prepared_python(for_tests: bool = False) -> Path:
    """The environment's Python. Installs on first use, and again when the requirements change."""
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"dbench needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    folder = Path(os.environ.get("DBENCH_VENV") or ROOT / ".venv").resolve()
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    requirements = CONSTRAINTS.read_bytes() + (ROOT / "setup.cfg").read_bytes() + bytes(ROOT)
    wanted = hashlib.sha256(requirements).hexdigest()
    stamps = [folder / "dbench-installed", *([folder / "dbench-test-installed"] if for_tests else [])]
    if python.exists() and all(stamp.exists() and stamp.read_text() == wanted for stamp in stamps):
        return python
    print(f"Setting up {folder}. This happens once, and takes a few minutes.", file=sys.stderr)
    try:
        if not (folder / "dbench-installed").exists() or not python.exists():
            venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        install = [str(python), "-m", "pip", "install", "--quiet", "--constraint", str(CONSTRAINTS)]
        for packages in (["torch"], ["--editable", f"{ROOT}[test]" if for_tests else str(ROOT)]):
            subprocess.run([*install, *packages], check=True, stdout=sys.stderr)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(
            f"Setting up failed: {error}\nCheck the network and that Python's venv module is installed, then "
            "repeat the command. DBENCH_VENV moves the environment."
        )
    for stamp in stamps:
        stamp.write_text(wanted)
    return python
