"""Checks that the multi-token prediction (MTP) layers which a config promises are stored.

transformers neither loads nor saves them, so a fine-tune loses them, and keeps the config field that counts them.
"""

import re
from collections.abc import Iterator

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.corrections import Correction, Outcome
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG

DRAFT_TENSOR = re.compile(r"(^|[._])(mtp|nextn)([._]|$)")
_COUNT_FIELDS = ("mtp_num_hidden_layers", "num_nextn_predict_layers", "num_mtp_layers", "mtp_num_layers")


def promised_counts(checkpoint: Checkpoint) -> dict[str, int]:
    """Return each config field that promises MTP layers, by its dotted path, with their number."""
    sections = {"": checkpoint.config, "text_config.": checkpoint.config.get("text_config")}
    return {
        path + key: count
        for path, section in sections.items()
        if isinstance(section, dict)
        for key in _COUNT_FIELDS
        if (count := hyperparameters.positive_number(section, key))
    }


def check_draft_layers(checkpoint: Checkpoint) -> Iterator[Outcome]:
    if not (counts := promised_counts(checkpoint)):
        return
    # DeepSeek and GLM number the MTP layers after the ordinary ones. Some releases keep them in a file of their own.
    next_layer = f"layers.{hyperparameters.from_config(checkpoint.config).layers}."
    names = [*checkpoint.by_name, *checkpoint.indexed_names, *(path.name for path in checkpoint.folder.glob("*mtp*"))]
    if any(DRAFT_TENSOR.search(name) or (next_layer in name and "vis" not in name) for name in names):
        return
    path, count = next(iter(counts.items()))
    message = (
        f"{path} is {count}, but no multi-token prediction (MTP) layer is stored. transformers loads the model "
        "all the same. A GGUF file that is converted from it, and speculative decoding with MTP, fail."
    )
    remedy = f"Run `weighbridge repair`, which sets {path} to 0."
    yield Finding("warning", Code.LAYERS_PROMISED, MODEL_CONFIG, message, remedy)
    description = f"Set {' and '.join(counts)} to 0, because no MTP layer is stored."
    yield Correction(Code.LAYERS_PROMISED, MODEL_CONFIG, description, dict.fromkeys(counts, 0))
