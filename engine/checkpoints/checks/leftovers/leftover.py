"""What the checks for leftovers share: their result, and the names that loaders look for."""

from typing import NamedTuple

from weighbridge.engine.api.findings import Finding

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
PICKLE_ENTRIES = ("pytorch_model.bin", "pytorch_model.bin.index.json")
MODEL_ENTRIES = (SINGLE, INDEX, *PICKLE_ENTRIES)


class Leftover(NamedTuple):
    """Files that do not belong to the model. `finding` is None if they are harmless, or were reported on opening."""

    files: list[str]
    finding: Finding | None = None
