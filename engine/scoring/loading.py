"""Loads the base model that is to be scored, and puts an adapter on it."""

import warnings
from typing import Any

import torch

from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.requests import Scoring
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.memory import devices
from weighbridge.engine.runtime.helper_processes import short_message
from weighbridge.engine.training.step.loading import load_model

from .tokenising import TokenisedText

_UNSCORABLE_FIELDS = ("megatron_config", "alora_invocation_tokens")
"""Megatron's config names code to import, and an activated LoRA works only through PEFT's own forward method."""


def load_base(request: Scoring, checkpoint: Checkpoint) -> Any:
    """Load the model on the request's device. Its dtype is by default the stored one, or float32 on a CPU."""
    device = torch.device(devices.choose(request.device).id)
    stored_dtype = hyperparameters.from_config(checkpoint.config).dtype
    dtype = getattr(torch, request.dtype or (stored_dtype if device.type != "cpu" else None) or "float32")
    return load_model(checkpoint.folder, checkpoint.config, dtype, device)


def match_vocabulary(model: Any, adapter: Adapter | None, text: TokenisedText) -> None:
    """Resize the model's embeddings to the adapter's, and raise if the text has a token id beyond them.

    New rows start at the mean of the others, and the base model is scored with them.
    """
    embedding = model.get_input_embeddings().weight
    name = next(name for name, parameter in model.named_parameters() if parameter is embedding)
    saved = adapter.full_weights.get(name) if adapter else None
    if saved and saved.shape[1:] == embedding.shape[1:] and saved.shape != embedding.shape:
        model.resize_token_embeddings(saved.shape[0])
    if (max_id := max(map(max, text.sequences))) >= (rows := model.get_input_embeddings().weight.shape[0]):
        message = f"The tokenizer produces the token id {max_id:,}, but the model's embedding has only {rows:,} rows."
        raise BadRequest(message, remedy="Export the adapter again with save_embedding_layers=True.")


def load_adapter(model: Any, adapter: Adapter) -> Any:
    """Have PEFT put the adapter on the model, which modifies the model, and return it."""
    import peft

    try:
        with warnings.catch_warnings(action="ignore"):
            config = peft.PeftConfig.from_pretrained(str(adapter.file.parent))
            if config.is_prompt_learning or any(vars(config).get(field) for field in _UNSCORABLE_FIELDS):
                raise ValueError("prompt-learning, Megatron and activated LoRA adapters cannot be scored")
            return peft.PeftModel.from_pretrained(model, str(adapter.file.parent), config=config).get_base_model()
    except Exception as error:  # A damaged config can make PEFT raise an exception of any type.
        remedy = "Run `weighbridge check` on the adapter, with --base."
        raise BadRequest(
            f"PEFT cannot load the adapter: {short_message(error)}.", file=adapter.file, remedy=remedy
        ) from error
