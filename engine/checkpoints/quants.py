"""ggml's types, by their ids in GGUF and in llama.cpp's older files."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .dtypes import BY_NAME, DType


def _quant(name: str, block: int, size_bytes: int, *scales_at: int, scale_type: str = "float16") -> DType:
    return DType(name, 8 * size_bytes, block=block, scale_type=scale_type, scales_at=scales_at)


# The gguf package has the sizes too, but not the scales, and importing it takes as long as a whole `inspect`.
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
    29: _quant("iq1_m", 256, 56, 48),
    34: _quant("tq1_0", 256, 54, 52),
    35: _quant("tq2_0", 256, 66, 64),
    39: _quant("mxfp4", 32, 17, 0, scale_type="float8_e8m0fnu"),
    40: _quant("nvfp4", 64, 36),
    41: _quant("q1_0", 128, 18),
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
    table = {2: _V2_TYPES, 3: TYPES}.get(ggjt_version, _V1_TYPES)
    return {id_: dtype for id_, dtype in table.items() if id_ <= 14}


def scales(raw: NDArray[np.uint8], dtype: DType) -> NDArray[np.uint8]:
    """The bytes of every block's scales, as [blocks, bytes]."""
    blocks, start = raw.reshape(-1, dtype.bits // 8), dtype.scales_at[0]
    if dtype.name == "iq1_m":  # Its one scale is spread over the top nibbles of four words.
        words = np.ascontiguousarray(blocks[:, start:]).view("<u2") >> 12
        return np.asarray((words << np.arange(0, 16, 4)).sum(1, keepdims=True), "<u2").view(np.uint8)
    width = len(dtype.scales_at) * BY_NAME[dtype.scale_type].bits // 8
    return np.ascontiguousarray(blocks[:, start : start + width].view(f"<u{width}")).view(np.uint8)


def can_dequantise(dtype: DType) -> bool:
    return bool(dtype.scales_at) or dtype.name == "nvfp4"


def dequantise(raw: NDArray[np.uint8], dtype: DType) -> NDArray[np.float32]:
    blocks = raw.reshape(-1, dtype.bits // 8)
    with np.errstate(all="ignore"):
        if dtype.name.endswith(("_v1", "_v2")):
            return np.ravel(_dequantise_legacy(blocks, dtype))
        import gguf

        return gguf.dequantize(blocks, gguf.GGMLQuantizationType[dtype.name.upper()]).reshape(-1)


def _dequantise_legacy(blocks: NDArray[np.uint8], dtype: DType) -> Any:
    factors: NDArray[Any] = scales(blocks, dtype).view(dtype.scale_type).astype(np.float32)
    step, bits = factors[:, :1], int(dtype.name[1])
    if bits == 8:
        return step * blocks[:, -32:].view(np.int8)
    nibbles = blocks[:, -16:]
    levels = np.stack((nibbles & 15, nibbles >> 4), axis=2 if dtype.name.endswith("_v1") else 1).reshape(-1, 32)
    if bits == 5:
        levels |= np.unpackbits(blocks[:, -20:-16], axis=1, bitorder="little") << 4
    has_minimum = len(dtype.scales_at) == 2
    return step * levels + factors[:, 1:] if has_minimum else step * (levels.view(np.int8) - np.int8(1 << bits - 1))
