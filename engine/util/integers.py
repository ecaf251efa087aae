"""Integer arithmetic for sizes, which stays exact where floats would round."""


def ceil_div(dividend: int, divisor: int) -> int:
    return -(dividend // -divisor)


def rounded_up(size: int, multiple: int) -> int:
    """Round `size` up to a multiple of `multiple`."""
    return ceil_div(size, multiple) * multiple
