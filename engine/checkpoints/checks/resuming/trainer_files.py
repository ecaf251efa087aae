"""Reads the files of one Trainer checkpoint, to find what `resume_from_checkpoint` would make of them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import filter as matching
from pathlib import Path

from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, errors_in
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.file_names import ADAPTER_NAMES, STANDARD_NAMES
from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.stored import Shard

TRAINER_STATE = "trainer_state.json"
_SCHEDULER, _SCALER, _DEEPSPEED_TAG = "scheduler.pt", "scaler.pt", "latest"
_RNG_STATE = re.compile(r"rng_state(?:_([0-9]{1,5}))?\.pth")
# One process, FSDP with a full, sharded or local state dict, and FSDP on XLA.
_OPTIMIZER = re.compile(r"optimizer(\.pt|\.bin|_0|_0_rank[0-9]+\.bin)|rank[0-9]+-of-[0-9]+-optimizer\.pt")
_FSDP_WEIGHTS = re.compile(r"pytorch_model_fsdp(\.bin|_0|(_0)?_rank[0-9]+\.bin)")


@dataclass
class SavedStep:
    """What one checkpoint folder holds. `faults`, `losses` and `remarks` are sentences.

    A fault makes resuming fail, or gives NaN. With a loss Trainer carries on in silence, but not from where it was.
    """

    path: Path
    faults: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    weights: list[Checkpoint] = field(default_factory=list)
    optimizer: list[Shard] = field(default_factory=list)
    is_model_only: bool = False

    @property
    def can_resume(self) -> bool:
        return not (self.faults or self.losses)

    def without_headers(self) -> "SavedStep":
        """Return the verdict alone, so that memory does not grow with the number of checkpoints."""
        return replace(self, weights=[], optimizer=[])


def has_trainer_files(folder: Path) -> bool:
    """Return whether Trainer wrote this folder, rather than a training loop with files of its own."""
    return _holds_any(folder, TRAINER_STATE, "training_args.bin", "optimizer.pt", _SCHEDULER)


def has_resumable_state(folder: Path) -> bool:
    """Return whether a folder of any name is a checkpoint. A finished model may come with trainer_state.json too."""
    return _holds_any(folder, TRAINER_STATE) and _holds_any(folder, "optimizer.pt", _SCHEDULER, _DEEPSPEED_TAG)


def _holds_any(folder: Path, *names: str) -> bool:
    try:
        return any((folder / name).exists() for name in names)
    except OSError:
        return False


def read_step(path: Path) -> Job[SavedStep]:
    """Read the JSON and the headers of every file that resuming reads. No tensor's values are read."""
    step = SavedStep(path)
    try:
        folder = Folder(path)
    except WeighbridgeError as error:
        step.faults.append(str(error))
        return step
    _read_trainer_state(step, folder)
    rng_states = _named(_RNG_STATE, folder)
    if _is_deepspeed(folder):
        yield from _read_deepspeed(step, folder)
    else:
        yield from _read_weights(step, folder)
        yield from _read_optimizer(step, folder)
        step.is_model_only = not (rng_states or _named(_OPTIMIZER, folder) or _SCHEDULER in folder.names)
    yield from _read_pickles(step, folder, [*sorted(folder.names & {_SCHEDULER, _SCALER}), *rng_states])
    ranks = {int(match[1] or 0) for match in map(_RNG_STATE.fullmatch, rng_states) if match}
    if not ranks or len(ranks) <= max(ranks):
        step.remarks.append("An RNG state is missing, so random draws such as dropout will differ after resuming.")
    return step


def _named(pattern: re.Pattern[str], folder: Folder) -> list[str]:
    return sorted(filter(pattern.fullmatch, folder.names), key=natural_key)


def _is_deepspeed(folder: Folder) -> bool:
    return _DEEPSPEED_TAG in folder.names or bool(matching(folder.names, "global_step*"))


def _read_trainer_state(step: SavedStep, folder: Folder) -> None:
    if TRAINER_STATE not in folder.names:
        step.faults.append(f"{TRAINER_STATE} is missing. Trainer writes it last, so the save may not have finished.")
        return
    findings: list[Finding] = []
    try:
        state = read_json_object(folder.path / TRAINER_STATE, findings)
    except WeighbridgeError as error:
        if error.code is not Code.PAST_LIMIT:  # A long run's log can be larger than Weighbridge reads.
            step.faults.append(str(error))
        return
    step.faults += (each.message for each in findings)
    if "global_step" not in state:
        step.losses.append(f"{TRAINER_STATE} has no global_step, so Trainer starts again at step 0.")
    elif not isinstance(state["global_step"], int | float):
        step.faults.append(f"The global_step in {TRAINER_STATE} is not a number.")


def _read_weights(step: SavedStep, folder: Folder) -> Job[None]:
    """Open the weights that Trainer would load: FSDP's, or else a whole model's, or else each adapter's."""
    standard = sorted(filter(folder.names.__contains__, STANDARD_NAMES), key=ADAPTER_NAMES.__contains__)
    paths = [folder.path / name for name in _named(_FSDP_WEIGHTS, folder) or standard[:1]]
    named_adapters = {path.parent for name in ADAPTER_NAMES for path in folder.path.glob(f"*/{name}")}
    if all(path.name in ADAPTER_NAMES for path in paths):  # DPO saves its reference beside the default adapter.
        paths += sorted(named_adapters)
    if not paths:
        step.faults.append("It has no weights.")
    for path in paths:
        step.weights += yield from _open(step, path)


def _read_optimizer(step: SavedStep, folder: Folder) -> Job[None]:
    names = _named(_OPTIMIZER, folder)
    _require_every_rank(step, folder, [name for name in names if "rank" in name])
    sharded = [name for name in names if (folder.path / name).is_dir()]
    for name in sharded:
        yield from _open(step, folder.path / name)
        step.remarks.append(f"The files in {name} are complete, but their values were not read.")
    step.optimizer += yield from _read_pickles(step, folder, [name for name in names if name not in sharded])
    if missing := [*([] if names else ["optimizer.pt"]), *({_SCHEDULER} - folder.names)]:
        step.losses.append(
            f"{' and '.join(missing)} {'are' if len(missing) > 1 else 'is'} missing, so Trainer silently starts the "
            "optimizer and the learning rate schedule afresh."
        )


def _read_deepspeed(step: SavedStep, folder: Folder) -> Job[None]:
    if _DEEPSPEED_TAG not in folder.names:
        step.faults.append(f"The file {_DEEPSPEED_TAG}, by which DeepSpeed finds its step folder, is missing.")
        return
    step.weights += yield from _open(step, folder.path / _DEEPSPEED_TAG)
    # With a scheduler of DeepSpeed's own there is no scheduler.pt, and without ZeRO there are no optimizer files.
    names = sorted(path.relative_to(folder.path).as_posix() for path in folder.path.glob("*/*_optim_states.pt"))
    _require_every_rank(step, folder, names)
    if not step.faults:
        step.optimizer += yield from _read_pickles(step, folder, names)


def _require_every_rank(step: SavedStep, folder: Folder, optimizer_files: Sequence[str]) -> None:
    """Record a fault if there are fewer of the ranks' optimizer files than processes, which each save an RNG state."""
    if 0 < len(optimizer_files) < (process_count := len(_named(_RNG_STATE, folder))):
        step.faults.append(
            f"It has the optimizer's state for only {len(optimizer_files):,} of {process_count:,} ranks."
        )


def _open(step: SavedStep, path: Path) -> Job[list[Checkpoint]]:
    """Open a part of the checkpoint, and record its unreadable files. The list is empty if it cannot be opened."""
    try:
        checkpoint = yield from open_checkpoint(path)
    except WeighbridgeError as error:
        step.faults.append(str(error))
        return []
    prefix = f"In {path.name}, " if path.is_dir() else ""
    step.faults += (prefix + each.message for each in _file_errors(checkpoint))
    return [checkpoint]


def _file_errors(checkpoint: Checkpoint) -> Iterable[Finding]:
    faults = {shard.fault.finding for shard in checkpoint.shards if shard.fault}
    traits = Trait.DAMAGED_DOWNLOAD | Trait.UNREADABLE_FILE
    return (
        each
        for each in errors_in(checkpoint.findings)
        if each in faults or each.code.traits & traits or each.code is Code.NO_TENSORS
    )


def _read_pickles(step: SavedStep, folder: Folder, names: Sequence[str]) -> Job[list[Shard]]:
    shards = []
    for name in names:
        shard, _ = yield from folder.read_shard(name)
        shards.append(shard)
        if shard.fault:
            step.faults.append(str(shard.fault))
    return shards
