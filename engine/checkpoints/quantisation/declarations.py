"""Finds the places where a model's files say how it is quantised."""

import os
from dataclasses import dataclass
from typing import Any

from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.json_files import read_json_object

Settings = dict[str, Any]

CONFIG_KEY = "quantization_config"
OLDER_CONFIG_KEY = "compression_config"
MODELOPT_SIDECAR = "hf_quant_config.json"
_SIDECAR_METHODS = {MODELOPT_SIDECAR: "modelopt", "quantize_config.json": "gptq", "quant_config.json": "awq"}
"""The files in which ModelOpt, AutoGPTQ and AutoAWQ keep their settings, beside the model's config."""
_CONFIG_PATHS = (CONFIG_KEY, f"text_config.{CONFIG_KEY}", OLDER_CONFIG_KEY, "quantization")
"""Where in the config the settings may be, in the order in which loaders look. The last is MLX's."""


@dataclass(frozen=True)
class Declaration:
    """One quantisation config. `path` is its dotted place in `file`, and is empty if it is the whole file."""

    file: str
    path: str
    settings: Settings
    method_name: str
    """The `quant_method` in lower case, or the one that the place implies. Empty if there is neither."""

    @property
    def label(self) -> str:
        """Return the words for this config in a message."""
        return f"{self.path} in {self.file}" if self.file == MODEL_CONFIG else self.file

    def path_of(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key


def declarations_in_config(config: dict[str, Any]) -> list[Declaration]:
    found = []
    for path in _CONFIG_PATHS:
        value: Any = config
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value and isinstance(value, dict):
            found.append(_declaration(MODEL_CONFIG, path, value, "mlx" if "quantization" in config else ""))
    return found


def find_declarations(checkpoint: Checkpoint, faults: list[Finding]) -> list[Declaration]:
    """Return the model's quantisation configs, with the one that loaders prefer first.

    The errors of sidecar files that cannot be read are added to `faults`.
    """
    found = declarations_in_config(checkpoint.config)
    for file, method_name in _SIDECAR_METHODS.items() if checkpoint.naming == "transformers" else ():
        if not os.path.lexists(path := checkpoint.companion_folder / file):
            continue
        try:
            settings = read_json_object(path, faults)
        except WeighbridgeError as error:
            faults.append(error.finding)
            continue
        # ONNX exports have a quantize_config.json too, with none of these keys.
        if not settings.keys().isdisjoint(("quantization", "quant_algo", "bits", "w_bit")):
            found.append(_declaration(file, "", settings, method_name))
    return found


def _declaration(file: str, path: str, settings: Settings, implied_method: str) -> Declaration:
    name = settings.get("quant_method")
    if isinstance(nested := settings.get("quantization"), dict) and "quant_algo" in nested:
        return Declaration(file, f"{path}.quantization".lstrip("."), nested, "modelopt")
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        name = "bitsandbytes"
    elif not name and "quant_algo" in settings:
        name = "modelopt"
    return Declaration(file, path, settings, str(name or implied_method).lower())
