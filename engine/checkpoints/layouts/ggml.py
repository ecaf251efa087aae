"""The layout of llama.cpp's model-parallel checkpoints from before GGUF: x.bin, x.bin.1, x.bin.2 and so on."""

import re
from collections.abc import Collection

from weighbridge.engine.api.events import HyperparametersRead, Job
from weighbridge.engine.checkpoints import hyperparameters, limits, llama
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.formats import ggml_file

from . import ranks
from .folder import Folder
from .grouping import FileGroup, NamingRule
from .layout import FileLayout

_NUMBERED = re.compile(r"(?P<base>.+)\.(?P<number>[1-9][0-9]{0,3})")
_LATER_SHARD = re.compile(r"(?P<first>.+\.(bin|ggml))\.[1-9][0-9]{0,3}")
# These files do not store the following settings, so Llama 1's are assumed.
_ASSUMED = {"rms_norm_eps": 1e-6, "max_position_embeddings": 2048, "rope_theta": 10000.0}


def _group_by_first_shard(later_shards: list[re.Match[str]], _: Collection[str]) -> list[FileGroup]:
    """Return a group for each later shard, such as `x.bin.1`, that names only its first shard, `x.bin`.

    `open_files` finds the later shards again from the first shard's name.
    """
    return [FileGroup((shard["first"],)) for shard in later_shards]


def _siblings(folder: Folder, name: str) -> tuple[str, dict[int, str]]:
    """Find the shards that belong with the file `name`, in a series such as `x.bin`, `x.bin.1`, `x.bin.2`.

    Return the first shard's name, and a map from shard number to file name for the shards that are in the folder.
    """
    base = numbered["base"] if (numbered := _NUMBERED.fullmatch(name)) else name
    candidates = filter(None, map(_NUMBERED.fullmatch, folder.names))
    present = {int(match["number"]): match[0] for match in candidates if match["base"] == base}
    return base, dict(sorted((present | ({0: base} if base in folder.names else {})).items()))


def matches(folder: Folder, group: FileGroup) -> bool:
    names = () if group.index or group.numbered else _siblings(folder, group.entry)[1].values()
    return any(folder.format_of(name) is ggml_file.FORMAT for name in names)


def _shard_names(folder: Folder, entry: str) -> Job[list[str]]:
    """Return the names of all the shards, including missing ones.

    Gaps in the numbering reveal missing shards in the middle, and the tensors' widths reveal those at the end.
    """
    base, present = _siblings(folder, entry)
    for name in sorted(present.values(), key=lambda name: name != entry):
        shard, _ = yield from folder.read_shard(name)
        if count := ranks.infer_rank_count([shard]):
            break
    if count == 1 and name == entry:  # The model is whole, so x.bin.1 is a second download, as wget names it.
        return [entry]
    limits.require_at_most(folder.path / entry, count or 0, limits.MAX_SHARDS, "shards")
    return [base, *(f"{base}.{number}" for number in range(1, max(count or 0, max(present) + 1)))]


def open_files(folder: Folder, group: FileGroup) -> Job[Checkpoint]:
    files = yield from _shard_names(folder, group.entry)
    shards = ranks.check_ranks((yield from folder.read_shards(files)))
    tensors, copies = ranks.join(shards)
    header = next((shard.metadata for shard in shards if shard.format == ggml_file.FORMAT.name), None)
    config = llama.infer_config(tensors, "meta", header["n_head"]) | _ASSUMED if header else {}
    yield HyperparametersRead(hyperparameters.from_config(config))
    return Checkpoint(
        path=folder.path,
        format=header["variant"] if header else ggml_file.FORMAT.name,
        shards=shards,
        tensors=tensors,
        findings=folder.all_findings(shards),
        naming="meta",
        config=config,
        assumed=tuple(_ASSUMED) if header else (),
        copies=copies,
        copy_kind="exact_replica",
    )


LAYOUT = FileLayout(matches, open_files, NamingRule(_LATER_SHARD, _group_by_first_shard))
