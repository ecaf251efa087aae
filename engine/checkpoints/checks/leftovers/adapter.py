"""Finds an adapter in a model's folder. transformers applies one whenever it finds adapter_config.json there."""

from collections.abc import Collection

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG, ADAPTER_NAMES, MODEL_CONFIG

from .leftover import INDEX, MODEL_ENTRIES, SINGLE, Leftover


def adapter_beside_model(names: Collection[str]) -> Leftover | None:
    """Return the adapter's files, if the folder with these file names also holds a whole model."""
    model = next((name for name in MODEL_ENTRIES if name in names), None)
    files = [name for name in (*ADAPTER_NAMES, ADAPTER_CONFIG) if name in names]
    if not (model and files and MODEL_CONFIG in names):
        return None
    removal = f"{' and '.join(files)}, or run `weighbridge repair` on {MODEL_CONFIG} for a copy of the model alone."
    remedy = f"Delete {removal}"
    if ADAPTER_CONFIG not in files:
        if not files[0].endswith(".safetensors") or model != SINGLE or INDEX in names:
            return Leftover(files)
        effect = "There is no index, so vLLM reads it as a part of the model."
    elif len(files) == 1:
        effect = "If PEFT is installed, transformers looks for the adapter's weights, finds none, and fails."
    else:
        effect = (
            "If PEFT is installed, transformers applies the adapter on top of the model, so the update of a merged "
            "model is applied twice. vLLM and llama.cpp do not apply it."
        )
        remedy = f"If the model is the adapter's base, give each its own folder. If it is merged, delete {removal}"
    message = f"{files[0]} is in the same folder as a whole model, {model}. {effect}"
    return Leftover(files, Finding("warning", Code.ADAPTER_BESIDE_MODEL, files[0], message, remedy))
