"""A plain gated MLP, and float64 autograd as the reference for it."""

import copy

import torch
from torch import nn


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
    """The output and every gradient, by name."""
    module.zero_grad()
    x = x.detach().requires_grad_()
    with torch.autocast(x.device.type, autocast, enabled=autocast is not None):
        y = module(x)
    y.backward(upstream.to(y.dtype))
    return {"y": y.detach(), "x": x.grad} | {name: p.grad for name, p in module.named_parameters() if p.requires_grad}


def exact_step(module, x, upstream):
    return step(copy.deepcopy(module).double(), x.double(), upstream.double())


def relative_errors(results, exact):
    return {name: ((results[name].double() - value).norm() / value.norm()).item() for name, value in exact.items()}


def saved_bytes(module, x):
    """What autograd keeps for backward, besides the input and the parameters."""
    known = {tensor.untyped_storage().data_ptr() for tensor in (x, *module.parameters())}
    saved = {}

    def pack(tensor):
        if (storage := tensor.untyped_storage()).data_ptr() not in known:
            saved[storage.data_ptr()] = storage
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        module(x.requires_grad_())
    return sum(storage.nbytes() for storage in saved.values())
