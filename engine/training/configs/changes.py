"""Writes the lines that turn a user's config into a planned run, in that tool's keys and the file's syntax."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import yaml

from weighbridge.engine.api.options import options_of
from weighbridge.engine.api.requests import MAX_SEQUENCE_TOKENS, Fit
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.sweep.recommend import PATCH_IMPORT_LINE
from weighbridge.engine.training.run import Run, is_stored_in_four_bits

from .config_file import ConfigFile, nested, shown
from .tools import dialect_of, interpret
from .trainer_arguments import LORA, PRECISION

_SETTINGS = (
    *("tokens", "batch", "accumulation", "eval_batch", "trainer", "optimizer", "checkpointing", "attention"),
    *(*PRECISION, *LORA, "four_bit", "double_quant", "gpus", "sharding", "fsdp_version", "expandable_segments"),
)


def lines_to_change(file: ConfigFile, run: Run, model_config: dict[str, Any]) -> str:
    """Return the lines to add to the config or to replace in it. What no key can set is a comment.

    One key can change another's default, so the config is read again with the changes until no more are needed.
    """

    def unmet(changes: dict[str, Any]) -> list[str]:
        settings = interpret(file.with_changes(changes), model_config).settings
        settings.setdefault("tokens", MAX_SEQUENCE_TOKENS)
        configured = Run("", **{name: settings[name] for name in _SETTINGS if name in settings})
        if not (run.is_sharded and run.fsdp_version):  # The plan holds for either version.
            configured = replace(configured, fsdp_version=run.fsdp_version)
        actual, wanted = _in_effect(configured, model_config), _in_effect(run, model_config)
        return [name for name in _SETTINGS if getattr(actual, name) != getattr(wanted, name)]

    edits = dialect_of(file).edits(run, file)
    changes: dict[str, Any] = {}
    while groups := [group for name in unmet(changes) for group in edits if name in group]:
        for group in dict.fromkeys(groups):
            changes |= {key: value for key, value in edits.pop(group).items() if value != file.get(key)}
    remaining = unmet(changes)
    for key in [key for key, value in changes.items() if not value and file.get(key) is None]:
        without = {other: value for other, value in changes.items() if other != key}
        changes = without if unmet(without) == remaining else changes  # It was off by default already.
    lines = [*_lines(nested(changes, {}), file), *(f"# {comment}" for comment in _comments(run, remaining))]
    return "\n".join(lines) or f"# {shown(file.path.name)} needs no change."


def _in_effect(run: Run, model_config: dict[str, Any]) -> Run:
    """Return the run with equivalent settings normalised to the same values, so that two runs can be compared."""
    run = replace(run, dtype=run.dtype or hyperparameters.from_config(model_config).dtype or "float32")
    return replace(
        run,
        autocast=run.is_mixed_precision,
        float32_weights=run.float32_weights and run.dtype != "float32",
        lora_targets=tuple(sorted(run.lora_targets)),
        four_bit=run.four_bit or is_stored_in_four_bits(model_config),
        double_quant=run.double_quant or not run.four_bit or is_stored_in_four_bits(model_config),
    )


def _lines(values: dict[str, Any], file: ConfigFile) -> list[str]:
    if file.syntax == "yaml":
        return yaml.safe_dump(values, sort_keys=False).splitlines() if values else []
    if file.syntax == "json":
        return [f'"{key}": {json.dumps(value)},' for key, value in values.items()]
    return [f"{key}={json.dumps(value) if isinstance(value, str) else repr(value)}," for key, value in values.items()]


def _comments(run: Run, unmet: list[str]) -> Iterator[str]:
    for name in unmet:
        if name == "expandable_segments":
            yield f"Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:{run.expandable_segments} in the environment."
        elif name == "gpus":
            yield f"Launch {run.gpus} processes, one for each GPU." if run.gpus > 1 else "Launch it on one GPU."
        elif name == "fsdp_version":
            yield f"Choose FSDP version {run.fsdp_version}, in fsdp_config or in accelerate's config."
        else:
            value = getattr(run, name)
            setting = f"{options_of(Fit)[name].label}: {'all the linear layers' if value == () else shown(value)}"
            yield f"{setting}. This config has no key for that, so set it in your script, as in the plan's Python code."
    if run.tiled:
        yield "No config setting turns on the tiled kernels. In your training script, after the model is loaded, add:"
        yield f"{PATCH_IMPORT_LINE}; {run.patch_call('model')}"
