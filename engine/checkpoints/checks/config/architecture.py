"""Reports a config that transformers cannot build, or whose `architectures` and `model_type` contradict each other."""

import json
from collections.abc import Iterator
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.corrections import Correction, Outcome
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG

from .tensors import stored_vocabulary, text_section, vocabulary_correction
from .trial import Trial


def unbuildable(checkpoint: Checkpoint, reason: str) -> Iterator[Outcome]:
    """Report a config that transformers refuses for this `reason`. The commonest cause is named, and has a fix."""
    path, fields = text_section(checkpoint.config)
    pad, size = fields.get("pad_token_id"), fields.get("vocab_size")
    if not (isinstance(pad, int) and isinstance(size, int) and pad >= size and "padding_idx" in reason.lower()):
        remedy = f"Correct that value, or get {MODEL_CONFIG} again from the model that this one was made from."
        yield Finding("error", Code.BAD_CONFIG, MODEL_CONFIG, f"transformers refuses the config: {reason}.", remedy)
        return
    message = f"pad_token_id is {pad:,}, but vocab_size is {size:,}, so transformers cannot build the embedding."
    if (rows := stored_vocabulary(checkpoint)) and rows > pad:
        remedy = f"Run `weighbridge repair`, which sets vocab_size to the stored embedding's {rows:,} rows."
        yield vocabulary_correction(Code.BAD_CONFIG, checkpoint.config, rows)
    else:
        remedy = (
            "A padding token was added, and the embedding was not resized. Run `weighbridge repair`, which unsets "
            "pad_token_id, and pad with a token that the model has."
        )
        description = "Unset pad_token_id, because the embedding has no row for that token."
        yield Correction(Code.BAD_CONFIG, MODEL_CONFIG, description, {f"{path}pad_token_id": None})
    yield Finding("error", Code.BAD_CONFIG, MODEL_CONFIG, message, remedy)


def language_model_only(trial: Trial) -> Finding:
    """Report a multimodal config over tensors that were saved from its language model alone."""
    message = (
        f"The config describes {trial.class_name}, but the files hold only its language model, a {trial.text_class}. "
        "The other parts would load as random values."
    )
    remedy = (
        f"For a text model, replace {MODEL_CONFIG} with its text_config, and set architectures to {trial.text_class}. "
        "Otherwise save the whole model again."
    )
    return Finding("error", Code.ARCHITECTURE_MISMATCH, MODEL_CONFIG, message, remedy)


def architecture_mismatch(config: dict[str, Any], trial: Trial) -> Iterator[Outcome]:
    """Report that the config's class is not one of its `model_type`. It is an error unless the auto classes load it."""
    names, model_type, fix = config["architectures"], config.get("model_type"), trial.architecture_fix
    if not trial.is_native:
        fault = "no model_type" if model_type is None else f"the model_type {json.dumps(model_type)}"
        message = f"{MODEL_CONFIG} has {fault}, so transformers' auto classes cannot tell what model this is."
    elif not (isinstance(names, list) and isinstance(names[0], str) and names[0]):
        message = "architectures is not a list of class names. transformers ignores it, but vLLM and llama.cpp need it."
    else:
        message = (
            f"architectures names {names[0]}, which is not a class of the model_type {model_type}. transformers' auto "
            "classes go by model_type, while vLLM and llama.cpp go by architectures."
        )
    if fix:
        ((key, value),) = fix.items()
        change = f"{key} to {value[0] if isinstance(value, list) else value}"
        remedy = f"Run `weighbridge repair`, which sets {change}: the tensors fit that."
        yield Correction(Code.ARCHITECTURE_MISMATCH, MODEL_CONFIG, f"Set {change}, which the tensors fit.", fix)
    else:
        remedy = f"Get {MODEL_CONFIG} again from the model that this one was made from, or correct one of the two."
    auto_classes_load_it = trial.is_native and "model_type" not in fix and (trial.fits or fix)
    yield Finding(
        "warning" if auto_classes_load_it else "error", Code.ARCHITECTURE_MISMATCH, MODEL_CONFIG, message, remedy
    )
