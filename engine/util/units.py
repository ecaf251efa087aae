"""Sizes, counts and dtypes as people type and read them."""

import re
from collections.abc import Sequence
from decimal import Decimal

_QUANTITY = re.compile(r"([1-9]\d{0,2}(?:[, _]\d{3})+(?:\.\d+)?|\d*\.?\d+)\s*([a-z]*)")
_SIZE_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_COUNT_UNITS = {"": 1, "k": 1024, "m": 1024**2}
_DTYPE_ALIASES = {
    "bfloat16": ("bf16",),
    "float16": ("fp16", "f16", "half"),
    "float32": ("fp32", "f32", "float"),
}
DTYPES = tuple(_DTYPE_ALIASES)


def _quantity(text: str, units: dict[str, int]) -> Decimal | None:
    match = _QUANTITY.fullmatch(" ".join(text.lower().split()))
    if not match or match[2] not in units:
        return None
    return Decimal(re.sub("[, _]", "", match[1])) * units[match[2]]


def parse_size(text: str) -> int:
    """Bytes from `24GiB`, `24 GB` or `1.5g`. GB is decimal; GiB and a bare letter are binary."""
    size = _quantity(text, _SIZE_UNITS)
    if size is None or not 1 <= size < 2**63:
        raise ValueError(f"{text!r} is not a size. Write it as 24GiB, 24 GB or 1.5g.")
    if size < 1024 and text.strip()[-1].isdigit():
        raise ValueError(
            f"{text!r} is not a size without its unit. Write it as {text.strip()}GiB or {text.strip()}MiB."
        )
    return int(size)


def parse_count(text: str) -> int:
    """A positive whole number from `4096`, `4,096` or `4k`, where k is 1,024."""
    count = _quantity(text, _COUNT_UNITS)
    if count is None or count != int(count) or not 1 <= count < 2**31:
        raise ValueError(f"{text!r} is not a whole number from 1 to two billion. Write it as 4096 or 4k.")
    return int(count)


def parse_alpha(text: str) -> float:
    """A whole number stays one, as PEFT writes it."""
    number = _quantity(text, {"": 1})
    if number is None or not 0 < number < 2**31:
        raise ValueError(f"{text!r} is not a positive number. Write it as 32 or 0.5.")
    return int(number) if number == int(number) else float(number)


def parse_names(text: str) -> tuple[str, ...]:
    """From `q_proj,v_proj`, or a list as Python has it. `all-linear` is the same as none."""
    return tuple(name for name in re.findall(r"[\w.-]+", text) if name != "all-linear")


def parse_dtype(text: str) -> str:
    typed = text.strip().lower().removeprefix("torch.")
    for name, aliases in _DTYPE_ALIASES.items():
        if typed == name or typed in aliases:
            return name
    raise ValueError(f"{text!r} is not one of bf16, fp16 and fp32.")


def format_size(size_bytes: float) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if (value := size_bytes / 1024**power) >= 1:
            return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"
    return f"{size_bytes:.0f} B"


def format_count(count: float) -> str:
    for scale, unit in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")):
        if count >= scale:
            return f"{count / scale:.1f}{unit}"
    return f"{count:.0f}"


def format_shape(shape: Sequence[int]) -> str:
    return str(list(shape))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 3) -> str:
    """`a, b, c and 4 more`."""
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")
