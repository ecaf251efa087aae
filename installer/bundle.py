"""Copies Weighbridge and what it depends on into a frozen build, as plain files: `bundle.py CONTENTS`.

torch and transformers import lazily and read their own source, and another engine is sent ours, so PyInstaller's
analysis and its archive would both get in the way.
"""

import compileall
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

FROZEN_ALREADY = ("pyside6", "shiboken6")
UNUSED = re.compile(
    r"\.\./|.*\.(a|lib|h|hpp|cuh|pyi|pxd|pyx|cmake|f90|pyc)$|(numpy|sympy|networkx|regex|mpmath|psutil|setuptools)/(.*/)?tests/"
    r"|torch/(include/|share/|test/|bin/(?!torch_shm_manager)|lib/lib\w*(test|backend_with_compiler))"
    r"|bitsandbytes/libbitsandbytes_(cuda|rocm|xpu)|pyqtgraph/examples/"
)
LICENCE = re.compile(r"(LICEN[CS]E|COPYING|NOTICE)", re.IGNORECASE)


def closure(name: str, found: dict[str, metadata.Distribution]) -> dict[str, metadata.Distribution]:
    distribution = metadata.distribution(name)
    if found.setdefault(distribution.name.lower(), distribution) is distribution:
        for needed in map(Requirement, distribution.requires or ()):
            if not needed.marker or needed.marker.evaluate({"extra": ""}):
                closure(needed.name, found)
    return found


def licence_of(distribution: metadata.Distribution) -> str:
    fields = distribution.metadata
    classified = (each.rpartition(":: ")[2] for each in fields.get_all("Classifier", ()) if each.startswith("License"))
    name = fields["License-Expression"] or ", ".join(classified) or fields["License"] or "see below"
    files = (file for file in distribution.files or () if LICENCE.match(file.name) and file.suffix != ".py")
    texts = [Path(file.locate()).read_text(encoding="utf-8", errors="replace") for file in files]
    return "\n\n".join([f"{'=' * 80}\n{distribution.name} {distribution.version}: {name}", *texts])


def keep_only_relative_search_paths(library: Path) -> None:
    """The others are folders of the machine that built it, where anyone might put a library on the user's."""
    dynamic = subprocess.run(["objdump", "-p", library], capture_output=True, text=True, check=False).stdout
    for kind, paths in re.findall(r"\b(RPATH|RUNPATH) +(.+)", dynamic):
        if (kept := ":".join(each for each in paths.split(":") if each.startswith("$ORIGIN"))) != paths:
            change = ("--set-rpath", kept, *["--force-rpath"] * (kind == "RPATH")) if kept else ("--remove-rpath",)
            subprocess.run([Path(sys.executable).with_name("patchelf"), *change, library], check=True)


def main(contents: Path) -> None:
    distributions = closure("weighbridge", {})
    for name, distribution in distributions.items():
        for file in () if name.startswith(FROZEN_ALREADY) else distribution.files or ():
            if not (UNUSED.match(file.as_posix()) or file.name == "direct_url.json"):
                (contents / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(str(file.locate()), contents / file)
    for library in (*contents.rglob("*.so*"), *contents.glob("torch/bin/*")) if sys.platform == "linux" else ():
        if not library.is_symlink():
            keep_only_relative_search_paths(library)
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH  # An installer may not keep the files' times.
    compileall.compile_dir(contents, stripdir=contents, quiet=2, workers=0, invalidation_mode=unchecked)

    places = (Path(sysconfig.get_path("stdlib")), Path(sys.base_prefix))
    python = next(path for place in places if (path := place / "LICENSE.txt").exists()).read_text(encoding="utf-8")
    notices = [(Path(__file__).parent / "notices.txt").read_text(encoding="utf-8"), f"{'=' * 80}\nPython\n\n{python}"]
    notices += [licence_of(distributions[name]) for name in sorted(distributions)]
    (contents / "LICENCES.txt").write_text("\n\n".join(notices), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
