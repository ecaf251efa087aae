"""Sorts a folder's files into separate checkpoints. It uses only their names, so it also works on a Hub listing."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from weighbridge.engine.api.errors import BadJson
from weighbridge.engine.checkpoints.file_names import STANDARD_NAMES
from weighbridge.engine.checkpoints.formats.registry import FORMATS, weight_suffixes
from weighbridge.engine.checkpoints.names import natural_key

_INDEX = re.compile(r"(?P<stem>.+)(?P<suffix>\.safetensors|\.bin)\.index(?P<variant>\.[^.]+)?\.json")
_NUMBERED_SHARD = re.compile(
    r"(?P<stem>.+)-(?P<number>[0-9]{1,6})-of-(?P<count>0*[0-9]{1,4})(?P<tail>(\.[^.]+)?(?P<suffix>\.[^.]+))"
)
# A whole model that lies beside others, such as model.fp16.safetensors.
_VARIANT = re.compile(
    r"(model|pytorch_model|diffusion_pytorch_model)\.[^.]*[a-z][^.]*\.[^.]+|consolidated\.safetensors"
)
# What a Trainer checkpoint holds besides the weights.
_TRAINING_STATE = re.compile(r"(training_args|optimizer|scheduler|scaler|rng_state)\b.*|rng_state_\d+\.pth")


@dataclass(frozen=True, slots=True)
class FileGroup:
    """The names of the weights files of one checkpoint.

    If there is an `index`, it decides which files belong, and `files` has only the shards that are named like it.
    If the files are `numbered`, `files` has every shard that the numbering implies, including any that are missing.
    """

    files: tuple[str, ...]
    index: str | None = None
    numbered: bool = False

    @property
    def entry(self) -> str:
        """Return the file that represents the group: its index, or else its first shard."""
        return self.index or self.files[0]

    @property
    def is_one_model(self) -> bool:
        """Return whether the files are known to be one model. Unnumbered files with no index may each be a model."""
        return bool(self.index) or self.numbered or len(self.files) == 1


@dataclass(frozen=True)
class NamingRule:
    """A layout's scheme for naming its shards.

    `group` sorts files into checkpoints. Its arguments are the matches of `pattern`, and all the folder's file names.
    """

    pattern: re.Pattern[str]
    group: Callable[[list[re.Match[str]], Collection[str]], list[FileGroup]]


def stands_for_its_folder(name: str) -> bool:
    """Return whether this is a config, a tokenizer file or a README. Opening one of those opens its folder."""
    return name.endswith((".json", ".md", ".txt", ".model", ".jinja")) and not _INDEX.fullmatch(name)


def is_variant(name: str) -> bool:
    """Return whether the file is named as another form of a model, which transformers loads only on request."""
    return bool(_VARIANT.fullmatch(name))


def group_files(names: Collection[str], rules: Sequence[NamingRule] = ()) -> list[FileGroup]:
    """Return a group for each checkpoint among the file names, starting with the one that a loader would pick.

    Index files, names like `-00001-of-00004` and single files are always understood, and `rules` add other schemes.
    """
    visible = sorted(name for name in names if not name.startswith("."))
    suffixes, shard_suffixes = weight_suffixes(), {each.suffixes[0] for each in FORMATS}
    numbered = [
        match for match in map(_NUMBERED_SHARD.fullmatch, visible) if match and match["suffix"] in shard_suffixes
    ]
    groups = _group_numbered_shards(numbered, visible)
    remaining = sorted(set(visible) - {match[0] for match in numbered})
    for rule in rules:
        if matches := [match for match in map(rule.pattern.fullmatch, remaining) if match]:
            groups += rule.group(matches, names)
            remaining = [name for name in remaining if not rule.pattern.fullmatch(name)]
    groups += [
        FileGroup((name,)) for name in remaining if name.endswith(suffixes) and not _TRAINING_STATE.fullmatch(name)
    ]

    def precedence(group: FileGroup) -> tuple[object, ...]:
        entry = group.entry
        return (
            STANDARD_NAMES.index(entry) if entry in STANDARD_NAMES else len(STANDARD_NAMES),
            entry.startswith(("consolidated", "mmproj")),
            ".safetensors" not in entry,
            () if group.index or group.numbered else (not entry.endswith(suffixes), entry),  # Single files come last.
        )

    return sorted(dict.fromkeys(groups), key=precedence)


def default_group(groups: list[FileGroup]) -> FileGroup:
    """Choose which of a folder's checkpoints to open, from the `groups` that `group_files` returned.

    This is normally the first group. If that is a lone file with no index, shard number or standard name, it is
    combined with all other such files of the same suffix, as the shards of one checkpoint.
    """
    self_contained = tuple(suffix for each in FORMATS if each.is_self_contained for suffix in each.suffixes)
    loose = [
        group.entry
        for group in groups
        if not (group.index or group.numbered or group.entry in STANDARD_NAMES)
        if not (is_variant(group.entry) or group.entry.endswith(self_contained))
    ]
    if groups[0].entry not in loose:
        return groups[0]
    suffix = PurePath(groups[0].entry).suffix
    return FileGroup(tuple(sorted((name for name in loose if name.endswith(suffix)), key=natural_key)))


def _group_numbered_shards(shards: list[re.Match[str]], names: list[str]) -> list[FileGroup]:
    """Return a group for each index file in `names`, and one for each series of numbered shards that has no index."""
    series: dict[tuple[str, str], list[re.Match[str]]] = {}
    for shard in shards:
        series.setdefault((shard["stem"], shard["tail"]), []).append(shard)
    groups = []
    for index in filter(None, map(_INDEX.fullmatch, names)):
        stem, variant, suffix = index["stem"], index["variant"] or "", index["suffix"]
        indexed = series.pop((stem + variant, suffix), None) or series.pop((stem, variant + suffix), [])
        groups.append(FileGroup(tuple(shard[0] for shard in indexed), index[0]))
    for unindexed in series.values():
        for count in sorted({shard["count"] for shard in unindexed}):
            groups.append(_complete_series([shard for shard in unindexed if shard["count"] == count]))
    return groups


def _complete_series(shards: list[re.Match[str]]) -> FileGroup:
    """Return the group of all the shards that the numbering implies, including the missing ones."""
    first = shards[0]
    present = {int(shard["number"]): shard[0] for shard in shards}
    start = 0 if 0 in present else 1
    numbers = sorted({*present, *range(start, start + int(first["count"]))})
    pattern = "{stem}-{0:0{width}}-of-{count}{tail}"
    files = (present.get(n) or pattern.format(n, width=len(first["number"]), **first.groupdict()) for n in numbers)
    return FileGroup(tuple(files), numbered=True)


def weight_map(index_name: str, index: dict[str, Any]) -> dict[str, str]:
    """Return an index's map from tensor names to file names. Raises `BadJson` if a file is outside the folder."""
    mapping = index.get("weight_map")
    if not (isinstance(mapping, dict) and mapping and all(isinstance(file, str) for file in mapping.values())):
        raise BadJson(f"{index_name} has no weight_map from tensor names to file names.", file=index_name)
    for file in set(mapping.values()):
        path = PurePath(file)
        if not path.name or path.anchor or ".." in path.parts or "\0" in file:
            raise BadJson(f"{index_name} names {file!r}, which is not a file inside its folder.", file=index_name)
    return mapping
