"""Common GPUs, for a budget by name."""

import re

from weighbridge.engine.util.tables import table


def memory_bytes() -> dict[str, int]:
    return {name: mebibytes << 20 for name, mebibytes in table("cards").items()}


def parse_card(text: str) -> int:
    """The memory of `RTX 4090`, `4090` or `a100-80gb`."""

    def bare(name: str) -> str:
        return re.sub(r"nvidia|geforce|rtx|gb?$|[^a-z0-9]", "", name.lower().strip())

    for name, size_bytes in memory_bytes().items():
        if bare(name) == bare(text):
            return size_bytes
    raise ValueError(f"{text!r} is not one of {', '.join(memory_bytes())}. For any other card, give its memory.")
