"""The packages that jobs need. An engine in the user's own Python may lack them, or have old versions."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from importlib import metadata

from weighbridge.engine.api.errors import MissingPackage

MIN_VERSIONS = {
    "numpy": (1, 26),
    "torch": (2, 6),
    "transformers": (5,),
    "peft": (0, 18),
    "accelerate": (1, 3),
    "huggingface_hub": (1, 3),
    "safetensors": (0, 5),
    "regex": (2023,),
    "psutil": (6,),
    "ml_dtypes": (0, 5),
    "bitsandbytes": (0, 51),
    "gguf": (0, 19),
    "sentencepiece": (0, 2),
    "jinja2": (3, 1, 6),
}
"""The minimum version of each package."""


def version_of(package: str) -> str | None:
    """Return a package's installed version, or None if it is not installed."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def is_too_old(package: str) -> bool:
    """Return whether a package is installed in a version below its minimum."""
    version = version_of(package)
    return version is not None and tuple(map(int, re.findall(r"[0-9]+", version)[:3])) < MIN_VERSIONS[package]


def install_remedy(packages: Iterable[str]) -> str:
    """Return a remedy that says how to install these packages for this engine."""
    if getattr(sys, "frozen", False):
        return "As the engine, choose a Python environment that has the package."
    specifiers = [
        f"{name}>={'.'.join(map(str, MIN_VERSIONS[name]))}" if name in MIN_VERSIONS else name for name in packages
    ]
    words = [sys.executable, "-m", "pip", "install", *specifiers]
    return f"Run: {subprocess.list2cmdline(words) if os.name == 'nt' else shlex.join(words)}"


def as_missing_package(error: Exception) -> MissingPackage | None:
    """Return a `MissingPackage` if a missing or outdated package is the likely cause of `error`, and otherwise None."""
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        message = f"This job needs the Python package {error.name}, which the engine does not have."
        return MissingPackage(message, remedy=install_remedy([error.name]))
    if too_old := list(filter(is_too_old, MIN_VERSIONS)):
        message = f"The engine's {too_old[0]} is {version_of(too_old[0])}, which is too old. The error was: {error}"
        return MissingPackage(message, remedy=install_remedy(too_old))
    return None
