"""The GPUs that a run can be planned for. The table is in `resources/cards.toml`."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from weighbridge.engine.util.tables import load_table

Platform = Literal["linux", "windows", "macos"]
Source = Literal["measured", "traced", "allowed"]
"""Where a figure comes from: a real device, a trace, or an allowance that was never measured on this device."""

_MIB = 1 << 20


class Abilities(NamedTuple):
    """What torch can run on a GPU, on one operating system. This is all that a trace depends on."""

    bfloat16: bool = True
    flash_attention: bool = True
    efficient_attention: bool = True
    triton: bool = True


@dataclass(frozen=True, slots=True)
class Card:
    """A GPU on one operating system.

    `usable_bytes` is the memory that torch sees, or None if that is not known. `context_bytes` is what a process holds
    outside torch's allocator, and `workspace_bytes` what cuBLAS takes from the allocator for each thread.
    """

    name: str
    usable_bytes: int | None
    context_bytes: int
    abilities: Abilities
    workspace_bytes: int = 0
    platform: Platform = "linux"
    usable_source: Source = "allowed"
    context_source: Source = "allowed"

    def without_its_size(self) -> "Card":
        """Return what this card has in common with all on which a run makes the same allocations."""
        return Card("", None, 0, self.abilities, self.workspace_bytes)


def names() -> list[str]:
    return list(load_table("cards"))


def parse_card(text: str) -> str:
    """Return the table's name for `RTX 4090`, `4090` or `a100-80gb`."""

    def bare(name: str) -> str:
        return re.sub(r"nvidia|geforce|rtx|gb?$|[^a-z0-9]", "", name.lower().strip())

    for name in names():
        if bare(name) == bare(text):
            return name
    raise ValueError(f"{text!r} is not one of {', '.join(names())}. For any other card, give its memory as the budget.")


def card_named(name: str | None, platform: Platform | None) -> Card:
    """Return a card of the table. Without a name, return a recent NVIDIA card whose memory is not known."""
    row = load_table("cards")[parse_card(name)] if name else {}
    capability, is_linux = row.get("capability", 80), platform in (None, "linux")
    return Card(
        name=parse_card(name) if name else "NVIDIA GPU",
        usable_bytes=row["usable_mib"] * _MIB if row else None,
        context_bytes=int(row.get("context_mib", 768) * _MIB) if is_linux else 1302 * _MIB,
        abilities=Abilities(capability >= 80, capability >= 80 and is_linux, True, is_linux),
        workspace_bytes=32 * _MIB if capability >= 90 else 8 * _MIB + (128 << 10),
        platform=platform or "linux",
    )
