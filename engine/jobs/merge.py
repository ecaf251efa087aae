"""Merges an adapter into its base, a block of one tensor at a time."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..adapters import doctor, formats
from ..adapters.arrays import Array
from ..adapters.base import Base, open_base
from ..adapters.case import Case
from ..adapters.companions import write_companions
from ..adapters.merging import Merged
from ..adapters.merging import merge as merged_with
from ..adapters.opening import open_adapter
from ..adapters.rules.vocabulary import has_all_rows
from ..checkpoints import against_config
from ..checkpoints.layout import MODEL_CONFIG
from ..checkpoints.scan import is_finite
from ..errors import MergeOverflow, Overflow, Unsupported, refuse_errors
from ..events import Job
from ..findings import Finding, worst_first
from ..paths import local_path
from ..requests import Merge
from ..results import PartInfo, Written
from ..writing.shards import Outgoing, shard_names, write_json, write_shards
from ..writing.staging import refuse_target, staged
from .workspace import Workspace

_RESIZES = ("vocab-grown", "vocab-shrunk")
_MOOT = ("tokenizer-differs", "eos-differs", "chat-template-differs", "fp16-overflow", "fp16-underflow")
"""The output takes the adapter's tokenizer, and the factors are multiplied in float32."""


def merge(request: Merge, _: Workspace) -> Job[Written]:
    target = local_path(request.target)
    opened = yield from open_adapter(request.path)
    refuse_errors(opened.findings)
    adapter = formats.read(opened.checkpoint)
    base = yield from open_base(request.base, adapter, "everything")
    refuse_target(target, [*opened.checkpoint.paths, *base.checkpoint.paths], force=request.force)
    case = Case(adapter, base, request.dtype)
    _refuse_unmergeable(case, base)

    case = yield from doctor.weighed((yield from doctor.measured(case)), sampled=True)
    moot = _MOOT + (_RESIZES if has_all_rows(case) else ())
    found = (each for each in doctor.diagnose(case, opened.findings)[0] if each.code not in moot)
    findings = refuse_errors(doctor.as_errors(doctor.as_errors(found, "needs-altered-base"), "base-unchecked"))
    merged = yield from merged_with(case, base)
    with staged(target, size_bytes_of(merged, request.dtype)) as folder:
        parts = yield from write_model(case, merged, folder, request.dtype)
    if "quantization_config" in base.checkpoint.config:
        message = "The 4-bit base was dequantised, so the result has the weights that QLoRA trained against."
        findings.append(
            Finding("note", "dequantised", MODEL_CONFIG, message, "Quantise it again to serve it in 4 bits.")
        )
    return Written(str(target), parts, sum(map(len, merged.arrays)), {}, worst_first(findings))


def _refuse_unmergeable(case: Case, base: Base) -> None:
    adapter, checkpoint = case.adapter, base.checkpoint
    refuse_errors([checkpoint.cannot_export] if checkpoint.cannot_export else [])
    refuse_errors(each for each in checkpoint.findings if each.code != "config-encoding")
    is_conditional = adapter.settings.get("layer_replication") or adapter.settings.get("alora_invocation_tokens")
    if adapter.unread or adapter.format not in ("peft", "mlx") or is_conditional:
        what = adapter.settings.other_method or (
            "a LoRA that repeats layers or waits for a token" if is_conditional else f"a {adapter.format} adapter"
        )
        message = f"{adapter.file.name} is {what}. Only a plain LoRA of PEFT or MLX can be merged here."
        raise Unsupported(message, file=adapter.file, remedy="Use the program that it was made for.")
    if checkpoint.naming != "transformers":
        message = f"{base.source.name} is not a Hugging Face model."
        raise Unsupported(message, file=checkpoint.path, remedy="Run `weighbridge consolidate` on it first.")
    if against_config.is_quantised(checkpoint.config) and not base.is_four_bit:
        original = checkpoint.config.get("_name_or_path")
        message = f"{base.source.name} is quantised in a way that cannot take an update."
        remedy = f"Give the 16-bit model that it was made from{f': {original}' if original else ''}."
        raise Unsupported(message, file=checkpoint.path, remedy=remedy)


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


def write_model(case: Case, merged: Merged, folder: Path, dtype: str | None) -> Job[tuple[PartInfo, ...]]:
    assert case.base
    shards = [[_outgoing(array, merged, dtype) for array in part] for part in merged.arrays]
    parts = yield from write_shards(folder, dict(zip(shard_names(len(shards)), shards, strict=True)))
    config = {key: value for key, value in merged.config.items() if key != "transformers_weights"}
    for fields in (config, config.get("text_config")):
        if dtype and isinstance(fields, dict):
            fields |= dict.fromkeys({"dtype", "torch_dtype"} & fields.keys() or ["dtype"], dtype)
    write_companions(case.adapter.file.parent, case.base.checkpoint.folder, folder, config)
    if case.base.checkpoint.config:
        write_json(folder / MODEL_CONFIG, config)
    return parts
