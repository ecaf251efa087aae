"""Which files of a folder make up one set. Works on names alone, so it serves the Hub too."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from weighbridge.engine.api.errors import BadJson
from weighbridge.engine.api.paths import WEIGHT_SUFFIXES

from .names import natural_key

MODEL_CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
VOCABULARY_FILES = ("tokenizer.json", "*.model", "*.tiktoken", "vocab.*", "tekken.json")
TOKENIZER_FILES = (
    *VOCABULARY_FILES,
    "tokenizer*.json",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
)
COMPANIONS = (
    *TOKENIZER_FILES,
    "generation_config.json",
    "*processor_config.json",
    "quantize_config.json",
    "*_*.py",
    "LICENSE*",
)

# The order in which PEFT, transformers, diffusers and MLX look.
ADAPTER_NAMES = ("adapter_model.safetensors", "adapter_model.bin")
STANDARD_NAMES = (
    *ADAPTER_NAMES,
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin.index.json",
    "diffusion_pytorch_model.bin",
    "pytorch_lora_weights.safetensors",
    "adapters.safetensors",
)
_INDEX = re.compile(r"(?P<stem>.+)(?P<suffix>\.safetensors|\.bin)\.index(?P<variant>\.[^.]+)?\.json")
_SHARD = re.compile(
    r"(?P<stem>.+)-(?P<number>[0-9]{1,6})-of-(?P<count>0*[0-9]{1,4})(?P<tail>(\.[^.]+)?\.(safetensors|bin|gguf))"
)
_VARIANT = re.compile(
    r"(model|pytorch_model|diffusion_pytorch_model)\.[^.]*[a-z][^.]*\.[^.]+|consolidated\.safetensors|.*\.gguf"
)
_LATER_GGML_PART = re.compile(r"(?P<first>.+\.(bin|ggml))\.[1-9][0-9]{0,3}")
META_RANK = re.compile(r"consolidated\.(?P<number>[0-9]{2,3})\.pth")
BYTE_PIECE = re.compile(r"(?P<whole>.+\.gguf)(\.part(?P<number>[0-9]{1,4})of(?P<count>[0-9]{1,4})|-split-[a-z]{1,2})")
# What a Trainer checkpoint holds besides the weights.
_TRAINING_STATE = re.compile(r"(training_args|optimizer|scheduler|scaler|rng_state)\b.*|rng_state_\d+\.pth")


@dataclass(frozen=True, slots=True)
class WeightSet:
    """With an `index`, that decides which files belong; `files` are then only those that are named like it."""

    files: tuple[str, ...]
    index: str | None = None
    numbered: bool = False

    @property
    def entry(self) -> str:
        return self.index or self.files[0]

    @property
    def is_one_model(self) -> bool:
        """Loose files may be shards, or may each be a model."""
        return bool(self.index) or self.numbered or len(self.files) == 1


def is_companion(name: str) -> bool:
    """A config, a tokenizer or a README, which stands for the folder that it is in."""
    return name.endswith((".json", ".md", ".txt", ".model", ".jinja")) and not _INDEX.fullmatch(name)


def find_sets(names: Collection[str]) -> list[WeightSet]:
    """The separate sets among a folder's files. The one that a loader would take comes first."""
    visible = sorted(name for name in names if not name.startswith("."))
    shards: dict[tuple[str, str], list[re.Match[str]]] = {}
    pieces: dict[str, str] = {}
    singles, ranks = [], []
    for name in visible:
        if shard := _SHARD.fullmatch(name):
            shards.setdefault((shard["stem"], shard["tail"]), []).append(shard)
        elif rank := META_RANK.fullmatch(name):
            ranks.append(int(rank["number"]))
        elif piece := BYTE_PIECE.fullmatch(name):
            pieces.setdefault(piece["whole"], name)
        elif later := _LATER_GGML_PART.fullmatch(name):
            singles.append(later["first"])
        elif name.endswith(WEIGHT_SUFFIXES) and not _TRAINING_STATE.fullmatch(name):
            singles.append(name)

    sets = []
    for index in filter(None, map(_INDEX.fullmatch, visible)):
        stem, variant, suffix = index["stem"], index["variant"] or "", index["suffix"]
        own = shards.pop((stem + variant, suffix), None) or shards.pop((stem, variant + suffix), [])
        sets.append(WeightSet(tuple(shard[0] for shard in own), index[0]))
    for group in shards.values():
        for count in sorted({shard["count"] for shard in group}):
            sets.append(_numbered([shard for shard in group if shard["count"] == count]))
    if ranks:
        sets.append(
            WeightSet(tuple(f"consolidated.{number:02}.pth" for number in range(max(ranks) + 1)), numbered=True)
        )
    singles += (first for whole, first in pieces.items() if whole not in names)
    sets += [WeightSet((name,)) for name in dict.fromkeys(singles)]

    def precedence(found: WeightSet) -> tuple[int, bool, bool]:
        rank = STANDARD_NAMES.index(found.entry) if found.entry in STANDARD_NAMES else len(STANDARD_NAMES)
        return rank, found.entry.startswith(("consolidated", "mmproj")), ".safetensors" not in found.entry

    return sorted(sets, key=precedence)


def default_set(sets: list[WeightSet]) -> WeightSet:
    """What opening the folder means. Where no loader has a preference, loose files of one type are bare shards."""
    first = sets[0]
    loose = [
        each
        for each in sets
        if not (each.index or each.numbered or each.entry in STANDARD_NAMES or _VARIANT.fullmatch(each.entry))
    ]
    if first not in loose:
        return first
    return WeightSet(
        tuple(
            sorted((each.entry for each in loose if each.entry.endswith(PurePath(first.entry).suffix)), key=natural_key)
        )
    )


def _numbered(shards: list[re.Match[str]]) -> WeightSet:
    """All the files that the names promise, present or not."""
    first = shards[0]
    present = {int(shard["number"]): shard[0] for shard in shards}
    start = 0 if 0 in present else 1
    numbers = sorted({*present, *range(start, start + int(first["count"]))})
    pattern = "{stem}-{0:0{width}}-of-{count}{tail}"
    files = (present.get(n) or pattern.format(n, width=len(first["number"]), **first.groupdict()) for n in numbers)
    return WeightSet(tuple(files), numbered=True)


def weight_map(index_name: str, index: dict[str, Any]) -> dict[str, str]:
    """An index's map from tensor to file."""
    mapping = index.get("weight_map")
    if not (isinstance(mapping, dict) and mapping and all(isinstance(file, str) for file in mapping.values())):
        raise BadJson(f"{index_name} has no weight_map from tensor names to file names.", file=index_name)
    for file in set(mapping.values()):
        path = PurePath(file)
        if not path.name or path.anchor or ".." in path.parts or "\0" in file:
            raise BadJson(f"{index_name} names {file!r}, which is not a file inside its folder.", file=index_name)
    return mapping
