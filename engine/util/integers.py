"""Arithmetic on sizes that is exact at any magnitude."""


def ceil_div(dividend: int, divisor: int) -> int:
    return -(dividend // -divisor)


def rounded_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple
