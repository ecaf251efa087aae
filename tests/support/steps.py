"""Models and ways of training, for predictions and real steps."""

import pytest
import torch

from weighbridge.engine.api.requests import Fit
from weighbridge.engine.training.run import Run

METHODS = {
    "full": {},
    "LoRA": {"lora_rank": 16},
    "QLoRA": {"lora_rank": 16, "four_bit": True},
    "QLoRA, prepared": {"lora_rank": 16, "four_bit": True, "float32_weights": True},
}
LLAMA_70B = {
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}
LLAMA_8B = LLAMA_70B | {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
}
_SIZES = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 5, "vocab_size": 3000, "head_dim": 32}
_OWN = {
    "gemma2": {"sliding_window": 200},
    "mixtral": {"num_local_experts": 4},
    "gpt2": {"head_dim": None, "attn_pdrop": 0.1},
}


def save_small(folder, family, **sizes):
    """Random weights, with enough layers for one to stand for others."""
    from transformers import AutoConfig, AutoModelForCausalLM

    heads = {
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "pad_token_id": 0,
    }
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **_SIZES | heads | _OWN.get(family, {}) | sizes)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder / family)
    return folder / family


def assert_as_predicted(measured):
    assert measured.predicted.step_bytes == pytest.approx(measured.step_bytes, rel=0.05)
    assert measured.predicted.total_bytes == pytest.approx(measured.total_bytes, rel=0.05)
    assert (measured.predicted.evaluation_bytes or 0) == pytest.approx(measured.evaluation_bytes or 0, rel=0.05)
    places = [[(stage.phase, stage.layer) for stage in each.stages] for each in (measured, measured.predicted)]
    assert places[0] == places[1]


def planned(config, tokens, **options):
    """Return a planner for the config, and the run that `fit` makes of these options."""
    from weighbridge.engine.training.plan import hardware, planner

    request = Fit("", tokens, **options)
    return planner.Planner(config), Run.of(request, config, hardware.card_for(request))
