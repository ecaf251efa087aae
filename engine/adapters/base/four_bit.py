"""bitsandbytes' 4-bit weights, as the floats that they stand for. Its own reader needs torch, and a whole tensor."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from weighbridge.engine.adapters.arrays import Array, Floats
from weighbridge.engine.api.errors import BadHeader
from weighbridge.engine.checkpoints.checkpoint import JoinedTensor
from weighbridge.engine.checkpoints.dtypes import BY_NAME
from weighbridge.engine.checkpoints.stored import are_sizes
from weighbridge.engine.checkpoints.values import block_elements, numbers, raw_blocks
from weighbridge.engine.util.integers import ceil_div
from weighbridge.engine.util.units import parse_dtype

STATE = re.compile(r"(?P<weight>.+)\.(absmax|quant_map|nested_absmax|nested_quant_map|(?P<json>quant_state\.bits\w+))")


def dequantised(tensors: Mapping[str, JoinedTensor]) -> dict[str, Array]:
    """Every tensor but the quantiser's own."""
    matches = {name: match for name in tensors if (match := STATE.fullmatch(name))}
    states = {match["weight"]: name for name, match in matches.items() if match["json"]}
    return {
        name: _weight(name, tensors, states[name]) if name in states else Array.of(tensor)
        for name, tensor in tensors.items()
        if name not in matches
    }


def _bytes(tensor: JoinedTensor) -> Floats:
    return np.concatenate([np.empty(0, np.uint8), *raw_blocks(tensor)])


def _weight(name: str, tensors: Mapping[str, JoinedTensor], state_name: str) -> Array:
    packed = tensors[name]
    try:
        state = json.loads(_bytes(tensors[state_name]).tobytes())
        shape, width, dtype = tuple(state["shape"]), int(state["blocksize"]), BY_NAME[parse_dtype(state["dtype"])]
        absmax, codes = tensors[f"{name}.absmax"], tensors[f"{name}.quant_map"]
        sizes = (packed.size_bytes, absmax.elements, codes.elements)
        if not are_sizes(shape) or sizes != (ceil_div(math.prod(shape), 2), ceil_div(math.prod(shape), width), 16):
            raise ValueError(name)
        nested = [tensors[f"{name}.nested_{each}"] for each in ("quant_map", "absmax") if "nested_offset" in state]
    except (ValueError, KeyError, TypeError, ZeroDivisionError) as error:
        raise BadHeader(f"The 4-bit state of {name} is damaged.", file=packed.file, tensor=name) from error

    def blocks() -> Iterator[Floats]:
        if nested:  # The scales are themselves quantised, to 8 bits.
            outer = numbers(nested[1]).repeat(state["nested_blocksize"])[: absmax.elements]
            scales = numbers(nested[0])[_bytes(absmax)] * outer + np.float32(state["nested_offset"])
        else:
            scales = numbers(absmax)
        table = numbers(codes)[np.stack(np.divmod(np.arange(256), 16), axis=1)]  # The high half of a byte comes first.
        raw, step, elements = _bytes(packed), block_elements(shape), math.prod(shape)
        for start in range(0, elements, step):
            stop = min(start + step, elements)
            first, last = start // width, ceil_div(stop, width)
            values = table.take(raw[first * width // 2 : last * width // 2], axis=0).reshape(-1)
            values *= scales[first:last].repeat(width)[: values.size]
            yield values[start - first * width : stop - first * width]

    return Array(name, shape, dtype, blocks)


def as_conv1d(array: Array) -> Array:
    """GPT-2's [in, out] layers are quantised as [out, in]."""
    return replace(array.transposed(), dtype=array.dtype)
