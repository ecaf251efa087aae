"""Limits on the sizes that a file may declare. Each is several times what the largest real models need."""

import re
from pathlib import Path
from typing import Any

from weighbridge.engine.api.errors import LimitExceeded

MAX_HEADER_BYTES = 100_000_000  # The safetensors library's own cap.
MAX_TENSORS = 1_000_000
MAX_SHARDS = 10_000
MAX_LAYERS = 1000
MAX_EXPERTS = 100_000
MAX_NESTING = 32
MAX_BROADCAST_BYTES = 1 << 30  # How much larger than its storage an expanded view may be.

_COUNTS_IN_A_CONFIG = (
    (re.compile(r"(\w*(num|n)_\w*|(en|de)coder_)?layers|n_layer|num_blocks|depths?|block_count"), MAX_LAYERS, "layers"),
    (re.compile(r"\w*(num|n)_\w*experts"), MAX_EXPERTS, "experts"),
)


def limit_error(path: Path, maximum: int, unit: str) -> LimitExceeded:
    """Build the error for a file that declares more than `maximum` of `unit`, such as "tensors"."""
    return LimitExceeded(f"{path.name} is past the limit of {maximum:,} {unit}.", file=path)


def require_at_most(path: Path, amount: int, maximum: int, unit: str) -> None:
    """Raise `LimitExceeded` if the `amount` that a file declares exceeds `maximum`."""
    if amount > maximum:
        raise limit_error(path, maximum, unit)


def require_buildable(config: dict[str, Any], file: str) -> None:
    """Raise if a config or sub-config has so many layers or experts that building the model would never finish."""
    for key, value in config.items():
        if isinstance(value, dict):
            require_buildable(value, file)
            continue
        count = sum(each for each in (value if isinstance(value, list) else [value]) if isinstance(each, int | float))
        for pattern, maximum, unit in _COUNTS_IN_A_CONFIG:
            if count > maximum and pattern.fullmatch(key):
                message = f"{file} sets {key} to {count:,}, which is past the limit of {maximum:,} {unit}."
                raise LimitExceeded(message, file=file, remedy=f"Correct {key}, or download the file again.")
