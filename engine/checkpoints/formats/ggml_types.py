"""The tensor types of GGUF and of llama.cpp's older formats, by their numeric ids, and how to dequantise them."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.checkpoints.dtypes import BY_NAME, Bytes, DType


def _dequantise(blocks: Bytes, dtype: DType) -> NDArray[np.float32]:
    import gguf

    return gguf.dequantize(blocks, gguf.GGMLQuantizationType[dtype.name.upper()])


def _dequantise_legacy(blocks: Bytes, dtype: DType) -> Any:
    """Dequantise the block types from before ggjt v3, which the gguf package does not know."""
    scales: NDArray[Any] = dtype.scale_bytes(blocks).view(dtype.scale_type).astype(np.float32)
    step, bits = scales[:, :1], int(dtype.name[1])
    if bits == 8:
        return step * blocks[:, -32:].view(np.int8)
    nibbles = blocks[:, -16:]
    levels = np.stack((nibbles & 15, nibbles >> 4), axis=2 if dtype.name.endswith("_v1") else 1).reshape(-1, 32)
    if bits == 5:
        levels |= np.unpackbits(blocks[:, -20:-16], axis=1, bitorder="little") << 4
    has_minimum = len(dtype.scale_offsets) == 2
    return step * levels + scales[:, 1:] if has_minimum else step * (levels.view(np.int8) - np.int8(1 << bits - 1))


def _gather_iq1_m_scales(blocks: Bytes) -> Bytes:
    """Assemble each block's float16 scale, which is spread over the top four bits of its last four 16-bit words."""
    words = np.ascontiguousarray(blocks[:, -8:]).view("<u2") >> 12
    return np.asarray((words << np.arange(0, 16, 4)).sum(1, keepdims=True), "<u2").view(np.uint8)


def _quant(name: str, block: int, size_bytes: int, *scale_offsets: int, scale_type: str = "float16") -> DType:
    """Return a quantised dtype that packs each `block` values into `size_bytes` bytes.

    `scale_offsets` are the byte positions of the scales in a block. The scan for NaN and Inf reads only the scales, so
    it skips a type that has no offsets.
    """
    dequantise = _dequantise_legacy if name.endswith(("_v1", "_v2")) else _dequantise
    return DType(
        name, 8 * size_bytes, block=block, scale_type=scale_type, scale_offsets=scale_offsets, dequantise=dequantise
    )


# The gguf package has the sizes too, but not the scales' offsets, and importing it takes as long as a whole `inspect`.
TYPES = {
    **{id_: BY_NAME[name] for id_, name in ((0, "float32"), (1, "float16"), (28, "float64"), (30, "bfloat16"))},
    **{24 + power: BY_NAME[f"int{8 << power}"] for power in range(4)},
    2: _quant("q4_0", 32, 18, 0),
    3: _quant("q4_1", 32, 20, 0, 2),
    6: _quant("q5_0", 32, 22, 0),
    7: _quant("q5_1", 32, 24, 0, 2),
    8: _quant("q8_0", 32, 34, 0),
    10: _quant("q2_k", 256, 84, 80, 82),
    11: _quant("q3_k", 256, 110, 108),
    12: _quant("q4_k", 256, 144, 0, 2),
    13: _quant("q5_k", 256, 176, 0, 2),
    14: _quant("q6_k", 256, 210, 208),
    16: _quant("iq2_xxs", 256, 66, 0),
    17: _quant("iq2_xs", 256, 74, 0),
    18: _quant("iq3_xxs", 256, 98, 0),
    19: _quant("iq1_s", 256, 50, 0),
    20: _quant("iq4_nl", 32, 18, 0),
    21: _quant("iq3_s", 256, 110, 0),
    22: _quant("iq2_s", 256, 82, 0),
    23: _quant("iq4_xs", 256, 136, 0),
    29: replace(_quant("iq1_m", 256, 56, 48), gather_scales=_gather_iq1_m_scales),
    34: _quant("tq1_0", 256, 54, 52),
    35: _quant("tq2_0", 256, 66, 64),
    39: _quant("mxfp4", 32, 17, 0, scale_type="float8_e8m0fnu"),
    40: _quant("nvfp4", 64, 36),
    41: replace(_quant("q1_0", 128, 18), dequantise=None),
}
# Until ggjt v3 three types had float32 scales. Until v2 a byte held two neighbouring values, not one from each half.
_V2_TYPES = TYPES | {
    2: _quant("q4_0_v2", 32, 20, 0, scale_type="float32"),
    3: _quant("q4_1_v2", 32, 24, 0, 4, scale_type="float32"),
    8: _quant("q8_0_v2", 32, 36, 0, scale_type="float32"),
}
_V1_TYPES = _V2_TYPES | {
    2: _quant("q4_0_v1", 32, 20, 0, scale_type="float32"),
    3: _quant("q4_1_v1", 32, 24, 0, 4, scale_type="float32"),
    6: _quant("q5_0_v1", 32, 22, 0),
    7: _quant("q5_1_v1", 32, 24, 0, 2),
}


def legacy_types(ggjt_version: int) -> dict[int, DType]:
    """Return the types of a file from before GGUF. Pass 0 for the ggml and ggmf formats, which precede ggjt."""
    table = {2: _V2_TYPES, 3: TYPES}.get(ggjt_version, _V1_TYPES)
    return {id_: dtype for id_, dtype in table.items() if id_ <= 14}
