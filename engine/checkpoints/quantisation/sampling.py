"""Reads the start of a tensor, which is enough to tell codes from weights and scales from zeros."""

import numpy as np

from weighbridge.engine.checkpoints.checkpoint import JoinedTensor
from weighbridge.engine.checkpoints.dtypes import Bytes
from weighbridge.engine.checkpoints.stored import open_value_reader
from weighbridge.engine.checkpoints.values import decode_values, is_decodable

SAMPLE_ELEMENTS = 1 << 14
_MIN_MEDIAN_OF_CODES = 2.0
"""Codes are spread over their type's range, to 127 or 448. A trained layer's weights are mostly far below 1."""


def first_bytes(tensor: JoinedTensor) -> Bytes:
    """Return the bytes of the tensor's first `SAMPLE_ELEMENTS` values, in the order in which they are stored."""
    shard, stored = tensor.pieces[0].shard, tensor.pieces[0].stored
    raw = np.empty(min(stored.span_bytes, stored.dtype.size_bytes(min(stored.elements, SAMPLE_ELEMENTS))), np.uint8)
    with open_value_reader(shard.path) as reader:
        reader.fill(raw.data, stored.offset_bytes)
    return raw


def holds_unscaled_codes(weight: JoinedTensor) -> bool:
    """Return whether a weight's values are FP8 or int8 codes that still need their scales, whatever its dtype."""
    if not weight.elements or not is_decodable(weight.dtype):
        return False
    values = decode_values(first_bytes(weight), weight.dtype)
    if 2 * np.count_nonzero(np.abs(values) > _MIN_MEDIAN_OF_CODES) <= values.size or not np.isfinite(values).all():
        return False
    in_four_bits = np.frexp(values)[0] * 16  # FP8 has at most four significant bits.
    is_on_a_grid = any((each == each.round()).all() for each in (values, in_four_bits))
    return is_on_a_grid and values.min() < 0 < values.max()
