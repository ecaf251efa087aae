"""Saves tiny models, changes what was saved, and loads the result as transformers does."""

import json

import torch
from safetensors.torch import load_file, save_file

from support.jobs import opened, returned
from weighbridge.engine.checkpoints.checks import against_config
from weighbridge.engine.checkpoints.corrections import findings_in

IDS = torch.tensor([[5, 9, 3, 41, 7, 60, 12, 90]])


def config_findings(folder):
    with against_config.comparing(opened(folder)) as comparison:
        return findings_in(returned(comparison()))


def compared(folder):
    return [(each.severity, each.code, each.tensor) for each in config_findings(folder)]


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def store(folder, tensors, **metadata):
    copies = {name: tensor.clone().contiguous() for name, tensor in tensors.items()}
    save_file(copies, folder / "model.safetensors", {"format": "pt"} | metadata)
    return folder


def edit(folder, change=lambda tensors: None, **config):
    """Change the tensors in place, and set fields of the config. A field that is set to `...` is removed."""
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    fields = {key: value for key, value in (config_of(folder) | config).items() if value is not ...}
    (folder / "config.json").write_text(json.dumps(fields))
    return store(folder, tensors)


def rename(folder, new_name, **metadata):
    tensors = load_file(folder / "model.safetensors")
    return store(folder, {new_name(name): tensor for name, tensor in tensors.items()}, **metadata)


def logits_of(model):
    with torch.no_grad():
        return model.eval()(input_ids=IDS).logits


def loaded_logits(folder, auto="AutoModelForCausalLM"):
    """The logits of the folder's model, which must load with nothing missing and nothing left over."""
    import transformers

    model, info = getattr(transformers, auto).from_pretrained(folder, output_loading_info=True)
    assert not (info["missing_keys"] or info["unexpected_keys"]), info
    return logits_of(model)


def tiny_llava():
    from transformers import LlavaConfig, LlavaForConditionalGeneration

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = LlavaConfig(
        text_config={"model_type": "llama", "vocab_size": 97, **sizes},
        vision_config={"model_type": "clip_vision_model", "image_size": 8, "patch_size": 4, **sizes},
        image_token_index=96,
    )
    return LlavaForConditionalGeneration(config)
