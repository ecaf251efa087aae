"""A real model, from a folder that has been found sound. No code from the folder or from the Hub is run."""

from pathlib import Path
from typing import Any

import torch
import transformers

from weighbridge.engine.api.errors import BadRequest, refuse_errors
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.runtime.helper_processes import gist
from weighbridge.engine.util.units import some_of

from .models import ONE_AT_A_TIME, is_four_bit, parsed_config


def refuse_unloadable(checkpoint: Checkpoint, name: str) -> None:
    checkpoint.require_readable()
    refuse_errors(checkpoint.findings)
    if checkpoint.kind != "model":
        raise BadRequest(f"{name} is an adapter, not a model.", file=checkpoint.path, remedy="Give its base.")
    if checkpoint.naming != "transformers":
        message = f"{name} is not a Hugging Face model."
        raise BadRequest(message, file=checkpoint.path, remedy="Run `weighbridge consolidate` on it first.")


def load_model(
    folder: Path, config: dict[str, Any], dtype: torch.dtype, device: torch.device, four_bit: Any = None
) -> Any:
    parsed, auto = parsed_config(config)
    if "quantization_config" in config:
        parsed.quantization_config = config["quantization_config"]
    transformers.logging.disable_progress_bar()
    packing = {"quantization_config": four_bit} if four_bit and not is_four_bit(config) else {}
    try:
        with ONE_AT_A_TIME:
            model, said = auto.from_pretrained(
                folder,
                config=parsed,
                dtype=dtype,
                device_map={"": str(device)},
                trust_remote_code=False,
                use_kernels=False,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **packing,
            )
    except (OSError, ImportError, ValueError) as error:
        message = f"transformers cannot load {folder.name}: {gist(error)}."
        raise BadRequest(message, file=folder, remedy="Run `weighbridge check` on it.") from error
    if lost := sorted({*said["missing_keys"], *(each[0] for each in said["mismatched_keys"])}):
        message = f"{folder.name} does not match its config: {some_of(lost)} would be random."
        raise BadRequest(message, file=folder, remedy="Run `weighbridge check` on it.")
    return model
