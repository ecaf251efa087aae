"""Why a GPU that is in the machine goes unused."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding

_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


def _is_on_the_bus(bus: Path) -> bool:
    with suppress(OSError):
        return any(
            (card / "vendor").read_text().startswith(_NVIDIA)
            and (card / "class").read_text().startswith(_DISPLAY_CLASS)
            for card in bus.iterdir()
        )
    return False


def explain(torch: Any, seen: Sequence[str], bus: Path = Path("/sys/bus/pci/devices")) -> Finding | None:
    """`seen` has the names of the GPUs that the driver lists."""
    if not (why := _cause(torch, seen, bus)):
        return None
    return Finding(
        "warning", Code.GPU_UNUSED, None, f"{seen[0] if seen else 'An NVIDIA GPU'} goes unused: {why[0]}.", why[1]
    )


def _cause(torch: Any, seen: Sequence[str], bus: Path) -> tuple[str, str] | None:
    if torch.cuda.is_available():
        major, built = torch.cuda.get_device_capability(0)[0], torch.cuda.get_arch_list()
        majors = [int(name.partition("_")[2].rstrip("af")) // 10 for name in built if name.startswith("sm_")]
        runs = major in majors or (major > max(majors, default=0) and any("compute" in name for name in built))
        cause = f"torch {torch.__version__} has no kernels for compute capability {major}"
        return None if runs or not majors else (cause, "Install a build of torch that has.")
    if not seen:
        remedy = "Install NVIDIA's driver, or reboot if it was just updated. Give a container the GPU."
        return ("its driver does not answer", remedy) if _is_on_the_bus(bus) else None
    if not torch.version.cuda:
        if getattr(sys, "frozen", False):
            return "the built-in engine has torch for the CPU", "Choose your own Python as the engine, in Settings."
        return f"torch {torch.__version__} is built without CUDA", "Install a CUDA build, or choose an engine with one."
    if (
        (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None
        and not visible[:1].isdigit()
        and visible[:3] not in ("GPU", "MIG")
    ):
        return f"CUDA_VISIBLE_DEVICES={visible!r} hides it", "Unset that variable."
    try:
        torch.cuda.init()
    except Exception as error:
        cause = f"torch for CUDA {torch.version.cuda} says “{str(error).strip().partition('. ')[0]}”"
        return cause, "Update the driver, or install a torch for an older CUDA. Check CUDA_VISIBLE_DEVICES too."
    return None
