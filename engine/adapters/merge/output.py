"""Writes a merged model's weights, config and tokenizer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.adapters.arrays import LazyArray
from weighbridge.engine.adapters.checks.context import AdapterContext
from weighbridge.engine.api.errors import MergeOverflow, Overflow
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.checkpoints import ShardInfo
from weighbridge.engine.checkpoints.checks.scan import is_finite
from weighbridge.engine.checkpoints.convert.conversion import output_config
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.writing.consolidation import kept_metadata
from weighbridge.engine.writing.shards import OutputTensor, shard_names, write_json
from weighbridge.engine.writing.staging import staged
from weighbridge.engine.writing.target import MODEL_WEIGHTS, Target
from weighbridge.engine.writing.verification import write_checked

from .merged_model import MergedModel
from .tokenizer_files import write_tokenizer_files


def write_merged(
    context: AdapterContext, merged: MergedModel, target: Target, known: Sequence[Finding]
) -> Job[tuple[tuple[ShardInfo, ...], list[Finding]]]:
    """Write the merged model to `target` in the context's dtype, if it passes its check.

    Return its shards' names and sizes, and the check's warnings other than those that are `known` already.
    """
    assert context.base
    with staged(target, merged.size_bytes(context.dtype)) as folder:
        write_config_and_tokenizer(context, merged, folder)
        target.check_replaceable_by(folder, [MODEL_WEIGHTS])
        shards, metadata = output_shards(merged, context.dtype), kept_metadata(context.base.checkpoint)
        return (yield from write_checked(folder, shards, known, metadata))


def write_config_and_tokenizer(context: AdapterContext, merged: MergedModel, folder: Path) -> None:
    assert context.base
    config = output_config(merged.config, context.dtype)
    write_tokenizer_files(context.adapter.file.parent, context.base.checkpoint.companion_folder, folder, config)
    if context.base.checkpoint.config:
        write_json(folder / MODEL_CONFIG, config)


def write_weights(merged: MergedModel, folder: Path, dtype: str | None) -> Job[tuple[ShardInfo, ...]]:
    """Write the merged shards beside their config, and raise unless the folder then passes its check."""
    return (yield from write_checked(folder, output_shards(merged, dtype)))[0]


def output_shards(merged: MergedModel, dtype: str | None) -> dict[str, list[OutputTensor]]:
    """Return each file's tensors. Writing a changed one raises `MergeOverflow` if it is not finite in its dtype."""
    shards = [
        [
            _finite_or_raise(each, dtype) if each.name in merged.changed_names else each.for_writing(dtype)
            for each in shard
        ]
        for shard in merged.shards
    ]
    return dict(zip(shard_names(len(shards)), shards, strict=True))


def _finite_or_raise(array: LazyArray, dtype: str | None) -> OutputTensor:
    unchecked = array.for_writing(dtype)

    def checked_blocks() -> Iterator[NDArray[Any]]:
        remedy = "Merge with --dtype bf16 or fp32. If that fails too, run `weighbridge check` on the base model."
        try:
            for block in unchecked.blocks():
                if not is_finite(block.reshape(-1).view(np.uint8), unchecked.dtype):
                    message = f"{array.name} holds NaN or Inf after merging."
                    raise MergeOverflow(message, tensor=array.name, remedy=remedy)
                yield block
        except Overflow as error:
            raise MergeOverflow(str(error), tensor=array.name, remedy=remedy) from error

    return replace(unchecked, blocks=checked_blocks)
