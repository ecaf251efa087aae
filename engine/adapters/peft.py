"""PEFT adapters: their settings, and where each tensor sits in the base model."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.layout import ADAPTER_CONFIG
from ..checkpoints.names import places as module_places
from ..findings import Finding
from ..results import AdapterSettings

_LORA_KEY = re.compile(r"\.lora_(embedding_)?[AB]\b")
_SUFFIX = re.compile(r"(\.base_layer)*(\.(lora_|token_adapter).*|\.weight|\.bias)?$")


def recognise(checkpoint: Checkpoint) -> Checkpoint:
    """Tell an adapter by its tensors, since people rename the file, and add what an adapter alone can lack."""
    names = list(checkpoint.by_name)
    if checkpoint.kind == "model":
        if not names or not all(_LORA_KEY.search(name) for name in names):
            return checkpoint
        checkpoint = replace(checkpoint, kind="adapter", config={})
    return replace(checkpoint, findings=(*checkpoint.findings, *_config_findings(checkpoint, names)))


def _config_findings(checkpoint: Checkpoint, names: list[str]) -> Iterator[Finding]:
    already_reported = any(finding.file == ADAPTER_CONFIG for finding in checkpoint.findings)
    is_peft = any(name.startswith("base_model.") for name in names)
    if is_peft and not already_reported and not settings(checkpoint.config).method:
        yield Finding(
            "error",
            "config-missing",
            ADAPTER_CONFIG,
            f"{ADAPTER_CONFIG} {'has no peft_type' if checkpoint.config else 'is missing or empty'}, "
            "so PEFT cannot load these weights.",
            "Copy it from the training run's output folder, next to the weights.",
        )


def settings(config: dict[str, Any]) -> AdapterSettings:
    method, rank, alpha, base = map(config.get, ("peft_type", "r", "lora_alpha", "base_model_name_or_path"))
    return AdapterSettings(
        method=method if isinstance(method, str) else None,
        rank=rank if type(rank) is int else None,
        alpha=alpha if isinstance(alpha, int | float) and abs(alpha) < math.inf else None,
        base_model=base if isinstance(base, str) and base else None,
    )


def places(names: Iterable[str]) -> dict[str, tuple[int | None, str]]:
    """Each tensor's layer and module."""
    return module_places({name: _SUFFIX.sub("", name.removeprefix("base_model.model."), count=1) for name in names})
