"""Diagnoses why torch cannot use an NVIDIA GPU that is in the machine."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding

_NVIDIA_VENDOR_ID, _DISPLAY_CLASS = "0x10de", "0x03"


def _has_nvidia_pci_card(pci_devices: Path) -> bool:
    with suppress(OSError):
        return any(
            (card / "vendor").read_text().startswith(_NVIDIA_VENDOR_ID)
            and (card / "class").read_text().startswith(_DISPLAY_CLASS)
            for card in pci_devices.iterdir()
        )
    return False


def diagnose(torch: Any, gpu_names: Sequence[str], pci_devices: Path = Path("/sys/bus/pci/devices")) -> Finding | None:
    """Return a finding if the machine has an NVIDIA GPU that torch cannot use. `gpu_names` are the driver's GPUs."""
    if not (diagnosis := _cause_and_remedy(torch, gpu_names, pci_devices)):
        return None
    cause, remedy = diagnosis
    gpu = gpu_names[0] if gpu_names else "An NVIDIA GPU"
    return Finding("warning", Code.GPU_UNUSED, None, f"{gpu} cannot be used: {cause}.", remedy)


def _cause_and_remedy(torch: Any, gpu_names: Sequence[str], pci_devices: Path) -> tuple[str, str] | None:
    if torch.cuda.is_available():
        major, targets = torch.cuda.get_device_capability(0)[0], torch.cuda.get_arch_list()
        built_majors = [int(name.partition("_")[2].rstrip("af")) // 10 for name in targets if name.startswith("sm_")]
        has_ptx = any("compute" in name for name in targets)  # The driver can compile PTX for a newer GPU.
        is_supported = major in built_majors or (major > max(built_majors, default=0) and has_ptx)
        cause = f"torch {torch.__version__} has no kernels for compute capability {major}"
        return None if is_supported or not built_majors else (cause, "Install a build of torch that supports this GPU.")
    if not gpu_names:
        remedy = "Install NVIDIA's driver, or reboot if it was just updated. In a container, pass the GPU through."
        return ("the NVIDIA driver is not responding", remedy) if _has_nvidia_pci_card(pci_devices) else None
    if not torch.version.cuda:
        if getattr(sys, "frozen", False):
            remedy = (
                "To use the GPU, run the jobs in a Python environment that has a CUDA build of torch, such as the one "
                "that you train in. Choose it in Settings, or give its path with --engine."
            )
            return "the torch that comes with Weighbridge's installer is built without CUDA", remedy
        remedy = "Install a CUDA build of torch, or choose an engine that has one."
        return f"torch {torch.__version__} is built without CUDA", remedy
    if (
        (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None
        and not visible[:1].isdigit()
        and visible[:3] not in ("GPU", "MIG")
    ):
        return f"CUDA_VISIBLE_DEVICES={visible!r} hides the GPU", "Unset CUDA_VISIBLE_DEVICES."
    try:
        torch.cuda.init()
    except Exception as error:
        cause = f"torch for CUDA {torch.version.cuda} failed to start with “{str(error).strip().partition('. ')[0]}”"
        return cause, "Update the driver, or install a torch for an older CUDA. Check CUDA_VISIBLE_DEVICES too."
    return None
