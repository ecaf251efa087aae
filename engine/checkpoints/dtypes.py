"""Element types, and the bit patterns that are not finite in each."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class DType:
    """`name` is torch's. With the sign bit cleared, a value equal to `inf_bits` is Inf and a larger one is NaN.

    Types with no Inf list their NaN bytes instead. A complex element is two `lanes` of a real type. A quantised type
    packs a `block` of values into its `bits`, with a scale of `scale_type` at each of the bytes `scales_at`.
    """

    name: str
    bits: int
    inf_bits: int | None = None
    nan_bytes: tuple[int, ...] = ()
    lanes: int = 1
    block: int = 1
    scale_type: str = "float16"
    scales_at: tuple[int, ...] = ()

    def size_bytes(self, elements: int) -> int:
        return elements // self.block * self.bits // 8

    @property
    def can_be_non_finite(self) -> bool:
        return self.inf_bits is not None or bool(self.nan_bytes or self.scales_at)


BY_SAFETENSORS_NAME = {
    "BOOL": DType("bool", 8),
    **{f"I{bits}": DType(f"int{bits}", bits) for bits in (8, 16, 32, 64)},
    **{f"U{bits}": DType(f"uint{bits}", bits) for bits in (8, 16, 32, 64)},
    "F64": DType("float64", 64, 0x7FF0_0000_0000_0000),
    "F32": DType("float32", 32, 0x7F80_0000),
    "F16": DType("float16", 16, 0x7C00),
    "BF16": DType("bfloat16", 16, 0x7F80),
    "C64": DType("complex64", 64, 0x7F80_0000, lanes=2),
    "F8_E5M2": DType("float8_e5m2", 8, 0x7C),
    "F8_E4M3": DType("float8_e4m3fn", 8, nan_bytes=(0x7F, 0xFF)),
    "F8_E8M0": DType("float8_e8m0fnu", 8, nan_bytes=(0xFF,)),
    "F8_E4M3FNUZ": DType("float8_e4m3fnuz", 8, nan_bytes=(0x80,)),
    "F8_E5M2FNUZ": DType("float8_e5m2fnuz", 8, nan_bytes=(0x80,)),
    "F6_E2M3": DType("float6_e2m3", 6),
    "F6_E3M2": DType("float6_e3m2", 6),
    "F4": DType("float4_e2m1", 4),
}
BY_NAME = {dtype.name: dtype for dtype in BY_SAFETENSORS_NAME.values()} | {
    "complex128": DType("complex128", 128, 0x7FF0_0000_0000_0000, lanes=2)
}
