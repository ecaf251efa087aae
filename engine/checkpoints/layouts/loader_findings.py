"""Finds healthy weights that transformers or PEFT will not find, or cannot identify.

For a model most of these are warnings, because servers that read every `*.safetensors` in a folder still load it.
"""

import re
from collections.abc import Iterator
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.checkpoints import Kind
from weighbridge.engine.checkpoints.file_names import ADAPTER_NAMES, MODEL_CONFIG, STANDARD_NAMES

from .grouping import FileGroup, group_files

_LOADED_ON_REQUEST = re.compile(r"(model|pytorch_model)\.\w.*\.(safetensors|bin|json)|consolidated.*")


def loader_findings(group: FileGroup, kind: Kind, config: dict[str, Any], names: frozenset[str]) -> Iterator[Finding]:
    """Yield findings for a wrong file name, a missing config or index, and a stray file that hides the shards."""
    entry = group.entry
    has_standard_name = not names.isdisjoint(STANDARD_NAMES)
    suffix = ".safetensors" if entry.endswith(".safetensors") else ".bin"
    if kind == "model" and "transformers_weights" not in config:
        yield from _stray_file_findings(group, names)
    if kind == "adapter":
        if "peft_type" in config and names.isdisjoint(ADAPTER_NAMES):
            message = f"PEFT looks for adapter_model{suffix}, and will not find {entry}."
            yield Finding("error", Code.WRONG_FILE_NAME, entry, message, f"Rename it to adapter_model{suffix}.")
    elif not config:
        if MODEL_CONFIG in names or group.index in STANDARD_NAMES:
            message = f"{MODEL_CONFIG} is missing or empty, so no loader can tell what model these weights belong to."
            yield Finding(
                "warning", Code.CONFIG_MISSING, MODEL_CONFIG, message, "Download or copy it, next to the weights."
            )
    elif "model_type" in config and "transformers_weights" not in config and not has_standard_name:
        if group.numbered:
            message = "These shards have no index, so transformers will not find them."
            yield Finding("warning", Code.INDEX_MISSING, entry, message, "Download or copy the .index.json file too.")
        elif not _LOADED_ON_REQUEST.fullmatch(entry):
            standard = "model.safetensors" if suffix == ".safetensors" else "pytorch_model.bin"
            message = f"transformers looks for {standard} or an index, and will not find {entry}."
            yield Finding(
                "warning", Code.WRONG_FILE_NAME, entry, message, f"If it is the whole model, name it {standard}."
            )


def _stray_file_findings(group: FileGroup, names: frozenset[str]) -> Iterator[Finding]:
    """Yield an error if a single file hides sharded weights, as after saving shards over it."""
    single = "pytorch_model.bin" if group.entry.startswith("pytorch_model") else "model.safetensors"
    index = f"{single}.index.json"
    has_shards = group.entry in (single, index) and any(
        each.index == index and each.files for each in group_files(names)
    )
    if has_shards and single in names:
        message = (
            f"{single} is in the same folder as shards and their index. "
            "transformers will load this file and ignore the shards."
        )
        remedy = f"Delete whichever is left from an earlier save: usually {single}."
        yield Finding("error", Code.STRAY_WEIGHTS, single, message, remedy)
