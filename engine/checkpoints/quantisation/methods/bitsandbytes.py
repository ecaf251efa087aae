"""bitsandbytes: 4-bit weights, each with a quantisation state, and 8-bit ones with a scale per row."""

import json
import math
from dataclasses import dataclass

from weighbridge.engine.checkpoints.quantisation.declarations import Settings
from weighbridge.engine.checkpoints.quantisation.layers import Layer, Shape
from weighbridge.engine.checkpoints.quantisation.patterns import module_path_rule
from weighbridge.engine.checkpoints.quantisation.sampling import first_bytes
from weighbridge.engine.checkpoints.stored import are_valid_sizes
from weighbridge.engine.util.integers import ceil_div
from weighbridge.engine.util.units import DTYPES

from .method import Method, is_size, wrong_shape

_STATE = "weight.quant_state.bitsandbytes__"
_NESTED = ["weight.nested_absmax", "weight.nested_quant_map"]


@dataclass(frozen=True)
class QuantState:
    """What bitsandbytes records about a 4-bit weight. The nested fields are set if the scales are quantised too."""

    shape: Shape
    dtype: str
    block_size: int
    nested_block_size: int | None
    nested_offset: float


def read_quant_state(layer: Layer) -> QuantState | None:
    """Return a 4-bit layer's quantisation state, or None if it is missing or damaged."""
    try:
        fields = json.loads(first_bytes(layer.tensors[_state_leaf(layer)]).tobytes())
        is_nested = "nested_offset" in fields
        sizes = (fields["blocksize"], fields["nested_blocksize"] if is_nested else None)
        state = QuantState(tuple(fields["shape"]), fields["dtype"], *sizes, float(fields.get("nested_offset", 0)))
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None
    has_sizes = are_valid_sizes(state.shape) and all(map(is_size, sizes[: 1 + is_nested]))
    return state if has_sizes and str(state.dtype) in DTYPES else None


def has_quant_state(layer: Layer) -> bool:
    return "weight" in layer.tensors and _state_leaf(layer) in layer.tensors


def _state_leaf(layer: Layer) -> str:
    return next((leaf for leaf in layer.tensors if leaf.startswith(_STATE)), "weight.quant_state")


def _is_four_bit(layer: Layer) -> bool:
    return layer.dtype("weight") != "int8" or "weight.absmax" in layer.tensors or has_quant_state(layer)


class Bitsandbytes(Method):
    title = "bitsandbytes"
    names = ("bitsandbytes",)
    scale_leaves = ("weight.absmax", "SCB")
    skip_keys = ("llm_int8_skip_modules",)
    tower_severity = "error"
    quantises_head = True

    @property
    def is_applied_by_transformers(self) -> bool:
        return bool(self.settings.get("load_in_4bit") or self.settings.get("load_in_8bit"))

    def has_codes(self, layer: Layer) -> bool:
        is_a_column = layer.shape("weight")[1:] == (1,)
        return bool(layer.codes) and (is_a_column or layer.dtype("weight") == "int8" or has_quant_state(layer))

    def required_leaves(self, layer: Layer) -> list[str]:
        if not _is_four_bit(layer):
            return ["SCB"]
        nested = _NESTED if layer.dtype("weight.absmax") == "uint8" else []
        return ["weight.absmax", "weight.quant_map", *nested, _state_leaf(layer)]

    def misfit(self, layer: Layer) -> str | None:
        declared = 4 if self.settings.get("load_in_4bit") else 8 if self.settings.get("load_in_8bit") else None
        if declared != (bits := 4 if _is_four_bit(layer) else 8):
            return f"{layer.name} is stored in {bits} bits"
        return four_bit_misfit(layer) if bits == 4 else wrong_shape(layer, {"SCB": layer.shape("weight")[:1]})

    def measure(self, layer: Layer) -> Settings:
        if not _is_four_bit(layer):
            return {"load_in_4bit": False, "load_in_8bit": True}
        return {
            "load_in_4bit": True,
            "load_in_8bit": False,
            "bnb_4bit_quant_type": _state_leaf(layer).removeprefix(_STATE),
            "bnb_4bit_use_double_quant": _NESTED[0] in layer.tensors,
            "bnb_4bit_quant_storage": layer.dtype("weight"),
        }

    def restore(self, layer: Layer) -> Settings:
        state = read_quant_state(layer)
        compute_dtype = {"bnb_4bit_compute_dtype": state.dtype} if state else {}
        return {"quant_method": "bitsandbytes"} | self.measure(layer) | compute_dtype

    @property
    def skip_list(self) -> list[str]:
        """Return the skip list. transformers skips the output layer only if the config has no list of its own."""
        return ["lm_head"] if self.settings.get(self.skip_key) is None else super().skip_list

    def other_loader_lists(self, name: str) -> bool:
        return module_path_rule(self.skip_list)(name)


def four_bit_misfit(layer: Layer) -> str | None:
    """Say how a 4-bit layer's tensors disagree with its quantisation state, if they do."""
    if not (state := read_quant_state(layer)):
        return f"the quantisation state of {layer.name} is damaged"
    elements, weight = math.prod(state.shape), layer.tensors["weight"]
    if weight.size_bytes != ceil_div(elements, 2):
        return f"{weight.name} holds {2 * weight.size_bytes:,} values, where its quantisation state has {elements:,}"
    if (state.nested_block_size is not None) != (layer.dtype("weight.absmax") == "uint8"):
        return f"{weight.name}.absmax is {layer.dtype('weight.absmax')}, which its quantisation state contradicts"
    blocks = ceil_div(elements, state.block_size)
    expected: dict[str, Shape] = {"weight.absmax": (blocks,), "weight.quant_map": (16,)}
    if state.nested_block_size:
        expected |= {_NESTED[0]: (ceil_div(blocks, state.nested_block_size),), _NESTED[1]: (256,)}
    return wrong_shape(layer, expected)
