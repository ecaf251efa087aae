"""Tiny causal LMs of real architectures, with random weights."""

import torch

FAMILIES = {
    "llama": {"tie_word_embeddings": True},
    "mistral": {},
    "qwen2": {},
    "qwen3": {"head_dim": 8},
    "gemma2": {"head_dim": 8, "final_logit_softcapping": 0.5},
    "gemma3_text": {"head_dim": 8},
    "phi3": {},
    "gpt2": {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},
    "phi": {},  # Its head has a bias.
    "cohere": {"logit_scale": 0.3},
    "granite": {"logits_scaling": 4.0},
}
_ROUTING = {"num_experts_per_tok": 2, "output_router_logits": True, "router_aux_loss_coef": 0.5}
MIXTURES = {
    "mixtral": _ROUTING | {"num_local_experts": 4},
    "qwen3_moe": _ROUTING | {"num_experts": 4, "moe_intermediate_size": 16, "head_dim": 8},
    "qwen2_moe": _ROUTING | {"num_experts": 4, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 24},
    "gpt_oss": _ROUTING | {"num_local_experts": 4, "head_dim": 8, "sliding_window": 4},  # It has attention sinks.
}
VOCABULARY = 97


def tiny_lm(family="llama", **settings):
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    shapes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": VOCABULARY}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    settings = shapes | heads | tokens | (FAMILIES | MIXTURES).get(family, {}) | settings
    config = AutoConfig.for_model(family, initializer_range=0.1, **settings)
    return AutoModelForCausalLM.from_config(config).train()


def with_tokenizer(folder, **options):
    """One of 257 tokens: the bytes, and the end of a text."""
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast

    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator([""], 257, special_tokens=["</s>"], show_progress=False)
    PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, eos_token="</s>", **options).save_pretrained(folder)
    return folder


def as_peft(model, **settings):
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(1)
    defaults = {"task_type": "CAUSAL_LM", "r": 4, "target_modules": "all-linear", "init_lora_weights": False}
    return get_peft_model(model, LoraConfig(fan_in_fan_out=model.config.model_type == "gpt2", **defaults | settings))


def lm_batch(tokens=13, device="cpu", seed=0):
    ids = torch.randint(3, VOCABULARY, (2, tokens), generator=torch.Generator().manual_seed(seed)).to(device)
    labels = ids.clone()
    labels[0, :4] = -100
    return {"input_ids": ids, "labels": labels}


def padded(batch, side="right"):
    """The batch with its last sequence three tokens shorter."""
    mask, padding = torch.ones_like(batch["input_ids"]), slice(-3, None) if side == "right" else slice(3)
    mask[-1, padding] = 0
    return batch | {"attention_mask": mask, "labels": batch["labels"].masked_fill(mask == 0, -100)}


def lm_step(model, batch):
    """The loss and every gradient, by name."""
    model.zero_grad()
    loss = model(**batch).loss
    loss.backward()
    return {"loss": loss.detach()} | {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def step_bytes(model, batch):
    """The allocator's peak in one forward and backward pass, after another to warm up."""
    from weighbridge.engine.memory.peaks import track_peak

    model(**batch, use_cache=False).loss.backward()
    model.zero_grad()
    with track_peak(batch["input_ids"].device) as reading:
        model(**batch, use_cache=False).loss.backward()
    return reading.peak_bytes


def checkpointed(model, reentrant=False):
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": reentrant})
    return model
