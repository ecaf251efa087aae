"""The layout of DeepSpeed's checkpoints: a step folder of model_states and optim_states files, named by `latest`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO, TypeVar

from weighbridge.engine.api.errors import ShardMissing, ShardsDisagree, WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.formats.registry import load_torch_file
from weighbridge.engine.checkpoints.json_files import decode_text
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.layouts.grouping import group_files
from weighbridge.engine.checkpoints.layouts.layout import FolderLayout
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.stored import Shard
from weighbridge.engine.util.units import plural

from .assembly import Refusal, Source, assemble, unjoined
from .places import means_folder
from .reading import read_files
from .slices import COPY_AGAIN, Slice
from .zero_partitions import model_slices
from .zero_states import MasterWeights, ModelStates

_States = TypeVar("_States", ModelStates, MasterWeights)
_LATEST = "latest"
_STEP_FOLDER = re.compile(r"global_step[0-9]+")
_STATES_FILE = re.compile(r"[^.].*[_-](model|optim)_states\.pt")
_RANK_FILE = re.compile(r"(?P<before>(bf16_)?zero_pp_rank_)(?P<rank>[0-9]{1,4})(?P<after>_mp_rank_.*)")
_DATA_PARALLEL_FILE = re.compile(r"((bf16_)?zero_pp_rank_[0-9]{1,4}_)?mp_rank_00_(model|optim)_states\.pt")
_MODEL_STATES = "mp_rank_00_model_states.pt"
_OPTIM_STATES = "mp_rank_00_optim_states.pt"
_MODEL_PARALLEL = Refusal(
    "it is split by tensor, pipeline or expert parallelism, and does not say along which axes",
    "Convert it with DeepSpeed's ds_to_universal.py, or with the exporter of the trainer that wrote it.",
)
_UNKNOWN = Refusal(
    "its files do not hold the parameters' shapes and their float32 partitions",
    "If you trust it, call get_fp32_state_dict_from_zero_checkpoint(folder) from deepspeed.utils.zero_to_fp32. That "
    "can run code from the checkpoint. Never run the zero_to_fp32.py that comes with a checkpoint.",
)


def matches(folder: Folder, entry: str | None) -> bool:
    """Return whether to open the folder, or its file `entry`, as a DeepSpeed checkpoint.

    A step folder inside it counts only if the folder has no ordinary weights files, which Trainer may have saved too.
    """
    if not means_folder(entry):
        return entry == _LATEST or bool(_STATES_FILE.fullmatch(entry or ""))
    has_step = _LATEST in folder.names or _last_step(folder) is not None
    return _holds_states(folder) or (has_step and not group_files(folder.names))


def _holds_states(folder: Folder) -> bool:
    return any(map(_STATES_FILE.fullmatch, folder.names))


def _step(folder: Folder, tag: str) -> Folder | None:
    """Return the subfolder `tag`, if it holds states files."""
    with suppress(WeighbridgeError):
        if tag in folder.names and _holds_states(step := folder.subfolder(tag)):
            return step
    return None


def _last_step(folder: Folder) -> Folder | None:
    return _step(folder, max(filter(_STEP_FOLDER.fullmatch, folder.names), key=natural_key, default=""))


def _latest_step_folder(folder: Folder) -> Folder:
    """Return the subfolder that the file `latest` names. Without that file, return the last step's folder."""
    if _LATEST not in folder.names:
        return folder if _holds_states(folder) else _last_step(folder) or folder
    with folder.open(_LATEST) as file:
        tag = decode_text(file.read(1024))[0].strip()
    if step := _step(folder, tag):
        return step
    remedy = "Copy that folder too, or edit `latest` to name a step folder that exists."
    message = f"The file {_LATEST} names the step {tag!r}, which is missing or empty."
    raise ShardMissing(message, file=_LATEST, remedy=remedy)


def open_folder(opened: Folder) -> Job[Checkpoint]:
    step = _latest_step_folder(opened)
    source = Source(opened, step, "deepspeed-zero", "a DeepSpeed checkpoint")
    names = _with_lower_ranks(step, set(filter(_STATES_FILE.fullmatch, step.names)))
    if not all(map(_DATA_PARALLEL_FILE.fullmatch, names)):
        return (yield from _open_unjoined(source, names, _MODEL_PARALLEL))
    shards, states = yield from read_files(step, names, "pytorch", _read_states)
    models = [each for each in states if isinstance(each, ModelStates)]
    masters = [each for each in states if isinstance(each, MasterWeights)]
    if any(model.is_model_parallel for model in models):
        return (yield from _open_unjoined(source, names, _MODEL_PARALLEL))
    if None in states or not all(each.partitions for each in masters):
        return (yield from _open_unjoined(source, names, _UNKNOWN))

    is_stage_3 = _MODEL_STATES not in names and any(name.endswith(_MODEL_STATES) for name in names)
    world_size = masters[0].partition_count if masters else models[0].world_size if models else 0
    limits.require_at_most(step.path, world_size, limits.MAX_SHARDS, "shards")
    model_files = _by_rank("", _MODEL_STATES, world_size) if is_stage_3 else [_MODEL_STATES]
    prefix = "bf16_" * any(name.startswith("bf16_") for name in names)
    has_masters = is_stage_3 or any(name.endswith(_OPTIM_STATES) for name in names)
    optim_files = _by_rank(prefix, _OPTIM_STATES, world_size) if has_masters else []
    if not has_masters and models and models[0].groups:
        source = replace(source, title=f"{source.title} without its optim_states files, which have the master weights")
    shards = _with_faults(step, shards, [*model_files, *optim_files], world_size)
    slices: list[Slice] = []
    try:
        for each in model_slices(
            _in_order(models, model_files), _in_order(masters, optim_files), is_stage_3=is_stage_3
        ):
            slices.append(each)
            yield None
    except WeighbridgeError as error:
        step.findings.append(error.finding)
        slices = []
    return (yield from assemble(source, shards, slices))


def _in_order(states: list[_States], names: list[str]) -> list[_States | None]:
    by_file = {each.file: each for each in states}
    return [by_file.get(name) for name in names]


def _with_lower_ranks(step: Folder, names: set[str]) -> list[str]:
    """Return the names in order, with those of any absent ranks below the highest."""
    ranked = list(filter(None, map(_RANK_FILE.fullmatch, names)))
    count = max((int(match["rank"]) + 1 for match in ranked), default=0)
    patterns = {(match["before"], match["after"]) for match in ranked}
    limits.require_at_most(step.path, count * len(patterns), limits.MAX_SHARDS, "shards")
    implied = {f"{before}{rank}{after}" for before, after in patterns for rank in range(count)}
    return sorted(names | implied, key=natural_key)


def _by_rank(prefix: str, suffix: str, world_size: int) -> list[str]:
    return [f"{prefix}zero_pp_rank_{rank}_{suffix}" for rank in range(world_size)]


def _with_faults(step: Folder, shards: list[Shard], expected: list[str], world_size: int) -> list[Shard]:
    """Return the shards with a faulty one for each expected file that is absent, and a fault on each extra file."""
    by_name = {name: Shard(name, step.path / name, 0, fault=step.missing_file_error(name)) for name in expected}
    for shard in shards:
        if shard.name in by_name or not world_size:
            by_name[shard.name] = shard
        elif shard.name in step.names:
            message = f"{shard.name} is left from another save: this one has {plural(world_size, 'rank')}."
            by_name[shard.name] = shard.with_fault(ShardsDisagree(message, file=shard.name, remedy=COPY_AGAIN))
    return [by_name[name] for name in sorted(by_name, key=natural_key)]


def _read_states(shard: Shard, file: BinaryIO) -> Iterator[ModelStates | MasterWeights | None]:
    """Yield the file's states, or None if it lacks the key that DeepSpeed saves them under."""
    saved = load_torch_file(shard.path, file, shard.size_bytes)
    if shard.name.endswith(_MODEL_STATES):
        yield ModelStates.read(saved) if "module" in saved.pickle.value else None
    else:
        yield MasterWeights.read(saved) if "optimizer_state_dict" in saved.pickle.value else None


def _open_unjoined(source: Source, names: Sequence[str], refusal: Refusal) -> Job[Checkpoint]:
    shards = yield from source.folder.read_shards(names)
    source.folder.findings.clear()  # Every file pickles DeepSpeed's own classes, which is no cause for a warning.
    slices = [Slice.whole(shard.name, tensor) for shard in shards for tensor in shard.tensors]
    return unjoined(source, shards, slices, refusal)


LAYOUT = FolderLayout(matches, open_folder)
