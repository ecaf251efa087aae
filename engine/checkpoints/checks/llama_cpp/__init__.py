"""Checks a GGUF model against what llama.cpp demands of it."""

from collections.abc import Iterator

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

from .architectures import ARCHITECTURES
from .keys import bad_metadata, key_findings
from .model import OUTSIDE, GgufModel
from .shapes import shape_findings
from .tensors import block_warnings, tensor_findings
from .vocabulary import vocabulary_findings


def compare_tensors(checkpoint: Checkpoint) -> Iterator[Finding]:
    """Yield findings for tensors that are missing, unused or misshapen, which matter to any program that reads them."""
    if not (model := GgufModel.of(checkpoint)):
        return
    if model.architecture:
        yield from tensor_findings(model, model.architecture)
        yield from shape_findings(model, model.architecture)
    else:
        yield from block_warnings(model)


def check_metadata(checkpoint: Checkpoint) -> Job[list[Finding]]:
    """Return findings for the keys and the tokenizer that llama.cpp needs besides the tensors."""
    yield None
    if not (model := GgufModel.of(checkpoint)):
        return []
    if not model.architecture:
        return [_why_unchecked(model)]
    return [*key_findings(model, model.architecture), *vocabulary_findings(model)]


def _why_unchecked(model: GgufModel) -> Finding:
    """Explain why llama.cpp's rules were not applied. It is an error only if a language model names no architecture."""
    name, is_language_model = model.architecture_name, "token_embd" in model.blocks[OUTSIDE]
    if is_language_model and not name:
        return bad_metadata(
            model, "The metadata has no string for general.architecture, so llama.cpp refuses the model."
        )
    if is_language_model and model.has_towers and name in ARCHITECTURES:
        message = (
            "The file also holds a vision or audio encoder, as Ollama's own conversions do. llama.cpp refuses that, "
            "so the metadata was not checked against its rules."
        )
        remedy = "Run it in the program that it was made for. For llama.cpp, get a GGUF with a separate mmproj file."
        return Finding("warning", Code.TENSORS_UNUSED, model.file, message, remedy)
    is_unknown = is_language_model and name and name not in ARCHITECTURES
    reason = (
        f"Weighbridge does not know the architecture {str(name)[:40]!r}"
        if is_unknown
        else "it is not a language model with llama.cpp's tensor names"
    )
    message = f"The file's tensors were not compared with its metadata: {reason}."
    remedy = "To check it, load it once in the program that it was made for."
    return Finding("note", Code.CONFIG_UNCHECKED, model.file, message, remedy)
