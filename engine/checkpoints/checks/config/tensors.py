"""Reports the tensors that a trial load found missing, unused or of the wrong shape."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.checkpoints import hyperparameters, llama
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.corrections import Correction, Outcome
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.quantisation import is_quantised
from weighbridge.engine.checkpoints.sentence_modules import SENTENCE_MODULES
from weighbridge.engine.util.units import abbreviated_list, format_shape, plural

from .draft_layers import DRAFT_TENSOR, promised_counts
from .trial import Trial, is_needed

_IN_A_LAYER = re.compile(r"\.([0-9]+)\.")
_NUMBERS = re.compile(r"[0-9]+")
_EMBEDDINGS = ("embed_tokens.weight", "embed_in.weight", "wte.weight", "word_embeddings.weight", "shared.weight")


def text_section(config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the fields of the language model, and the start of their dotted paths in the config."""
    nested = config.get("text_config")
    return ("text_config.", nested) if isinstance(nested, dict) else ("", config)


def stored_vocabulary(checkpoint: Checkpoint) -> int | None:
    """Return how many rows the stored embedding has, or None if there is no embedding, or several that disagree."""
    rows = {each.shape[0] for each in checkpoint.tensors if each.name.endswith(_EMBEDDINGS) and len(each.shape) == 2}
    return rows.pop() if len(rows) == 1 else None


def vocabulary_correction(code: Code, config: dict[str, Any], rows: int) -> Correction:
    paths = [f"{text_section(config)[0]}vocab_size", *(["vocab_size"] if "vocab_size" in config else [])]
    description = f"Set vocab_size to {rows:,}, the number of rows in the stored embedding."
    return Correction(code, MODEL_CONFIG, description, dict.fromkeys(paths, rows))


def is_complete(checkpoint: Checkpoint) -> bool:
    """Return False if tensors are missing for a cause that has been reported: an unreadable shard, or a stale index."""
    return not any(each.fault for each in checkpoint.shards) and checkpoint.indexed_names <= checkpoint.by_name.keys()


def tensor_findings(checkpoint: Checkpoint, trial: Trial) -> Iterator[Outcome]:
    if trial.unconvertible:
        if is_complete(checkpoint):
            message = (
                "Tensors that transformers stacks while loading, such as a layer's experts, are missing or differ "
                "in shape."
            )
            yield _finding("error", Code.SHAPE_MISMATCH, message, [])
        return
    missing = trial.missing
    if not is_complete(checkpoint):
        is_unlisted = checkpoint.indexed_names and llama.HEAD not in checkpoint.indexed_names
        head_is_missing = is_unlisted and not checkpoint.config.get("tie_word_embeddings", True)
        missing = [name for name in missing if name == llama.HEAD and head_is_missing]
    if missing and trial.is_headless and (finding := _embedding_model(checkpoint, trial)):
        yield finding
        yield from _shape_findings(checkpoint, trial.mismatched)
        return
    yield from _missing_findings(checkpoint, sorted(filter(is_needed, missing), key=natural_key))
    if unneeded := [name for name in missing if not is_needed(name)]:
        message = f"The files lack {abbreviated_list(unneeded)}, which inference does not read."
        yield _finding("note", Code.TENSORS_MISSING, message, unneeded, "No action is needed. Training initialises it.")
    yield from _shape_findings(checkpoint, trial.mismatched)
    if trial.class_name and not is_quantised(checkpoint):  # With no class, every head would count as unused.
        yield from _unused_findings(checkpoint, sorted(trial.unexpected, key=natural_key))


def _finding(severity: Severity, code: Code, message: str, names: list[str], remedy: str = "") -> Finding:
    remedy = remedy or f"The weights and {MODEL_CONFIG} may be from different models. Get both again, from one source."
    return Finding(severity, code, MODEL_CONFIG, message, remedy, names[0] if names else None)


def _embedding_model(checkpoint: Checkpoint, trial: Trial) -> Finding | None:
    """Report the absent head of a model that gives embeddings, and whose config still names its pretraining class."""
    is_declared = (checkpoint.companion_folder / SENTENCE_MODULES).is_file()
    if not (is_declared or trial.class_name.endswith("ForMaskedLM")):
        return None
    message = (
        f"The config names {trial.class_name}, but the files hold the model without a head, as an embedding model's "
        "do. AutoModel and sentence-transformers load it. The class that is named would get a random head."
    )
    remedy = "No action is needed if the model is used for its embeddings."
    return _finding("note" if is_declared else "warning", Code.TENSORS_MISSING, message, trial.missing, remedy)


def _missing_findings(checkpoint: Checkpoint, names: list[str]) -> Iterator[Finding]:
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
        promised, stored = hyperparameters.from_config(checkpoint.config).layers, _layer_numbers(checkpoint.by_name)
        if stored and promised and _layer_numbers(names) == set(range(max(stored) + 1, promised)) != set():
            message = f"The config promises {promised} layers, but the files hold {max(stored) + 1}. {message}"
        yield _finding(severity, Code.TENSORS_MISSING, message, names)


def _layer_numbers(names: Iterable[str]) -> set[int]:
    return {int(match[1][:9]) for name in names if (match := _IN_A_LAYER.search(name))}


def _shape_findings(checkpoint: Checkpoint, mismatched: list[list[Any]]) -> Iterator[Outcome]:
    wrong = {name: (stored, implied) for name, stored, implied in mismatched}
    if not (names := sorted(wrong, key=natural_key)):
        return
    stored, implied = map(format_shape, wrong[names[0]])
    more = f" The shape is also wrong in {plural(len(names) - 1, 'more tensor')}." if len(names) > 1 else ""
    message, remedy = f"{names[0]} has the shape {stored}, but the config implies {implied}.{more}", ""
    rows, size = stored_vocabulary(checkpoint), hyperparameters.from_config(checkpoint.config).vocabulary
    if rows and all(
        stored == [rows if each == size else each for each in implied] for stored, implied in wrong.values()
    ):
        remedy = (
            f"If the embedding was resized on purpose, run `weighbridge repair`, which sets vocab_size to {rows:,}."
        )
        yield vocabulary_correction(Code.SHAPE_MISMATCH, checkpoint.config, rows)
    yield _finding("error", Code.SHAPE_MISMATCH, message, names, remedy)


def _unused_findings(checkpoint: Checkpoint, names: list[str]) -> Iterator[Finding]:
    """Yield one finding for the tensors that transformers ignores: an error if they are whole surplus layers."""
    if not names:
        return
    used = {_NUMBERS.sub("", name) for name in checkpoint.by_name.keys() - set(names)}
    in_layers = [
        name
        for name in names
        if _IN_A_LAYER.search(name) and is_needed(name) and not name.endswith("masked_bias")
        if not DRAFT_TENSOR.search(name)
    ]
    message = (
        f"The model in the config does not use {plural(len(names), 'tensor')}, "
        f"which transformers drops: {abbreviated_list(names)}."
    )
    if in_layers and not promised_counts(checkpoint):
        are_whole_layers = any(_NUMBERS.sub("", name) in used for name in in_layers)
        yield _finding("error" if are_whole_layers else "warning", Code.TENSORS_UNUSED, message, in_layers)
    else:
        remedy = "No action is needed if these tensors are for another task or for speculative decoding."
        yield _finding("note", Code.TENSORS_UNUSED, message, names, remedy)
