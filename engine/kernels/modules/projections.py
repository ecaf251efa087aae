"""Reads a linear layer's arithmetic out of its module: plain, 4-bit, and either under PEFT's LoRA.

PEFT and bitsandbytes are recognised by name, and never imported.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from weighbridge.engine.kernels.common import dry_run

from .recognise import is_intercepted

_LORA_LAYERS = ("peft.tuners.lora.layer.Linear", "peft.tuners.lora.bnb.Linear4bit")
_FOUR_BIT_FORWARD = "bitsandbytes.nn.modules.Linear4bit.forward"
_SAVED_MODULE = "peft.utils.other.ModulesToSaveWrapper"


@dataclass(frozen=True, slots=True)
class LowRank:
    """Adds scale · dropout(x) · aᵀ · bᵀ."""

    a: Tensor
    b: Tensor
    scale: float
    dropout: float


@dataclass(frozen=True, slots=True)
class FourBit:
    state: Any
    compute_dtype: torch.dtype | None

    def dequantise(self, packed: Tensor) -> Tensor:
        weight: Tensor = sys.modules["bitsandbytes"].functional.dequantize_4bit(packed.view(-1, 1), self.state)
        return weight


@dataclass(frozen=True, slots=True)
class Projection:
    weight: Tensor
    bias: Tensor | None = None
    adapters: tuple[LowRank, ...] = ()
    four_bit: FourBit | None = None

    @property
    def shape(self) -> tuple[int, int]:
        outputs, inputs = self.four_bit.state.shape if self.four_bit else self.weight.shape
        return outputs, inputs

    @property
    def weight_dtype(self) -> torch.dtype:
        return self.four_bit.state.dtype if self.four_bit else self.weight.dtype

    def product_dtype(self, x: Tensor) -> torch.dtype:
        """Autocast aside."""
        return (self.four_bit.compute_dtype or x.dtype) if self.four_bit else self.weight.dtype

    @property
    def tensors(self) -> tuple[Tensor | None, ...]:
        """In the order in which autograd is given them, and gets their gradients."""
        return self.weight, self.bias, *(factor for adapter in self.adapters for factor in (adapter.a, adapter.b))

    def holding(self, tensors: Iterator[Any]) -> "Projection":
        """The same, with the next few of the tensors that autograd saved."""
        weight, bias = next(tensors), next(tensors)
        adapters = tuple(replace(adapter, a=next(tensors), b=next(tensors)) for adapter in self.adapters)
        return Projection(weight, bias, adapters, self.four_bit)


def read(module: Any) -> Projection | None:
    """What calling the module would compute just now, or None if that is anything else."""
    if not isinstance(module, nn.Module) or is_intercepted(module):
        return None
    if _name(type(module)) in _LORA_LAYERS:
        return _read_lora(module)
    if _name(type(module)) == _SAVED_MODULE:
        return _read_saved(module)
    if _name(type(module).forward) == _FOUR_BIT_FORWARD:
        return _read_four_bit(module)
    if isinstance(module, nn.Linear) and type(module).forward is nn.Linear.forward:
        weight = module.weight
        is_plain = type(weight) in (nn.Parameter, Tensor) or dry_run.is_on()
        if is_plain and weight.is_floating_point() and weight.numel():
            return Projection(weight, module.bias)
    return None


def _name(thing: Any) -> str:
    return f"{thing.__module__}.{getattr(thing, '__qualname__', '')}"


def _read_four_bit(layer: Any) -> Projection | None:
    state = getattr(layer.weight, "quant_state", None)
    if state is None or getattr(state, "packing_format_for_cpu", False):  # The latter is a layout for inference.
        return None
    compute_dtype = layer.compute_dtype if layer.compute_type_is_set else None
    return Projection(layer.weight.data, layer.bias, four_bit=FourBit(state, compute_dtype))


def _read_saved(wrapper: Any) -> Projection | None:
    active = [] if wrapper.disable_adapters else list(wrapper.active_adapters)
    if not active or any(name not in wrapper.modules_to_save for name in active):
        return read(wrapper.original_module)
    return read(wrapper.modules_to_save[active[0]])


def _read_lora(layer: Any) -> Projection | None:
    if layer.disable_adapters and layer.merged:
        layer.unmerge()  # As its own forward does.
    base = read(layer.base_layer)
    if base is None or layer.disable_adapters or layer.merged:
        return base
    adapters = []
    for name in layer.active_adapters:
        if name not in layer.lora_A:
            continue
        a, b, dropout = read(layer.lora_A[name]), read(layer.lora_B[name]), _dropout_rate(layer.lora_dropout[name])
        is_variant = name in getattr(layer, "lora_variant", ()) or getattr(layer, "use_dora", {}).get(name)
        if is_variant or a is None or b is None or a.bias is not None or b.bias is not None or dropout is None:
            return None
        adapters.append(LowRank(a.weight, b.weight, float(layer.scaling[name]), dropout))
    return replace(base, adapters=(*base.adapters, *adapters))


def _dropout_rate(module: nn.Module) -> float | None:
    if is_intercepted(module):
        return None
    if type(module) is nn.Dropout and module.p < 1:
        return module.p if module.training else 0.0
    return 0.0 if type(module) is nn.Identity else None
