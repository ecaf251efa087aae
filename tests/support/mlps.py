"""A plain gated MLP, with helpers that compare its tiled form with float64 autograd and add LoRA or 4-bit weights."""

import copy

import torch
from torch import nn

from weighbridge.engine.kernels import tile_mlp
from weighbridge.engine.memory.peaks import track_peak


class Mlp(nn.Module):
    def __init__(self, hidden=16, intermediate=40, act_fn=None, bias=False):
        super().__init__()
        self.gate_proj = nn.Linear(hidden, intermediate, bias)
        self.up_proj = nn.Linear(hidden, intermediate, bias)
        self.down_proj = nn.Linear(intermediate, hidden, bias)
        self.act_fn = act_fn or nn.SiLU()

    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


def step(module, x, upstream, autocast=None):
    """Run forward and backward, and return the output and every gradient, by name."""
    module.zero_grad()
    x = x.detach().requires_grad_()
    with torch.autocast(x.device.type, autocast, enabled=autocast is not None):
        y = module(x)
    y.backward(upstream.to(y.dtype))
    return {"y": y.detach(), "x": x.grad} | {name: p.grad for name, p in module.named_parameters() if p.requires_grad}


def exact_step(module, x, upstream):
    """Return what `step` does, computed in float64."""
    return step(copy.deepcopy(module).double(), x.double(), upstream.double())


def relative_errors(results, exact):
    return {name: ((results[name].double() - value).norm() / value.norm()).item() for name, value in exact.items()}


def saved_bytes(module, x):
    """Return the size of what autograd saves for backward, besides the input and the parameters."""
    known = {tensor.untyped_storage().data_ptr() for tensor in (x, *module.parameters())}
    saved = {}

    def pack(tensor):
        if (storage := tensor.untyped_storage()).data_ptr() not in known:
            saved[storage.data_ptr()] = storage
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        module(x.requires_grad_())
    return sum(storage.nbytes() for storage in saved.values())


def assert_tiled_and_exact(mlp, x, tolerance=1e-11, **policy):
    """Assert that the tiled MLP gives the same output and gradients, and saves no activations."""
    upstream = torch.randn_like(mlp(x))
    expected = step(mlp, x, upstream)
    tiled = tile_mlp(copy.deepcopy(mlp), **policy)
    torch.testing.assert_close(step(tiled, x, upstream), expected, rtol=tolerance, atol=tolerance)
    assert saved_bytes(tiled, x.contiguous()) == 0


def working_bytes(mlp, x):
    """Return the measured peak of a step, less the tensors that the step returns."""
    step(mlp, x, x)
    mlp.zero_grad()
    with track_peak(x.device) as reading:
        results = step(mlp, x, x)
    return reading.peak_bytes - sum(tensor.nbytes for tensor in results.values())


def with_lora(mlp, name="default", **settings):
    from peft import LoraConfig, inject_adapter_in_model

    settings = {"r": 4, "lora_alpha": 12, "target_modules": ".*_proj", "init_lora_weights": False} | settings
    return inject_adapter_in_model(LoraConfig(**settings), mlp, name)


def with_float32_factors(mlp):
    """Cast the LoRA matrices to float32, as `get_peft_model` does."""
    for name, parameter in mlp.named_parameters():
        parameter.data = parameter.data.float() if "lora_" in name else parameter.data
    return mlp


def in_four_bits(mlp):
    """Replace the MLP's projections with bitsandbytes NF4 layers."""
    import bitsandbytes as bnb

    for name in ("gate_proj", "up_proj", "down_proj"):
        dense = getattr(mlp, name)
        layer = bnb.nn.Linear4bit(dense.in_features, dense.out_features, False, dense.weight.dtype, quant_type="nf4")
        layer.weight = bnb.nn.Params4bit(dense.weight.data.cpu(), False, quant_type="nf4", module=layer)
        layer.bias = dense.bias
        setattr(mlp, name, layer.to(dense.weight.device))
    mlp.is_loaded_in_4bit = True
    return mlp
