"""Element types, and the bit patterns that mean NaN or Inf in each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class DType:
    """The element type of a stored tensor, under torch's name if torch has it.

    With the sign bit cleared, a value equal to `inf_pattern` is Inf and a larger one is NaN. An 8-bit type that has no
    Inf lists its `nan_bytes` instead. A complex element has two `components` of a real type.

    A quantised type is declared by the format that uses it. It packs `block` values into `bits`, with adjacent scales
    of `scale_type` at the byte offsets `scale_offsets`. `dequantise` turns an array of [blocks, bytes] into floats, and
    `gather_scales` is only for a type that scatters the bits of its scale over the block.
    """

    name: str
    bits: int
    inf_pattern: int | None = None
    nan_bytes: tuple[int, ...] = ()
    components: int = 1
    block: int = 1
    scale_type: str = "float16"
    scale_offsets: tuple[int, ...] = ()
    dequantise: "Callable[[Bytes, DType], NDArray[np.float32]] | None" = None
    gather_scales: Callable[[Bytes], Bytes] | None = None
    is_known: bool = True

    def size_bytes(self, elements: int) -> int:
        return elements // self.block * self.bits // 8

    @property
    def can_be_non_finite(self) -> bool:
        return self.inf_pattern is not None or bool(self.nan_bytes or self.scale_offsets)

    def scale_bytes(self, raw: Bytes) -> Bytes:
        """Extract the scales from whole quantised blocks, as an array of [blocks, bytes]."""
        blocks = raw.reshape(-1, self.bits // 8)
        if self.gather_scales:
            return self.gather_scales(blocks)
        start, width = self.scale_offsets[0], len(self.scale_offsets) * BY_NAME[self.scale_type].bits // 8
        return np.ascontiguousarray(blocks[:, start : start + width].view(f"<u{width}")).view(np.uint8)


BY_NAME = {
    dtype.name: dtype
    for dtype in (
        DType("bool", 8),
        *(DType(f"{kind}{bits}", bits) for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
        DType("float64", 64, 0x7FF0_0000_0000_0000),
        DType("float32", 32, 0x7F80_0000),
        DType("float16", 16, 0x7C00),
        DType("bfloat16", 16, 0x7F80),
        DType("complex64", 64, 0x7F80_0000, components=2),
        DType("complex128", 128, 0x7FF0_0000_0000_0000, components=2),
        DType("float8_e5m2", 8, 0x7C),
        DType("float8_e4m3fn", 8, nan_bytes=(0x7F, 0xFF)),
        DType("float8_e8m0fnu", 8, nan_bytes=(0xFF,)),
        DType("float8_e4m3fnuz", 8, nan_bytes=(0x80,)),
        DType("float8_e5m2fnuz", 8, nan_bytes=(0x80,)),
        DType("float6_e2m3", 6),
        DType("float6_e3m2", 6),
        DType("float4_e2m1", 4),
    )
}
