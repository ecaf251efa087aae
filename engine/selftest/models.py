"""Builds Llama models with random weights in memory, so that the self-test needs no network and writes no file."""

from typing import Any

import torch
from torch import nn

from weighbridge.engine.api.requests import Step
from weighbridge.engine.training.run import Run

METHODS: dict[str, dict[str, Any]] = {
    "full": {},
    "LoRA": {"lora_rank": 16},
    "QLoRA": {"lora_rank": 16, "four_bit": True},
}
_HEAD_WIDTH, _QUERIES_PER_KEY = 64, 2


def required_packages(step: Step) -> tuple[str, ...]:
    """Return the packages, besides torch, that are needed to build the model for this step."""
    return ("transformers", *(["peft"] if step.lora_rank else []), *(["bitsandbytes"] if step.four_bit else []))


def llama_config(*, hidden: int, intermediate: int, layers: int, vocabulary: int) -> dict[str, Any]:
    """Return the config of a Llama with these sizes, grouped-query attention and tied embeddings."""
    return {
        "model_type": "llama",
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_hidden_layers": layers,
        "num_attention_heads": hidden // _HEAD_WIDTH,
        "num_key_value_heads": hidden // _HEAD_WIDTH // _QUERIES_PER_KEY,
        "vocab_size": vocabulary,
        "max_position_embeddings": 131072,
        "tie_word_embeddings": True,
    }


def random_model(config: dict[str, Any], run: Run) -> Any:
    """Build the model on the run's device, with the run's dtype, quantisation and LoRA."""
    # Imported here because these modules need transformers, which the engine may not have.
    from weighbridge.engine.training.step import models, recipe

    parsed, auto_class = models.parsed_config(config)
    torch.manual_seed(0)
    with models.ONE_AT_A_TIME, torch.device(run.device):
        model = auto_class.from_config(parsed, dtype=recipe.loading_dtype(run))
    if run.four_bit:
        _quantise(model, recipe.compute_dtype(run))
    return recipe.with_lora(model, run)


def _quantise(model: Any, compute_dtype: torch.dtype) -> None:
    """Turn the decoder's linear layers into NF4 with double quantisation, as transformers does for QLoRA."""
    import bitsandbytes

    decoder = model.get_decoder()
    for path, dense in list(decoder.named_modules()):
        if isinstance(dense, nn.Linear):
            shape = dense.in_features, dense.out_features
            layer = bitsandbytes.nn.Linear4bit(*shape, False, compute_dtype, quant_type="nf4", device="meta")
            layer.weight = bitsandbytes.nn.Params4bit(dense.weight.data, False, quant_type="nf4", module=layer)
            decoder.set_submodule(path, layer.to(dense.weight.device))  # Moving the weight is what quantises it.
    model.is_loaded_in_4bit = True
