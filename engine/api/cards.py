"""The GPUs that a run can be planned for.

`resources/cards.toml` holds what has been seen on real cards, and the rules here allow for the rest. docs/cards.md
gives the evidence for each rule.
"""

import difflib
import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, NamedTuple

from weighbridge.engine.util.tables import load_table

Platform = Literal["linux", "windows", "wsl", "macos"]
"""WSL runs Linux's build of torch, on the memory that Windows leaves."""
Group = Literal["consumer", "workstation", "data centre", "AMD", "Apple"]
Source = Literal["measured", "traced", "allowed"]
"""Where a figure comes from: a real device, a trace, or an allowance that was never measured on this device."""

PLATFORM_TITLES: dict[Platform, str] = {"linux": "Linux", "windows": "Windows", "wsl": "WSL", "macos": "macOS"}

_MIB = 1 << 20
_DESKTOP_MIB = 946
"""What Windows adds to a context: the 1,302 MiB seen on an RTX 4080, less the allowance for that card on Linux."""
_AMD_WITH_FUSED_ATTENTION = {"gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1201"}
"""The architectures that AOTriton supports without calling them experimental."""
_MAX_SUGGESTIONS = 3
_SIZE = re.compile(r"\b(\d+) ?g(?:i?b)?\b")
_APPLE_WORDS = re.compile(r"(?:\b(?:apple|m\d|i?mac(?:book)?)\b(?: (?:silicon|pro|max|ultra|air|mini|studio)\b)* ?)+")
_IDLE_WORDS = re.compile(
    r"\b(?:tesla|amd|radeon|instinct|gpu|pcie|sxm\d?|hbm\de?|oam|vf|generation|blackwell|server|workstation|max q|"
    r"edition)\b|\brx"
)


class Abilities(NamedTuple):
    """The torch features and kernels that a GPU supports on one operating system.

    A traced training step depends on these, and not on the GPU's name or amount of memory.
    """

    bfloat16: bool = True
    flash_attention: bool = True
    efficient_attention: bool = True
    triton: bool = True
    wide_flash_heads: bool = True
    """The GPU has the shared memory for the flash kernel's backward at every head width from 193 to 256."""
    rocm: bool = False
    """The attention kernels are AMD's, which take other inputs than NVIDIA's."""
    trl_pads: bool = False
    """Under SDPA, TRL pads a batch to a multiple of 128 tokens, since cuDNN keeps a graph for every shape."""


@dataclass(frozen=True, slots=True)
class Card:
    """A GPU on one operating system.

    `usable_bytes` is the total memory that torch sees, or None if unknown. `context_bytes` is the share of that memory
    which the CUDA context takes, and torch cannot allocate. `workspace_bytes` is what cuBLAS takes from torch's
    allocator for each thread. `group` is the card's section in `resources/cards.toml`, or None if it is not listed.
    """

    name: str
    usable_bytes: int | None
    context_bytes: int
    abilities: Abilities
    workspace_bytes: int = 0
    platform: Platform = "linux"
    usable_source: Source = "allowed"
    context_source: Source = "allowed"
    group: Group | None = None

    def without_its_size(self) -> "Card":
        """Return a copy that keeps only what affects a run's allocations: the abilities and the cuBLAS workspace.

        If two cards give equal copies, a run makes the same allocations on both, whatever their memory sizes.
        """
        return Card("", None, 0, self.abilities, self.workspace_bytes)


@cache
def _rows() -> dict[str, dict[str, Any]]:
    return {name: row | {"group": group} for group, rows in load_table("cards").items() for name, row in rows.items()}


def names() -> list[str]:
    return list(_rows())


def names_by_group() -> dict[Group, list[str]]:
    groups: dict[Group, list[str]] = {}
    for name, row in _rows().items():
        groups.setdefault(row["group"], []).append(name)
    return groups


def platforms_of(name: str) -> tuple[Platform, ...]:
    """Return the systems on which torch can use a card of the table, the usual one first."""
    row = _rows()[parse_card(name)]
    if row["group"] == "Apple":
        return ("macos",)
    return ("linux",) if row.get("linux_only") else ("linux", "windows", "wsl")


def card_named(name: str | None, platform: Platform | None) -> Card:
    """Return the card called `name` in `resources/cards.toml`, as it behaves on the operating system `platform`.

    If `platform` is None or cannot run the card, the card's usual operating system is used. Without a name, return a
    card whose memory is not known: an Apple GPU on macOS, and elsewhere a recent NVIDIA one.
    """
    if not name:
        if platform == "macos":
            return card_like("Apple GPU", "apple", 0, platform)
        return card_like("NVIDIA GPU", "sm_80", 148, platform or "linux")  # As many as a B200, for a safe context.
    name = parse_card(name)
    row, possible = _rows()[name], platforms_of(name)
    platform = platform if platform and platform in possible else possible[0]
    seen = row if platform == "linux" else row.get(platform, {})
    card = card_like(name, row["arch"], row.get("sms", 0), platform)
    card = replace(card, usable_bytes=int(_usable_mib(row, platform) * _MIB), group=row["group"])
    if "usable_mib" in seen:
        card = replace(card, usable_bytes=seen["usable_mib"] * _MIB, usable_source="measured")
    if "context_mib" in seen:
        card = replace(card, context_bytes=int(seen["context_mib"] * _MIB), context_source="measured")
    return card


def card_like(name: str, architecture: str, multiprocessors: int, platform: Platform) -> Card:
    """Describe a GPU of unknown memory from its architecture, such as `sm_89`, `gfx942` or `apple`."""
    desktop_mib = _DESKTOP_MIB if platform in ("windows", "wsl") else 0
    if architecture == "apple":
        abilities = Abilities(flash_attention=False, efficient_attention=False, triton=False)
        context_mib, workspace_mib = 512, 0.0
    elif architecture.startswith("gfx"):
        is_fused = architecture in _AMD_WITH_FUSED_ATTENTION
        abilities = Abilities(True, is_fused, is_fused, triton=platform != "windows", rocm=True)
        rocblas_mib, hipblaslt_mib = 128 if architecture.startswith(("gfx94", "gfx95")) else 32, 76
        context_mib, workspace_mib = 1024, rocblas_mib + hipblaslt_mib
    else:
        capability = int(architecture.removeprefix("sm_"))
        abilities = _nvidia_abilities(capability, platform)
        context_mib, workspace_mib = _cuda_context_mib(capability, multiprocessors), 32 if capability >= 90 else 8.125
    return Card(name, None, (context_mib + desktop_mib) * _MIB, abilities, int(workspace_mib * _MIB), platform)


def _nvidia_abilities(capability: int, platform: Platform) -> Abilities:
    has_flash = capability >= 80 and platform != "windows"
    return Abilities(
        bfloat16=capability >= 80,
        flash_attention=has_flash,
        triton=capability >= 70 and platform != "windows",
        wide_flash_heads=has_flash and not _has_small_multiprocessors(capability),
        trl_pads=capability // 10 in (9, 10),
    )


def _has_small_multiprocessors(capability: int) -> bool:
    """Return whether GPUs of this CUDA compute capability (89 for 8.9) have the smaller kind of multiprocessor.

    These are the graphics chips from Ampere on. Each of their multiprocessors has fewer threads and less shared memory
    than a data-centre chip's.
    """
    return 86 <= capability <= 89 or capability >= 120


def _cuda_context_mib(capability: int, multiprocessors: int) -> int:
    """Estimate the GPU memory that the CUDA context takes, in MiB.

    Most of it is local memory, which is reserved for every thread that the GPU can hold at once.
    """
    threads = 1024 if capability == 75 else 1536 if _has_small_multiprocessors(capability) else 2048
    return 100 + round(multiprocessors * threads * 2.25 / 1024)


def _usable_mib(row: dict[str, Any], platform: Platform) -> float:
    """Estimate how many MiB torch sees on a card, for use where the card has not been measured on `platform`."""
    total_mib: float = row.get("total_mib", row["gb"] * 1024)
    if row["group"] == "Apple":  # Metal's recommended working set
        return total_mib * 2 // 3 if row["gb"] <= 32 else total_mib * 3 // 4
    if platform != "linux" and row["group"] in ("consumer", "workstation"):
        return total_mib  # Windows reports it all, and the driver's reserve is then part of the context.
    usable_mib: float = row.get("usable_mib", total_mib - 450 - total_mib // 250)
    return usable_mib


def parse_card(text: str) -> str:
    """Return the table's name for a card as people type it, or as nvidia-smi and torch print it."""
    matches = matching_names(text)
    if len(matches) == 1:
        return matches[0]
    if matches:
        examples = _either(matches[:_MAX_SUGGESTIONS])
        raise ValueError(f"{text!r} comes with several amounts of memory. Say which, as in {examples}.")
    nearest = _nearest_names(text)
    hint = f"Did you mean {_either(nearest)}?" if nearest else "Some that are known: RTX 4090, H100, Apple 64GB."
    raise ValueError(
        f"{text!r} is not a known card. {hint} For a GPU that is not listed, name a similar card, "
        "and give a budget equal to your GPU's memory."
    )


def matching_names(text: str) -> list[str]:
    """Return the names of the cards that this text could mean."""
    if name := _spellings().get(_compact(text)):
        return [name]
    model, gb = _model_and_size(text)
    return [name for name in _models().get(model, []) if gb in (None, _rows()[name]["gb"])]


def _compact(text: str) -> str:
    return re.sub(r"nvidia|geforce|rtx|gb?$|[^a-z0-9]", "", text.lower().strip())


def _model_and_size(text: str) -> tuple[str, int | None]:
    """Split a GPU's name into its model, without maker or form factor, and its memory in GB (None if not stated)."""
    words = " ".join(re.findall("[a-z0-9]+", text.lower()))
    size = _SIZE.search(words)
    model = _IDLE_WORDS.sub("", _APPLE_WORDS.sub("apple", _SIZE.sub("", words)))
    return _compact(model), int(size[1]) if size else None


@cache
def _spellings() -> dict[str, str]:
    return {_compact(each): name for name, row in _rows().items() for each in (name, *row.get("also", ()))}


@cache
def _models() -> dict[str, list[str]]:
    models: dict[str, list[str]] = {}
    for name, row in _rows().items():
        for model in dict.fromkeys(_model_and_size(each)[0] for each in (name, *row.get("also", ()))):
            models.setdefault(model, []).append(name)
    return models


def _nearest_names(text: str) -> list[str]:
    typed, models = _model_and_size(text)[0], _models()
    near = [model for model in models if typed and (typed in model or model in typed)]
    near = near or difflib.get_close_matches(typed, models)
    return list(dict.fromkeys(name for model in near for name in models[model]))[:_MAX_SUGGESTIONS]


def _either(choices: list[str]) -> str:
    return " or ".join(filter(None, (", ".join(choices[:-1]), choices[-1])))
