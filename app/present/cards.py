"""Common GPUs, for a budget by name."""

from weighbridge.engine.api import cards


def memory_bytes() -> dict[str, int]:
    return {name: cards.card_named(name, None).usable_bytes or 0 for name in cards.names()}
