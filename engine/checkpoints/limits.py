"""Caps on what a file may claim. Each is several times what the largest real models need."""

from pathlib import Path

from ..errors import PastLimit

HEADER_BYTES = 100_000_000  # The safetensors library's own cap.
TENSORS = 1_000_000
PARTS = 10_000
NESTING = 32
BROADCAST_BYTES = 1 << 30  # How much larger than its storage an expanded view may be.


def exceeded(path: Path, most: int, what: str) -> PastLimit:
    return PastLimit(f"{path.name} is past the limit of {most:,} {what}.", file=path)


def require(path: Path, amount: int, most: int, what: str) -> None:
    if amount > most:
        raise exceeded(path, most, what)
