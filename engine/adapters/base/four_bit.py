"""Dequantises bitsandbytes' 4-bit weights block by block. Its own code needs torch, and a whole tensor at once."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from weighbridge.engine.adapters.arrays import Floats, LazyArray
from weighbridge.engine.api.errors import BadHeader
from weighbridge.engine.checkpoints.checkpoint import JoinedTensor
from weighbridge.engine.checkpoints.dtypes import BY_NAME
from weighbridge.engine.checkpoints.stored import are_valid_sizes
from weighbridge.engine.checkpoints.values import block_elements, raw_blocks, read_values
from weighbridge.engine.util.integers import ceil_div
from weighbridge.engine.util.units import parse_dtype

_QUANT_STATE = re.compile(
    r"(?P<weight>.+)\.(absmax|quant_map|nested_absmax|nested_quant_map|(?P<json>quant_state\.bits\w+))"
)


def dequantised(tensors: Mapping[str, JoinedTensor]) -> dict[str, LazyArray]:
    """Return the model's tensors with 4-bit weights as floats, and without the quantisation state."""
    matches = {name: match for name in tensors if (match := _QUANT_STATE.fullmatch(name))}
    state_names = {match["weight"]: name for name, match in matches.items() if match["json"]}
    return {
        name: _dequantise(name, tensors, state_names[name]) if name in state_names else LazyArray.from_stored(tensor)
        for name, tensor in tensors.items()
        if name not in matches
    }


def _read_bytes(tensor: JoinedTensor) -> Floats:
    return np.concatenate([np.empty(0, np.uint8), *raw_blocks(tensor)])


def _dequantise(name: str, tensors: Mapping[str, JoinedTensor], state_name: str) -> LazyArray:
    packed = tensors[name]
    try:
        state = json.loads(_read_bytes(tensors[state_name]).tobytes())
        shape, blocksize, dtype = tuple(state["shape"]), int(state["blocksize"]), BY_NAME[parse_dtype(state["dtype"])]
        absmax, quant_map = tensors[f"{name}.absmax"], tensors[f"{name}.quant_map"]
        sizes = (packed.size_bytes, absmax.elements, quant_map.elements)
        if not are_valid_sizes(shape) or sizes != (
            ceil_div(math.prod(shape), 2),
            ceil_div(math.prod(shape), blocksize),
            16,
        ):
            raise ValueError(name)
        nested = [tensors[f"{name}.nested_{each}"] for each in ("quant_map", "absmax") if "nested_offset" in state]
    except (ValueError, KeyError, TypeError, ZeroDivisionError) as error:
        message = f"The bitsandbytes 4-bit quantisation state of {name} is damaged."
        raise BadHeader(message, file=packed.file, tensor=name) from error

    def blocks() -> Iterator[Floats]:
        if nested:  # With double quantisation, the scales are themselves quantised to 8 bits.
            nested_map, nested_absmax = map(read_values, nested)
            outer_scales = nested_absmax.repeat(state["nested_blocksize"])[: absmax.elements]
            scales = nested_map[_read_bytes(absmax)] * outer_scales + np.float32(state["nested_offset"])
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

    return LazyArray(name, shape, dtype, blocks)


def as_conv1d(array: LazyArray) -> LazyArray:
    """Transpose a dequantised GPT-2 Conv1D weight back to [in, out], since bitsandbytes stores it as [out, in]."""
    return replace(array.transposed(), dtype=array.dtype)
