"""Parses and formats sizes, counts and dtypes as people write them.

Each `parse_` function raises a ValueError whose message can be shown to the user.
"""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

_NUMBER_AND_UNIT = re.compile(r"([1-9]\d{0,2}(?:[, _]\d{3})+(?:\.\d+)?|\d*\.?\d+)\s*([a-z]*)")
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


def _parse_quantity(text: str, units: dict[str, int]) -> Decimal | None:
    """Return the number in `text` multiplied by its unit, or None unless it is a number with one of these units."""
    match = _NUMBER_AND_UNIT.fullmatch(" ".join(text.lower().split()))
    if not match or match[2] not in units:
        return None
    return Decimal(re.sub("[, _]", "", match[1])) * units[match[2]]


def parse_size(text: str) -> int:
    """Parse `24GiB`, `24 GB` or `1.5g` into bytes. GB is decimal; GiB and a bare letter are binary."""
    size = _parse_quantity(text, _SIZE_UNITS)
    if size is None or not 1 <= size < 2**63:
        raise ValueError(f"{text!r} is not a size. Write it as 24GiB, 24 GB or 1.5g.")
    if size < 1024 and text.strip()[-1].isdigit():
        raise ValueError(
            f"{text!r} is not a size without its unit. Write it as {text.strip()}GiB or {text.strip()}MiB."
        )
    return int(size)


def parse_count(text: str, minimum: int = 1) -> int:
    """Parse `4096`, `4,096` or `4k` into a whole number of at least `minimum`. `k` stands for 1,024."""
    count = _parse_quantity(text, _COUNT_UNITS)
    if count is None or count != int(count) or not minimum <= count < 2**31:
        raise ValueError(f"{text!r} is not a whole number from {minimum} to two billion. Write it as 4096 or 4k.")
    return int(count)


def parse_counts(text: str) -> tuple[int, ...]:
    """Parse positive whole numbers that are separated by commas or spaces."""
    return tuple(parse_count(word) for word in text.replace(",", " ").split())


def parse_number(text: str) -> float:
    """Parse a finite number, such as `0.05` or `5e-2`."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{text!r} is not a number. Write it as 0.05 or 5e-2.")
    return number


def parse_alpha(text: str) -> float:
    """Parse a positive `lora_alpha`. A whole number is returned as an int, which is how PEFT writes it."""
    number = _parse_quantity(text, {"": 1})
    if number is None or not 0 < number < 2**31:
        raise ValueError(f"{text!r} is not a positive number. Write it as 32 or 0.5.")
    return int(number) if number == int(number) else float(number)


def parse_names(text: str) -> tuple[str, ...]:
    """Parse module names from `q_proj,v_proj` or a Python list. `all-linear` gives the empty tuple."""
    return tuple(name for name in re.findall(r"[\w.-]+", text) if name != "all-linear")


def parse_dtype(text: str) -> str:
    """Return torch's name for a floating-point dtype that is written as `bf16`, `half`, `torch.float32` and so on."""
    typed = text.strip().lower().removeprefix("torch.")
    for name, aliases in _DTYPE_ALIASES.items():
        if typed == name or typed in aliases:
            return name
    raise ValueError(f"{text!r} is not one of bf16, fp16 and fp32.")


def format_size(size_bytes: float) -> str:
    """Format a size to three significant figures in binary units, such as `1.50 GiB`."""
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if (value := size_bytes / 1024**power) >= 1:
            return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"
    return f"{size_bytes:.0f} B"


def format_exact_size(size_bytes: int) -> str:
    """Format a size without rounding, such as `24GiB`, so that `parse_size` returns the same number."""
    units = {"GiB": 1 << 30, "GB": 10**9, "MiB": 1 << 20, "MB": 10**6, "B": 1}
    return next(f"{size_bytes // scale}{unit}" for unit, scale in units.items() if not size_bytes % scale)


def format_count(count: float) -> str:
    """Format a number of parameters, such as `8.0B`."""
    for scale, unit in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")):
        if count >= scale:
            return f"{count / scale:.1f}{unit}"
    return f"{count:.0f}"


def format_shape(shape: Sequence[int]) -> str:
    return str(list(shape))


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, such as `1 tensor` or `1,200 tensors`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def abbreviated_list(names: Sequence[str], most: int = 3) -> str:
    """List the first few names and count the others, such as `a, b, c and 4 more`."""
    omitted_count = len(names) - most
    return ", ".join(names[:most]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")
