"""Detects GPU memory that has spilled into RAM.

On Windows and WSL, NVIDIA's driver moves what does not fit in VRAM into RAM, where Linux would raise out-of-memory.
"""

import platform

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.util.units import format_size

_NEARLY_FULL_FRACTION = 0.9
_REMEDY = (
    "Use a shorter sequence or a smaller batch. To get an out-of-memory error instead, set CUDA - Sysmem Fallback "
    "Policy to Prefer No Sysmem Fallback in the NVIDIA Control Panel."
)


def can_spill() -> bool:
    """Return whether this system is Windows or WSL, where GPU memory can spill into RAM."""
    return platform.system() == "Windows" or "microsoft" in platform.release().lower()


def spilled_bytes(reserved_bytes: int, used_bytes: int | None, total_bytes: int | None) -> int:
    """Return a lower bound on how much of torch's reserved memory is in RAM because the GPU is full.

    The driver counts only VRAM as used, so any reserved memory beyond that has spilled. On a GPU that is not nearly
    full, such a difference only means that the two figures were read at different moments.
    """
    in_vram_bytes = used_bytes or total_bytes
    if not (in_vram_bytes and total_bytes and in_vram_bytes >= _NEARLY_FULL_FRACTION * total_bytes and can_spill()):
        return 0
    return max(reserved_bytes - in_vram_bytes, 0)


def warning(size_bytes: int) -> Finding:
    """Return the finding that at least `size_bytes` of GPU memory spilled into RAM."""
    message = f"The GPU is full, and Windows moved at least {format_size(size_bytes)} into RAM, which is far slower."
    return Finding("warning", Code.VRAM_SPILLED, None, message, _REMEDY)
