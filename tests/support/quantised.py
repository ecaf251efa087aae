"""Tiny Llamas whose projections are stored as each quantisation method stores them."""

import json
from functools import cache

import torch
from safetensors.torch import load_file, save_file

from support.jobs import opened, returned
from support.models import tiny_lm
from weighbridge.engine.checkpoints.checks.quantisation import check_quantisation, quantisation_corrections

GROUP = 32
UP, DOWN = "model.layers.1.mlp.up_proj", "model.layers.0.mlp.down_proj"


def _in_words(codes):
    """Pack 4-bit codes along the last axis, eight to an int32, lowest bits first."""
    return (codes.long().unflatten(-1, (-1, 8)) << torch.arange(0, 32, 4)).sum(-1).int()


def _in_groups(weight):
    """Return 4-bit codes whose zero point is 8, and the scale of each group of inputs."""
    groups = weight.unflatten(1, (-1, GROUP))
    scales = groups.abs().amax(2, keepdim=True) / 7
    return ((groups / scales).round() + 8).flatten(1), scales[..., 0]


def gptq(weight):
    codes, scales = _in_groups(weight)
    zeros, groups = _in_words(torch.full(scales.T.shape, 7)), torch.arange(weight.shape[1]).int() // GROUP
    return {"qweight": _in_words(codes).T, "qzeros": zeros, "scales": scales.T.half(), "g_idx": groups}


def awq(weight):
    codes, scales = _in_groups(weight)
    interleaved = codes.T.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1)
    zeros = _in_words(torch.full(scales.T.shape, 8))
    return {"qweight": _in_words(interleaved), "qzeros": zeros, "scales": scales.T.half()}


def fp8(weight):
    blocks = weight.unflatten(1, (-1, GROUP)).unflatten(0, (-1, GROUP))
    scales = blocks.abs().amax((1, 3), keepdim=True) / 448
    codes = (blocks / scales).reshape(weight.shape).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale_inv": scales[:, 0, :, 0]}


def compressed(weight):
    codes, scales = _in_groups(weight)
    return {"weight_packed": _in_words(codes), "weight_scale": scales, "weight_shape": torch.tensor(weight.shape)}


def modelopt_fp8(weight):
    scale = weight.abs().max() / 448
    return {"weight": (weight / scale).to(torch.float8_e4m3fn), "weight_scale": scale, "input_scale": torch.tensor(0.1)}


def nvfp4(weight):
    codes = _in_words(_in_groups(weight)[0]).view(torch.uint8)
    scales = torch.full((len(weight), weight.shape[1] // 16), 96.0).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale": scales, "weight_scale_2": torch.tensor(1e-3)}


def bnb4(weight):
    from bitsandbytes.functional import quantize_4bit

    codes, state = quantize_4bit(weight, quant_type="nf4")
    return {"weight": codes} | {f"weight.{key}": value for key, value in state.as_dict(packed=True).items()}


def bnb8(weight):
    scales = weight.abs().amax(1)
    return {"weight": (weight / scales[:, None] * 127).round().to(torch.int8), "SCB": scales}


def scheme(targets=("Linear",), **weights):
    """One of compressed-tensors' config groups."""
    defaults = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": GROUP}
    return {"targets": list(targets), "weights": defaults | weights}


SETTINGS = {
    bnb4: {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
    bnb8: {"quant_method": "bitsandbytes", "load_in_8bit": True},
    gptq: {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "desc_act": True},
    awq: {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm", "zero_point": True},
    fp8: {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [GROUP, GROUP]},
    compressed: {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {"all": scheme()},
        "ignore": ["lm_head"],
    },
    modelopt_fp8: {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["lm_head"]},
    nvfp4: {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16, "ignore": ["lm_head"]},
}


@cache
def plain_llama():
    return tiny_lm(hidden_size=64, intermediate_size=128, tie_word_embeddings=False).eval()


class Saved:
    """A model's folder, with ways to change its files and to check them."""

    def __init__(self, folder, model=None):
        self.folder = folder
        (model or plain_llama()).save_pretrained(folder)

    def change(self, edit):
        tensors = {name: tensor.clone() for name, tensor in load_file(self.folder / "model.safetensors").items()}
        edit(tensors)
        tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        save_file(tensors, self.folder / "model.safetensors", {"format": "pt"})
        return self

    def pack(self, method, but=(), only=("_proj",)):
        """Quantise the layers whose names have any of `only` and none of `but`."""

        def edit(tensors):
            for name in [name for name in tensors if name.endswith(".weight")]:
                if any(part in name for part in only) and not any(part in name for part in but):
                    stored = method(tensors.pop(name))
                    tensors |= {name.removesuffix("weight") + leaf: tensor for leaf, tensor in stored.items()}

        return self.change(edit)

    def drop(self, part):
        return self.change(lambda tensors: [tensors.pop(name) for name in list(tensors) if part in name])

    def read(self, file="config.json"):
        return json.loads((self.folder / file).read_text()) if (self.folder / file).exists() else {}

    def write(self, file="config.json", **fields):
        (self.folder / file).write_text(json.dumps(self.read(file) | fields))
        return self

    def declare(self, method, **changes):
        return self.write(quantization_config=SETTINGS[method] | changes)

    def quantise(self, method, but=(), **changes):
        return self.pack(method, but).declare(method, **changes)

    def findings(self):
        return returned(check_quantisation(opened(self.folder)))

    def verdict(self):
        return [(finding.severity, finding.code) for finding in self.findings()]

    def corrections(self):
        return returned(quantisation_corrections(opened(self.folder)))

    def correct(self):
        """Apply the corrections, of which there must be some, and after which nothing may be wrong."""
        corrections = self.corrections()
        assert corrections
        for each in corrections:
            contents = each.applied_to(self.read(each.file))
            (self.folder / each.file).unlink()
            if contents:
                self.write(each.file, **contents)
        assert self.findings() == []
        return self

    def logit_error(self):
        """Return how far transformers' logits are from the plain Llama's, relatively. It is infinite if it fails."""
        from transformers import AutoModelForCausalLM

        ids = torch.arange(3, 20)[None]
        expected = plain_llama()(ids).logits
        try:
            logits = AutoModelForCausalLM.from_pretrained(self.folder, device_map="cpu")(ids).logits
        except (RuntimeError, AssertionError, AttributeError, ValueError, KeyError):
            return float("inf")
        return float(((logits - expected).norm() / expected.norm()).nan_to_num(float("inf")).detach())
