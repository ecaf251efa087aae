"""The memory of common GPUs, so that a budget can be given as a GPU's name."""

import re

from weighbridge.engine.util.tables import table


def memory_bytes() -> dict[str, int]:
    """Return each GPU's memory by its name."""
    return {name: mebibytes << 20 for name, mebibytes in table("cards").items()}


def parse_card(text: str) -> int:
    """Return the memory of a GPU that is named like `RTX 4090`, `4090` or `a100-80gb`, or raise ValueError."""

    def normalised(name: str) -> str:
        return re.sub(r"nvidia|geforce|rtx|gb?$|[^a-z0-9]", "", name.lower().strip())

    for name, size_bytes in memory_bytes().items():
        if normalised(name) == normalised(text):
            return size_bytes
    raise ValueError(f"{text!r} is not one of {', '.join(memory_bytes())}. For any other GPU, use --budget.")
