"""Builds this platform's installers into build/dist, from the wheel. Run it with `make installer`."""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
WORK, DIST = ROOT / "build" / "installer", ROOT / "build" / "dist"
FOLDER = WORK / "weighbridge"
PYTHON = WORK / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
VERSION: str = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]


def run(*command: object, cwd: Path = WORK) -> None:
    subprocess.run(list(map(str, command)), check=True, cwd=cwd, env=os.environ | {"WEIGHBRIDGE_VERSION": VERSION})


def install_system_packages() -> None:
    """Install what the build needs from the system, or stop with the command that would."""
    for needs in ("--venv", "--installer"):
        command = ("sh", ROOT / "scripts/system-libraries.sh", needs)
        if status := subprocess.run(command, env=os.environ | {"PYTHON": sys.executable}, check=False).returncode:
            sys.exit(status)


def install_the_wheel(torch: str) -> None:
    """Into an environment of its own, so that nothing of the developer's comes along."""
    if not PYTHON.exists():
        venv.create(WORK / "venv", with_pip=True)
    pip = (PYTHON, "-m", "pip", "install", "--quiet", "--no-compile")
    run(*pip, torch, "pyinstaller>=6.10", "build", "pillow", "patchelf; sys_platform == 'linux'")
    if subprocess.run([PYTHON, "-c", "import torch; exit(bool(torch.version.cuda))"], check=False).returncode:
        shutil.rmtree(WORK / "venv")
        sys.exit("That torch is a CUDA build. Set PIP_EXTRA_INDEX_URL to PyTorch's index of CPU builds.")
    run(PYTHON, "-m", "build", "--outdir", DIST, ROOT)
    (wheel,) = DIST.glob("*.whl")
    run(*pip, wheel)
    run(*pip, "--force-reinstall", "--no-deps", wheel)


def freeze() -> None:
    run(PYTHON, HERE / "icon.py", WORK / "icon.png")
    run(PYTHON, "-m", "PyInstaller", "--noconfirm", "--log-level=WARN", "--distpath", WORK, HERE / "weighbridge.spec")
    contents = (
        WORK / "Weighbridge.app/Contents/Resources/packages" if sys.platform == "darwin" else FOLDER / "_internal"
    )
    run(PYTHON, HERE / "bundle.py", contents)


def package() -> None:
    machine = platform.machine().lower()
    if sys.platform == "darwin":
        run("sh", HERE / "macos/dmg.sh", WORK / "Weighbridge.app", DIST / f"Weighbridge-{VERSION}-{machine}.dmg")
    elif sys.platform == "win32":
        run("iscc", f"/DVersion={VERSION}", f"/DFolder={FOLDER}", f"/O{DIST}", HERE / "windows/weighbridge.iss")
    else:
        archive = DIST / f"weighbridge-{VERSION}-linux-{machine}.tar.gz"
        run("tar", "--owner=0", "--group=0", "--create", "--gzip", "--file", archive, FOLDER.name)
        run(sys.executable, HERE / "linux/deb.py", FOLDER, DIST)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", default="torch==2.13.0", help="A requirement that gives a CPU build.")
    torch = parser.parse_args().torch
    shutil.rmtree(DIST, ignore_errors=True)
    WORK.mkdir(parents=True, exist_ok=True)
    if sys.platform == "linux":
        install_system_packages()
    install_the_wheel(torch)
    freeze()
    package()
    for path in sorted(DIST.iterdir()):
        print(f"{path.stat().st_size / 1e6:8.1f} MB  {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
