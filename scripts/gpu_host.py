"""Make this checkout importable on a host that has no network, without installing anything there."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WHEELS = ROOT / ".wheels"
PACKAGES = ("msgspec", "platformdirs", "gguf", "liger_kernel", "bitsandbytes")
"""The packages that a host with torch and transformers usually lacks. pip and `import` use the same name for each."""
_PLATFORMS = ("manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 29)))


def download_wheels(python_version: str) -> int:
    """Download PACKAGES for x86-64 Linux, in place of any earlier wheels of theirs. Return pip's exit status."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        command += [f"--python-version={python_version}", *(f"--platform={each}" for each in _PLATFORMS)]
        if status := subprocess.run([*command, "--dest", scratch, *PACKAGES], check=False).returncode:
            return status
        WHEELS.mkdir(exist_ok=True)
        for wheel in sorted(Path(scratch).iterdir()):
            for earlier in WHEELS.glob(f"{wheel.name.partition('-')[0]}-*.whl"):
                earlier.unlink()
            print(f"{wheel.stat().st_size / 2**20:5.1f} MiB  {shutil.move(wheel, WHEELS)}")
    return 0


def prepare(site: Path, wheels: Path) -> list[str]:
    """Put Weighbridge into the folder `site`, with each wheel that this Python lacks. Return notes for the report."""
    for package in ("app", "engine", "resources"):
        shutil.copytree(ROOT / package, site / "weighbridge" / package, ignore=shutil.ignore_patterns("__pycache__"))
    version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    (dist_info := site / f"weighbridge-{version}.dist-info").mkdir()
    (dist_info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: weighbridge\nVersion: {version}\n")

    notes, missing = [], [name for name in PACKAGES if not find_spec(name)]
    for wheel in sorted(wheels.glob("*.whl")):
        if (name := wheel.name.partition("-")[0]) in missing:
            try:
                shutil.unpack_archive(wheel, site, "zip")
            except (shutil.ReadError, zipfile.BadZipFile):
                notes.append(f"{wheel.name} is damaged. Download it again.")
            else:
                notes.append(f"Using {wheel.name}.")
                missing.remove(name)
    if missing:
        names = ", ".join(missing)
        notes.append(
            f"These packages are missing, so whatever needs them is skipped: {names}. Get them with `--download`."
        )
    return notes


def environment(site: Path) -> dict[str, str]:
    """Return the environment variables for running Python offline with the packages in `site`."""
    path = [str(site), str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(path),
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "HF_HUB_OFFLINE": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # The host's own plugins may be slow to load, or need Qt.
    }
