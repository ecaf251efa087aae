"""Writes a merged model's weights, config and tokenizer."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.adapters.arrays import LazyArray
from weighbridge.engine.adapters.checks.context import AdapterContext
from weighbridge.engine.api.errors import MergeOverflow, Overflow
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.results.checkpoints import ShardInfo
from weighbridge.engine.checkpoints.checks.scan import is_finite
from weighbridge.engine.checkpoints.convert.conversion import output_config
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.writing.shards import OutputTensor, shard_names, write_json, write_shards
from weighbridge.engine.writing.staging import staged
from weighbridge.engine.writing.target import MODEL_WEIGHTS, Target

from .merged_model import MergedModel
from .tokenizer_files import write_tokenizer_files


def write_merged(context: AdapterContext, merged: MergedModel, target: Target) -> Job[tuple[ShardInfo, ...]]:
    """Write the whole merged model to `target` in the context's dtype, and return its shards' names and sizes."""
    with staged(target, merged.size_bytes(context.dtype)) as folder:
        write_config_and_tokenizer(context, merged, folder)
        target.check_replaceable_by(folder, [MODEL_WEIGHTS])
        return (yield from write_weights(merged, folder, context.dtype))


def write_config_and_tokenizer(context: AdapterContext, merged: MergedModel, folder: Path) -> None:
    assert context.base
    config = output_config(merged.config, context.dtype)
    write_tokenizer_files(context.adapter.file.parent, context.base.checkpoint.folder, folder, config)
    if context.base.checkpoint.config:
        write_json(folder / MODEL_CONFIG, config)


def write_weights(merged: MergedModel, folder: Path, dtype: str | None) -> Job[tuple[ShardInfo, ...]]:
    """Compute and write the merged shards. Raise `MergeOverflow` if a changed tensor is not finite in its dtype."""
    shards = [
        [
            _finite_or_raise(each, dtype) if each.name in merged.changed_names else each.for_writing(dtype)
            for each in shard
        ]
        for shard in merged.shards
    ]
    return (yield from write_shards(folder, dict(zip(shard_names(len(shards)), shards, strict=True))))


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
