"""Loads a real model from a folder that has passed its checks. No code from the folder or from the Hub is run."""

from pathlib import Path
from typing import Any

import torch
import transformers

from weighbridge.engine.api.errors import BadRequest, raise_first_error
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.runtime.helper_processes import short_message
from weighbridge.engine.training.run import is_stored_in_four_bits
from weighbridge.engine.util.units import abbreviated_list

from .models import ONE_AT_A_TIME, four_bit_exclusions, parsed_config, supply_token_types


def refuse_unloadable(checkpoint: Checkpoint, name: str) -> None:
    """Raise an error unless this is a healthy Hugging Face model, which transformers can load."""
    checkpoint.require_readable()
    raise_first_error(checkpoint.findings)
    if checkpoint.kind != "model":
        raise BadRequest(f"{name} is an adapter, not a model.", file=checkpoint.path, remedy="Give its base model.")
    if checkpoint.naming != "transformers":
        message = f"{name} is not a Hugging Face model."
        raise BadRequest(message, file=checkpoint.path, remedy="Run `weighbridge consolidate` on it first.")


def load_model(
    folder: Path, config: dict[str, Any], dtype: torch.dtype, device: torch.device, four_bit: Any = None
) -> Any:
    """Load the model onto the device. `four_bit` is a `BitsAndBytesConfig`, to quantise it on the way."""
    parsed, auto = parsed_config(config)
    if "quantization_config" in config:
        parsed.quantization_config = config["quantization_config"]
    transformers.logging.disable_progress_bar()
    quantisation = {"quantization_config": four_bit} if four_bit and not is_stored_in_four_bits(config) else {}
    if quantisation and (excluded := four_bit_exclusions(config)):
        four_bit.llm_int8_skip_modules = list(excluded)
    try:
        with ONE_AT_A_TIME:
            model, loading_info = auto.from_pretrained(
                folder,
                config=parsed,
                dtype=dtype,
                device_map={"": str(device)},
                trust_remote_code=False,
                use_kernels=False,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **quantisation,
            )
    except (OSError, ImportError, ValueError) as error:
        message = f"transformers cannot load {folder.name}: {short_message(error)}."
        raise BadRequest(message, file=folder, remedy="Run `weighbridge check` on it.") from error
    if missing := sorted({*loading_info["missing_keys"], *(each[0] for each in loading_info["mismatched_keys"])}):
        message = (
            f"{folder.name} does not match its config. These weights are missing or have the wrong shape, and would "
            f"be randomly initialised: {abbreviated_list(missing)}."
        )
        raise BadRequest(message, file=folder, remedy="Run `weighbridge check` on it.")
    supply_token_types(model)
    return model
