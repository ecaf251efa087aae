"""Makes a checkpoint of the slices that a layout found, with its config and a note on what to do next."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import HyperparametersRead, Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, unsplit_tensors
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG, MODEL_CONFIG
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.stored import Shard
from weighbridge.engine.util.units import abbreviated_list

from .places import companion_folder
from .slices import Slice, join

_PEFT_ADAPTER_NAME = re.compile(
    r"(?<=\.lora_[AB])\.default\b|(?<=\.lora_embedding_[AB])\.default\b|(?<=_vector)\.default\b"
)


@dataclass(frozen=True)
class Refusal:
    """Why a checkpoint cannot be consolidated, as a clause that follows "because", and what to do instead."""

    reason: str
    remedy: str


MEGATRON = Refusal(
    "it has Megatron's names, with fused and stacked weights",
    "Convert it with Megatron Bridge, or with the exporter of the trainer that wrote it.",
)
NO_WEIGHTS = Refusal(
    "it holds only training state, such as an optimizer's", "For the weights, open the model's folder beside it."
)
_REFUSALS_BY_NAME = {
    re.compile(r"\bembedding\.word_embeddings\.weight|\bself_attention\.linear_qkv\."): MEGATRON,
    re.compile(r"^tok_embeddings\.weight"): Refusal(
        "it has Meta's names, as torchtitan and torchtune save them, and does not say how its rotary rows are ordered",
        "Convert it with the trainer's own script, such as torchtitan's convert_to_hf.py.",
    ),
    re.compile(r"\b_?flat_param(_[0-9]+)?$"): Refusal(
        "it holds FSDP's flat parameters (LOCAL_STATE_DICT), without the names and shapes of the weights in them",
        "Resume on the same number of ranks, and save with SHARDED_STATE_DICT or FULL_STATE_DICT.",
    ),
}


@dataclass(frozen=True)
class Source:
    """A training checkpoint's place and kind. `opened` is the folder that the user chose, and `folder` has the shards.

    `title` follows "This is" in a message.
    """

    opened: Folder
    folder: Folder
    format: str
    title: str

    def relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.opened.path)).as_posix()

    def note(self, details: str, remedy: str) -> Finding:
        inside = None if self.folder is self.opened else self.relative(self.folder.path)
        where = f", in {inside}" if inside else ""
        return Finding("note", Code.TRAINING_CHECKPOINT, inside, f"This is {self.title}{where}. {details}", remedy)


def assemble(
    source: Source, shards: Sequence[Shard], slices: Sequence[Slice], others: Sequence[str] = ()
) -> Job[Checkpoint]:
    """Return the model, or the LoRA adapter, that the slices make up. `others` names weights that were left out."""
    names = {each.stored.name for each in slices}
    refusal = next((why for pattern, why in _REFUSALS_BY_NAME.items() if any(map(pattern.search, names))), None)
    if refusal:
        return unjoined(source, shards, slices, refusal)
    if is_adapter := _is_lora_alone(names):
        slices = [each.renamed(_PEFT_ADAPTER_NAME.sub("", each.stored.name)) for each in slices]
    config_name = ADAPTER_CONFIG if is_adapter else MODEL_CONFIG
    companions = companion_folder(source.opened.path, source.folder.path, config_name)
    holder = source.opened if companions == source.opened.path else Folder(companions)
    config = holder.read_config(config_name)
    if not is_adapter:
        yield HyperparametersRead(hyperparameters.from_config(config))

    joined = yield from join(shards, slices)
    note = _note(source, names, others, companions / config_name, has_config=config_name in holder.names)
    config_findings = () if holder is source.folder else holder.findings
    return Checkpoint(
        source.opened.path,
        source.format,
        joined.shards,
        joined.tensors,
        source.folder.all_findings(joined.shards, *joined.findings, *config_findings, note),
        kind="adapter" if is_adapter else "model",
        naming="transformers",
        config=config,
        copies=joined.copies,
        copy_kind="training_replica",
        indexed_names=frozenset(each.stored.name for each in slices),
        companions_at=companions,
    )


def _note(source: Source, names: Collection[str], others: Sequence[str], config: Path, *, has_config: bool) -> Finding:
    """Return the note that says what the checkpoint holds, and which command makes it loadable."""
    if config.name == ADAPTER_CONFIG:
        details = "It holds a LoRA adapter, in a form that PEFT cannot load."
        remedy = "`weighbridge repair` writes it as a PEFT adapter."
    elif any(".lora_" in name for name in names):
        details = "It holds a model with a LoRA adapter inside, in a form that transformers cannot load."
        remedy = "`weighbridge repair` merges them into a model that transformers loads."
    else:
        details = "It must be consolidated before transformers can load it."
        remedy = "`weighbridge consolidate` writes it as a model that transformers loads."
    if has_config and config.parent != source.opened.path:
        details += f" Its config is {source.relative(config)}."
    elif not has_config and config.name == MODEL_CONFIG:
        details += f" It has no {MODEL_CONFIG}, so its names and shapes were not checked."
        remedy = f"Copy the model's {MODEL_CONFIG} and tokenizer into {config.parent}. Then {remedy}"
    if others:
        details += f" It also holds {abbreviated_list(others)}, which was not examined."
    return source.note(details, remedy)


def _is_lora_alone(names: Collection[str]) -> bool:
    """Return whether these are a LoRA's weights, saved without the frozen weights of the layers that it adapts."""
    return any(".lora_" in name for name in names) and not any(name.endswith(".base_layer.weight") for name in names)


def unjoined(source: Source, shards: Sequence[Shard], slices: Sequence[Slice], refusal: Refusal) -> Checkpoint:
    """Return a checkpoint whose slices can be listed and scanned, each under its file's name, but not exported."""
    by_file: dict[str, list[Slice]] = {}
    for each in slices:
        by_file.setdefault(each.file, []).append(each.renamed(f"{Path(each.file).stem}.{each.stored.name}"))
    listed = tuple(
        replace(shard, tensors=tuple(each.stored for each in by_file.get(shard.name, ()))) for shard in shards
    )
    note = source.note(f"Weighbridge cannot consolidate it, because {refusal.reason}.", refusal.remedy)
    return Checkpoint(
        source.opened.path,
        source.format,
        listed,
        unsplit_tensors(listed),
        source.folder.all_findings(listed, note),
        export_error=replace(note, severity="error"),
    )
