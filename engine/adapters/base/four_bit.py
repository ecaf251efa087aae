"""Dequantises bitsandbytes' 4-bit weights block by block. Its own code needs torch, and a whole tensor at once."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from weighbridge.engine.adapters.arrays import Floats, LazyArray
from weighbridge.engine.api.errors import BadHeader
from weighbridge.engine.checkpoints.checkpoint import JoinedTensor
from weighbridge.engine.checkpoints.dtypes import BY_NAME
from weighbridge.engine.checkpoints.quantisation.layers import Layer, group_by_layer
from weighbridge.engine.checkpoints.quantisation.methods.bitsandbytes import (
    Bitsandbytes,
    four_bit_misfit,
    has_quant_state,
    read_quant_state,
)
from weighbridge.engine.checkpoints.values import block_elements, raw_blocks, read_values
from weighbridge.engine.util.integers import ceil_div


def dequantised(tensors: Mapping[str, JoinedTensor]) -> dict[str, LazyArray]:
    """Return the model's tensors with 4-bit weights as floats, and without the quantisation state."""
    layers = [layer for layer in group_by_layer(tensors.values()) if has_quant_state(layer)]
    weights = {weight.name: weight for weight in map(_dequantise, layers)}
    state = {tensor.name for layer in layers for leaf, tensor in layer.tensors.items() if leaf.startswith("weight.")}
    return {
        name: weights.get(name) or LazyArray.from_stored(tensor)
        for name, tensor in tensors.items()
        if name not in state
    }


def _read_bytes(tensor: JoinedTensor) -> Floats:
    return np.concatenate([np.empty(0, np.uint8), *raw_blocks(tensor)])


def _dequantise(layer: Layer) -> LazyArray:
    packed, state = layer.tensors["weight"], read_quant_state(layer)
    if not state or Bitsandbytes({}).missing_leaves(layer) or four_bit_misfit(layer):
        message = f"The bitsandbytes 4-bit quantisation state of {packed.name} is damaged."
        raise BadHeader(message, file=packed.file, tensor=packed.name)
    shape, blocksize = state.shape, state.block_size
    absmax, quant_map = layer.tensors["weight.absmax"], layer.tensors["weight.quant_map"]

    def blocks() -> Iterator[Floats]:
        if state.nested_block_size:  # With double quantisation, the scales are themselves quantised to 8 bits.
            nested_map = read_values(layer.tensors["weight.nested_quant_map"])
            outer_scales = read_values(layer.tensors["weight.nested_absmax"]).repeat(state.nested_block_size)
            scales = nested_map[_read_bytes(absmax)] * outer_scales[: absmax.elements] + np.float32(state.nested_offset)
        else:
            scales = read_values(absmax)
        # Each byte holds two values, and its high four bits come first.
        values_by_byte = read_values(quant_map)[np.stack(np.divmod(np.arange(256), 16), axis=1)]
        raw, step, elements = _read_bytes(packed), block_elements(shape), math.prod(shape)
        for start in range(0, elements, step):
            stop = min(start + step, elements)
            first, last = start // blocksize, ceil_div(stop, blocksize)
            values = values_by_byte.take(raw[first * blocksize // 2 : last * blocksize // 2], axis=0).reshape(-1)
            values *= scales[first:last].repeat(blocksize)[: values.size]
            yield values[start - first * blocksize : stop - first * blocksize]

    return LazyArray(packed.name, shape, BY_NAME[state.dtype], blocks)


def as_conv1d(array: LazyArray) -> LazyArray:
    """Transpose a dequantised GPT-2 Conv1D weight back to [in, out], since bitsandbytes stores it as [out, in]."""
    return replace(array.transposed(), dtype=array.dtype)
