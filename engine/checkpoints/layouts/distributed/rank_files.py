"""The layout of FSDP state dicts that each rank wrote with `torch.save`, as verl and accelerate do."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO, NamedTuple

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.formats.pickled_values import tensors_in
from weighbridge.engine.checkpoints.formats.registry import load_torch_file
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.layouts.grouping import FileGroup
from weighbridge.engine.checkpoints.layouts.layout import FileLayout, FolderLayout
from weighbridge.engine.checkpoints.limits import MAX_SHARDS
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.stored import Shard

from .assembly import Source, assemble
from .dtensors import LocalSlice, local_slices, placed
from .places import means_folder, shard_folder
from .reading import read_files
from .slices import Slice
from .state_dicts import select_weights

_FULL_STATE_DICT = re.compile(r"pytorch_model_fsdp(_[0-9]+)?\.bin")
_RANK_FILE = re.compile(
    r"(?P<before>(?!\.).*rank[_-]?)(?P<rank>[0-9]{1,5})(?P<after>([_-]of[_-][0-9]+)?\.(pt|pth|bin))"
)
_KNOWN_SERIES = re.compile(r"model_world_size_(?P<count>[1-9][0-9]{0,3})_rank_|pytorch_model_fsdp(_[0-9]+)?_rank")
_NOT_WEIGHTS = re.compile(r"optim|extra_state|rng|random|sched")
_PROBE_BYTES = 1 << 16
_DISTRIBUTED_TENSOR_CODE = (
    "torch.distributed.",
    "torch._utils._rebuild_wrapper_subclass",
    "torch.serialization._get_layout",
    "__builtin__.getattr",
    "builtins.getattr",
)


class _Series(NamedTuple):
    """The names of one state dict's files: the rank, padded to `width` digits, between `before` and `after`."""

    before: str
    after: str
    width: int

    def name(self, rank: int) -> str:
        return f"{self.before}{rank:0{self.width}}{self.after}"


def matches_folder(folder: Folder, entry: str | None) -> bool:
    return means_folder(entry) and shard_folder(folder, _holds_shards) is not None


def matches_files(folder: Folder, group: FileGroup) -> bool:
    is_named_so = _RANK_FILE.fullmatch(group.entry) or _FULL_STATE_DICT.fullmatch(group.entry)
    return bool(is_named_so) and any(group.entry in names for names in _state_dicts(folder))


def _holds_shards(folder: Folder) -> bool:
    return bool(_state_dicts(folder))


def _state_dicts(folder: Folder) -> list[list[str]]:
    """Return the file names of each state dict in the folder, by rank, with the absent ones that the names imply."""
    groups: dict[tuple[str, str], list[str]] = {}
    for match in filter(None, map(_RANK_FILE.fullmatch, sorted(folder.names, key=natural_key))):
        groups.setdefault((match["before"], match["after"]), []).append(match["rank"])
    found = []
    for (before, after), ranks in groups.items():
        series, known = (
            _Series(before, after, len(ranks[0]) if ranks[0][0] == "0" else 1),
            _KNOWN_SERIES.fullmatch(before),
        )
        if known or (
            not _NOT_WEIGHTS.search(before) and _holds_distributed_tensors(folder, f"{before}{ranks[0]}{after}")
        ):
            count = max(int(ranks[-1]) + 1, int((known and known["count"]) or 0))
            found.append([series.name(rank) for rank in range(count)])
    found.sort(key=lambda names: not folder.names.issuperset(names))  # A run that resumed on other ranks leaves two.
    return found + [[name] for name in sorted(filter(_FULL_STATE_DICT.fullmatch, folder.names))]


def _holds_distributed_tensors(folder: Folder, name: str) -> bool:
    """Return whether the pickle, which is at the file's start, names one of torch's distributed tensor classes."""
    with suppress(WeighbridgeError), folder.open(name) as file:
        return bool(re.search(rb"torch\.distributed\.[\w.]+\W{1,4}(D|Sharded)Tensor", file.read(_PROBE_BYTES)))
    return False


def open_folder(opened: Folder) -> Job[Checkpoint]:
    return _open(opened, shard_folder(opened, _holds_shards) or opened, None)


def open_files(folder: Folder, group: FileGroup) -> Job[Checkpoint]:
    return _open(folder, folder, group.entry)


def _open(opened: Folder, folder: Folder, entry: str | None) -> Job[Checkpoint]:
    """Open the state dict in `folder` that the file `entry` belongs to, or else the first."""
    names, *others = sorted(_state_dicts(folder), key=lambda names: entry not in names)
    shards, local = yield from read_files(folder, names, "pytorch", partial(_read_rank, folder.findings))
    shards += _absent_last_ranks(folder, names, max((each.world_size for each in local), default=0))
    if not local and not any(shard.fault for shard in shards):
        message, remedy = f"{names[0]} holds no weights.", "Export the model again from its trainer."
        folder.findings.append(Finding("error", Code.NO_TENSORS, names[0], message, remedy))
    by_name: dict[str, list[LocalSlice]] = {}
    for each in local:
        by_name.setdefault(each.slice.stored.name, []).append(each)
    slices: list[Slice] = []
    for group in by_name.values():
        slices += placed(group)
        yield None
    title = (
        "FSDP's full state dict"
        if _FULL_STATE_DICT.fullmatch(names[0])
        else "an FSDP checkpoint with a file for each rank"
    )
    return (yield from assemble(Source(opened, folder, "fsdp", title), shards, slices, [each[0] for each in others]))


def _read_rank(findings: list[Finding], shard: Shard, file: BinaryIO) -> Iterator[LocalSlice]:
    saved = load_torch_file(shard.path, file, shard.size_bytes)
    if not findings:  # One rank's warning stands for all.
        findings += saved.code_warnings(_DISTRIBUTED_TENSOR_CODE)
    tensors = dict(tensors_in(saved.pickle.value))
    for keys, name in select_weights(tensors).names.items():
        yield from local_slices(saved, name, tensors[keys])


def _absent_last_ranks(folder: Folder, names: list[str], world_size: int) -> list[Shard]:
    """Return a faulty shard for each rank that the tensors imply, beyond those that the files' names do."""
    if not (match := _RANK_FILE.fullmatch(names[0])):
        return []
    series = _Series(match["before"], match["after"], len(match["rank"]))
    absent = map(series.name, range(len(names), min(world_size, MAX_SHARDS)))
    return [Shard(name, folder.path / name, 0, fault=folder.missing_file_error(name)) for name in absent]


FOLDER_LAYOUT = FolderLayout(matches_folder, open_folder)
FILE_LAYOUT = FileLayout(matches_files, open_files)
