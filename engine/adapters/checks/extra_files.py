"""Finds the files of fully trained weights that a training script saved beside a PEFT adapter.

LLaVA's non_lora_trainables.bin and LongLoRA's trainable_params.bin are examples. Each project loads its own file into
the base model before the adapter. PEFT knows nothing of them.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatch

from weighbridge.engine.adapters import keys
from weighbridge.engine.adapters.adapter import Adapter, ExtraFile
from weighbridge.engine.adapters.arrays import LazyArray
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding, errors_in
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, unsplit_tensors
from weighbridge.engine.checkpoints.checks.scan import scan
from weighbridge.engine.checkpoints.checks.value_findings import value_findings
from weighbridge.engine.checkpoints.file_names import ADAPTER_NAMES, EXTRA_WEIGHT_FILES
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.layouts.registry import find_groups
from weighbridge.engine.checkpoints.stored import Shard
from weighbridge.engine.runtime.progress import with_single_status
from weighbridge.engine.util.units import abbreviated_list

_MAX_FILES = 32
_OTHER_PURPOSE = re.compile(
    r"(adapter_model|(diffusion_)?pytorch_model|consolidated)(\W|_fsdp).*|model[.-].*|.*\.(gguf|ggml)"
    r"|.*(optim|sched|rng|random_state|model_states|value_head|v_head|(?<![a-z])ema(?![a-z])).*"
)
"""Matches the files of adapters, whole models, training state and value heads."""
_NOT_FOR_INFERENCE = re.compile(r"(?<![^.])((v|value)_head\.|(inv_freq|position_ids)$)")
"""Matches the tensors of a value head, and the buffers that transformers computes anew."""
_PARAMETER = re.compile(r"\.(weight|bias)$")
_STATUS = Status("Reading the weights beside the adapter")


def with_extra_files(adapter: Adapter, findings: Sequence[Finding]) -> Job[tuple[Adapter, list[Finding]]]:
    """Return the adapter with its `extra_files`, and the `findings` about its folder brought up to date."""
    if not (adapter.is_peft_lora and (adapter.config or adapter.file.name in ADAPTER_NAMES)):
        return adapter, list(findings)
    folder = Folder(adapter.file.parent)
    others = [group for group in find_groups(folder.names) if group.entry != adapter.file.name]
    single = (group.entry for group in others if not (group.index or group.numbered))
    candidates = [name for name in single if not _OTHER_PURPOSE.fullmatch(name.lower())]
    extra_files, errors, examined = [], [], set()
    for name in sorted(candidates, key=lambda name: not _has_usual_name(name))[:_MAX_FILES]:
        shard, _ = yield from folder.read_shard(name)
        tensors = _trained_tensors(shard, adapter)
        if not (_has_usual_name(name) or _looks_like_trained_weights(tensors, adapter)):
            continue
        examined.add(name)
        errors += yield from with_single_status(_errors_in_file(shard), _STATUS)
        if tensors:
            weights = {keys.parse(array.name).path: array for array in tensors}
            extra_files.append(ExtraFile(shard.path, weights, _has_usual_name(name)))
    unexamined = [group.entry for group in others if group.entry not in examined]
    updated = _with_other_weights_note(findings, unexamined) if examined else list(findings)
    return replace(adapter, extra_files=tuple(extra_files)), [*updated, *errors]


def _has_usual_name(name: str) -> bool:
    """Return whether training scripts give such files this name. Any other file is judged by its tensors alone."""
    return any(fnmatch(name.lower(), pattern) for pattern in EXTRA_WEIGHT_FILES)


def _trained_tensors(shard: Shard, adapter: Adapter) -> list[LazyArray]:
    """List the file's tensors, without those that inference does not use and those that the adapter has too."""
    in_adapter = {keys.parse(name).correct_name for name in adapter.tensors}
    parsed = ((tensor, keys.parse(tensor.name)) for tensor in unsplit_tensors([shard]))
    return [
        LazyArray.from_stored(tensor)
        for tensor, key in parsed
        if key.role != "spare_copy" and key.correct_name not in in_adapter and not _NOT_FOR_INFERENCE.search(key.path)
    ]


def _looks_like_trained_weights(tensors: Sequence[LazyArray], adapter: Adapter) -> bool:
    """Return whether these are a model's parameters, but neither another adapter nor a copy of the whole model.

    A copy of the model has the layers that LoRA adapts, and they may have the update merged into them already.
    """
    parsed = [keys.parse(array.name) for array in tensors]
    adapted = {module.weight_name for module in adapter.modules if not module.is_embedding}
    return any(_PARAMETER.search(key.path) or key.path in ("weight", "bias") for key in parsed) and all(
        key.role == "full_weight" and key.path not in adapted for key in parsed
    )


def _errors_in_file(shard: Shard) -> Job[list[Finding]]:
    if shard.fault:
        return [replace(shard.fault.finding, file=shard.name)]
    scanned = yield from scan(Checkpoint(shard.path, shard.format or "", (shard,), unsplit_tensors([shard]), ()))
    return errors_in([*scanned.findings, *value_findings(scanned.non_finite, "adapter", len(shard.tensors))])


def _with_other_weights_note(findings: Sequence[Finding], unexamined: Sequence[str]) -> list[Finding]:
    """Make the note about the folder's other weights name only the files that are still `unexamined`."""
    message = f"The folder also holds {abbreviated_list(unexamined)}, which was not examined."
    return [
        replace(each, file=unexamined[0], message=message) if each.code is Code.OTHER_WEIGHTS else each
        for each in findings
        if unexamined or each.code is not Code.OTHER_WEIGHTS
    ]
