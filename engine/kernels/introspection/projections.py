"""Extracts the tensors and settings of a linear layer: plain or 4-bit, with or without PEFT's LoRA.

PEFT's and bitsandbytes' classes are recognised by name, so neither library is imported.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from weighbridge.engine.kernels.common import dry_run

from .hooks import is_intercepted

_LORA_LAYERS = ("peft.tuners.lora.layer.Linear", "peft.tuners.lora.bnb.Linear4bit")
_FOUR_BIT_FORWARD = "bitsandbytes.nn.modules.Linear4bit.forward"
_MODULES_TO_SAVE_WRAPPER = "peft.utils.other.ModulesToSaveWrapper"


@dataclass(frozen=True, slots=True)
class LoraAdapter:
    """One LoRA adapter. It adds scale · dropout(x) · aᵀ · bᵀ to the layer's output."""

    a: Tensor
    b: Tensor
    scale: float
    dropout: float


@dataclass(frozen=True, slots=True)
class FourBit:
    """The bitsandbytes `QuantState` of a 4-bit weight, and the layer's compute dtype if it has one."""

    state: Any
    compute_dtype: torch.dtype | None

    def dequantise(self, packed: Tensor) -> Tensor:
        weight: Tensor = sys.modules["bitsandbytes"].functional.dequantize_4bit(packed.view(-1, 1), self.state)
        return weight


@dataclass(frozen=True, slots=True)
class Projection:
    """All that a linear layer computes with: its weight, its bias, its active LoRA adapters and its quantisation."""

    weight: Tensor
    bias: Tensor | None = None
    adapters: tuple[LoraAdapter, ...] = ()
    four_bit: FourBit | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """Return (output features, input features), also for a packed 4-bit weight."""
        outputs, inputs = self.four_bit.state.shape if self.four_bit else self.weight.shape
        return outputs, inputs

    @property
    def weight_dtype(self) -> torch.dtype:
        """Return the weight's dtype, which for a 4-bit weight is its dtype after dequantisation."""
        return self.four_bit.state.dtype if self.four_bit else self.weight.dtype

    def matmul_dtype(self, x: Tensor) -> torch.dtype:
        """Return the dtype that the layer would multiply `x` in without autocast."""
        return (self.four_bit.compute_dtype or x.dtype) if self.four_bit else self.weight.dtype

    @property
    def tensors(self) -> tuple[Tensor | None, ...]:
        """Return the weight, the bias, and each adapter's A and B, in the order that autograd receives them."""
        return self.weight, self.bias, *(factor for adapter in self.adapters for factor in (adapter.a, adapter.b))

    def with_tensors(self, tensors: Iterator[Any]) -> "Projection":
        """Return a copy that takes its tensors from the iterator, in the order of the `tensors` property."""
        weight, bias = next(tensors), next(tensors)
        adapters = tuple(replace(adapter, a=next(tensors), b=next(tensors)) for adapter in self.adapters)
        return Projection(weight, bias, adapters, self.four_bit)


def read(module: Any) -> Projection | None:
    """Return the projection that calling `module` would compute now, or None if it would compute anything else."""
    if not isinstance(module, nn.Module) or is_intercepted(module):
        return None
    return read_class_forward(module)


def read_class_forward(module: Any) -> Projection | None:
    """Like `read`, but ignore the hooks and any replaced `forward` of `module` itself. Its submodules' still count."""
    if _qualified_name(type(module)) in _LORA_LAYERS:
        return _read_lora(module)
    if _qualified_name(type(module)) == _MODULES_TO_SAVE_WRAPPER:
        return _read_modules_to_save(module)
    if _qualified_name(type(module).forward) == _FOUR_BIT_FORWARD:
        return _read_four_bit(module)
    if isinstance(module, nn.Linear) and type(module).forward is nn.Linear.forward:
        weight = module.weight
        is_plain = type(weight) in (nn.Parameter, Tensor) or dry_run.is_active()
        if is_plain and weight.is_floating_point() and weight.numel():
            return Projection(weight, module.bias)
    return None


def _qualified_name(definition: Any) -> str:
    return f"{definition.__module__}.{getattr(definition, '__qualname__', '')}"


def _read_four_bit(layer: Any) -> Projection | None:
    state = getattr(layer.weight, "quant_state", None)
    if state is None or getattr(state, "packing_format_for_cpu", False):  # That packing is for inference only.
        return None
    compute_dtype = layer.compute_dtype if layer.compute_type_is_set else None
    return Projection(layer.weight.data, layer.bias, four_bit=FourBit(state, compute_dtype))


def _read_modules_to_save(wrapper: Any) -> Projection | None:
    active = [] if wrapper.disable_adapters else list(wrapper.active_adapters)
    if not active or any(name not in wrapper.modules_to_save for name in active):
        return read(wrapper.original_module)
    return read(wrapper.modules_to_save[active[0]])


def _read_lora(layer: Any) -> Projection | None:
    if layer.disable_adapters and layer.merged:
        layer.unmerge()  # PEFT's own forward does the same.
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
        adapters.append(LoraAdapter(a.weight, b.weight, float(layer.scaling[name]), dropout))
    return replace(base, adapters=(*base.adapters, *adapters))


def _dropout_rate(module: nn.Module) -> float | None:
    if is_intercepted(module):
        return None
    if type(module) is nn.Dropout and module.p < 1:
        return module.p if module.training else 0.0
    return 0.0 if type(module) is nn.Identity else None
