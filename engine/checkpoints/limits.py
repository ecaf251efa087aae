"""Caps on what a file may claim. Each is several times what the largest real models need."""

import re
from pathlib import Path
from typing import Any

from weighbridge.engine.api.errors import PastLimit

HEADER_BYTES = 100_000_000  # The safetensors library's own cap.
TENSORS = 1_000_000
PARTS = 10_000
LAYERS = 1000
EXPERTS = 100_000
NESTING = 32
BROADCAST_BYTES = 1 << 30  # How much larger than its storage an expanded view may be.

_COUNTS_IN_A_CONFIG = (
    (re.compile(r"(\w*(num|n)_\w*|(en|de)coder_)?layers|n_layer|num_blocks|depths?|block_count"), LAYERS, "layers"),
    (re.compile(r"\w*(num|n)_\w*experts"), EXPERTS, "experts"),
)


def exceeded(path: Path, most: int, what: str) -> PastLimit:
    return PastLimit(f"{path.name} is past the limit of {most:,} {what}.", file=path)


def require(path: Path, amount: int, most: int, what: str) -> None:
    if amount > most:
        raise exceeded(path, most, what)


def require_buildable(config: dict[str, Any], file: str) -> None:
    """Refuse a config, or a sub-config in it, with so many layers or experts that building the model would not end."""
    for key, value in config.items():
        if isinstance(value, dict):
            require_buildable(value, file)
            continue
        count = sum(each for each in (value if isinstance(value, list) else [value]) if isinstance(each, int | float))
        for pattern, most, what in _COUNTS_IN_A_CONFIG:
            if count > most and pattern.fullmatch(key):
                message = f"{file} sets {key} to {count:,}, which is past the limit of {most:,} {what}."
                raise PastLimit(message, file=file, remedy=f"Correct {key}, or download the file again.")
