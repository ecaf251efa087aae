"""Compares a checkpoint's tensor names and shapes with its config, by a trial load in transformers."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.checkpoints import limits, llama
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.quantisation import is_quantised, unquantised_shapes
from weighbridge.engine.runtime import helper_processes
from weighbridge.engine.util.units import abbreviated_list, format_shape, plural

_IN_A_LAYER = re.compile(r"\.[0-9]+\.")
_NUMBERS = re.compile(r"[0-9]+")
_LOADING_OPTIONS = (
    "quantization_config",
    "auto_map",
    "transformers_weights",
    "attn_implementation",
    "_attn_implementation",
    "experts_implementation",
    "_experts_implementation",
    "_attn_implementation_internal",
    "_experts_implementation_internal",
)


def applies(checkpoint: Checkpoint) -> bool:
    """Return whether the checkpoint's tensors can be compared with its config.

    That needs a Hugging Face model that has tensors, and whose config has a `model_type`.
    """
    has_model_type = checkpoint.naming == "transformers" and isinstance(checkpoint.config.get("model_type"), str)
    return checkpoint.kind == "model" and has_model_type and bool(checkpoint.tensors)


def buildable_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return a config that transformers can build safely: without quantisation, custom code or kernel choices.

    Raises `LimitExceeded` if it has too many layers or experts.
    """
    limits.require_buildable(config, MODEL_CONFIG)
    return {key: value for key, value in config.items() if key not in _LOADING_OPTIONS}


def trial_load_arguments(checkpoint: Checkpoint) -> tuple[dict[str, Any], dict[str, tuple[int, ...]]]:
    """Return the config and the shapes to pass to `trial_load`."""
    return buildable_config(checkpoint.config), unquantised_shapes(checkpoint)[0]


@contextmanager
def comparing(checkpoint: Checkpoint) -> Iterator[Callable[[], Job[list[Finding]]]]:
    """Start comparing the tensors' names and shapes with the config, in a helper process.

    Yield a generator function that waits for the helper and returns the findings.
    """
    with helper_processes.ask_helper(
        "checkpoints.checks.trial_load", trial_load_arguments(checkpoint), "Comparing with the config"
    ) as answer:

        def wait() -> Job[list[Finding]]:
            return list(findings_from_trial_load(checkpoint, (yield from answer())))

        yield wait


def findings_from_trial_load(checkpoint: Checkpoint, answer: dict[str, Any]) -> Iterator[Finding]:
    """Turn the result of `trial_load` into findings."""
    # Tensors that are missing because of an unreadable shard or a stale index have been reported already.
    is_complete = (
        not any(shard.fault for shard in checkpoint.shards) and checkpoint.indexed_names <= checkpoint.by_name.keys()
    )
    quantised = is_quantised(checkpoint)
    if "bad_config" in answer:
        yield _finding("error", Code.BAD_CONFIG, f"transformers refuses the config: {answer['bad_config']}.", [])
    elif "unconvertible" in answer and not quantised:
        if is_complete:
            yield _finding(
                "error",
                Code.SHAPE_MISMATCH,
                "Tensors that transformers stacks while loading, such as a layer's experts, are missing or differ "
                "in shape.",
                [],
            )
    elif "missing" not in answer:
        message = (
            f"Names and shapes were not compared with the config: {answer.get('unknown', 'its experts are quantised')}."
        )
        yield Finding(
            "note", Code.CONFIG_UNCHECKED, MODEL_CONFIG, message, "If the architecture is new, update transformers."
        )
    else:
        head_is_missing = (
            bool(checkpoint.indexed_names)
            and llama.HEAD not in checkpoint.indexed_names
            and not checkpoint.config.get("tie_word_embeddings", True)
        )
        yield from _missing_findings(
            [name for name in answer["missing"] if is_complete or (name == llama.HEAD and head_is_missing)]
        )
        yield from _shape_findings(checkpoint, answer["mismatched"])
        if answer["class"] and not quantised:  # If the config names no class, every head would count as unused.
            yield from _unused_findings(checkpoint, answer["unexpected"])


def _finding(severity: Severity, code: Code, message: str, names: list[str], remedy: str = "") -> Finding:
    remedy = remedy or f"The weights and {MODEL_CONFIG} may be from different models. Get both again, from one source."
    return Finding(severity, code, MODEL_CONFIG, message, remedy, names[0] if names else None)


def _missing_findings(names: list[str]) -> Iterator[Finding]:
    names = sorted(names, key=natural_key)
    if names == [llama.HEAD]:
        message = f"The output layer, {llama.HEAD}, is missing and would load as random values."
        remedy = (
            "Export the model again with its output layer. If that layer is meant to share the embedding's weights, "
            "set tie_word_embeddings to true."
        )
        yield _finding("error", Code.OUTPUT_LAYER_MISSING, message, names, remedy)
    elif names:
        severity: Severity = "warning" if all("pooler." in name for name in names) else "error"
        message = f"{plural(len(names), 'missing tensor')} would load as random values: {abbreviated_list(names)}."
        yield _finding(severity, Code.TENSORS_MISSING, message, names)


def _shape_findings(checkpoint: Checkpoint, mismatched: list[list[Any]]) -> Iterator[Finding]:
    packed = unquantised_shapes(checkpoint)[1]
    wrong = {
        name: (stored, implied)
        for name, stored, implied in mismatched
        if tuple(stored) not in packed and not (packed and "experts" in name)
    }
    if names := sorted(wrong, key=natural_key):
        stored, implied = map(format_shape, wrong[names[0]])
        more = f" The shape is also wrong in {plural(len(names) - 1, 'more tensor')}." if len(names) > 1 else ""
        yield _finding(
            "error",
            Code.SHAPE_MISMATCH,
            f"{names[0]} has the shape {stored}, but the config implies {implied}.{more}",
            names,
        )


def _unused_findings(checkpoint: Checkpoint, names: list[str]) -> Iterator[Finding]:
    """Yield one finding for the tensors that transformers ignores: an error if they are whole surplus layers."""
    if not (names := sorted(names, key=natural_key)):
        return
    used = {_NUMBERS.sub("", name) for name in checkpoint.by_name.keys() - set(names)}
    has_draft_layers = any("nextn" in key or "mtp" in key for key in checkpoint.config)
    in_layers = [name for name in names if _IN_A_LAYER.search(name) and not name.endswith(("masked_bias", "inv_freq"))]
    message = (
        f"The model in the config does not use {plural(len(names), 'tensor')}, "
        f"which transformers drops: {abbreviated_list(names)}."
    )
    if in_layers and not has_draft_layers:
        are_whole_layers = any(_NUMBERS.sub("", name) in used for name in in_layers)
        yield _finding("error" if are_whole_layers else "warning", Code.TENSORS_UNUSED, message, in_layers)
    else:
        yield _finding(
            "note",
            Code.TENSORS_UNUSED,
            message,
            names,
            "No action is needed if these tensors are for another task or for speculative decoding.",
        )
