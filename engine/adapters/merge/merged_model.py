"""Writes a base with an adapter merged in."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.adapters.arrays import Array
from weighbridge.engine.adapters.checks.case import Case
from weighbridge.engine.api.errors import MergeOverflow, Overflow
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.results.checkpoints import PartInfo
from weighbridge.engine.checkpoints.checks.scan import is_finite
from weighbridge.engine.checkpoints.convert.conversion import in_dtype
from weighbridge.engine.checkpoints.weight_sets import MODEL_CONFIG
from weighbridge.engine.writing.shards import Outgoing, shard_names, write_json, write_shards

from .companions import write_companions
from .merging import Merged


def _outgoing(array: Array, merged: Merged, dtype: str | None) -> Outgoing:
    plain = array.outgoing(dtype)

    def checked() -> Iterator[NDArray[Any]]:
        remedy = "Merge it with --dtype bf16 or fp32. If that fails too, check the base."
        try:
            for block in plain.blocks():
                if not is_finite(block.reshape(-1).view(np.uint8), plain.dtype):
                    raise MergeOverflow(f"{array.name} is not finite after merging.", tensor=array.name, remedy=remedy)
                yield block
        except Overflow as error:
            raise MergeOverflow(str(error), tensor=array.name, remedy=remedy) from error

    return replace(plain, blocks=checked) if array.name in merged.changed else plain


def size_bytes_of(merged: Merged, dtype: str | None) -> int:
    return sum(array.outgoing(dtype).size_bytes for part in merged.arrays for array in part)


def write_weights(merged: Merged, folder: Path, dtype: str | None) -> Job[tuple[PartInfo, ...]]:
    shards = [[_outgoing(array, merged, dtype) for array in part] for part in merged.arrays]
    return (yield from write_shards(folder, dict(zip(shard_names(len(shards)), shards, strict=True))))


def write_small_files(case: Case, merged: Merged, folder: Path, dtype: str | None) -> None:
    """Write the configs and the tokenizer."""
    assert case.base
    config = in_dtype(merged.config, dtype)
    write_companions(case.adapter.file.parent, case.base.checkpoint.folder, folder, config)
    if case.base.checkpoint.config:
        write_json(folder / MODEL_CONFIG, config)
