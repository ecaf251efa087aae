"""Finds scales that no quantiser writes: zeros that erase a weight, and negative values."""

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import JoinedTensor
from weighbridge.engine.checkpoints.quantisation.layers import Layer, is_fp8
from weighbridge.engine.checkpoints.quantisation.methods.method import Method, group_size_of
from weighbridge.engine.checkpoints.quantisation.sampling import SAMPLE_ELEMENTS, first_bytes
from weighbridge.engine.checkpoints.values import raw_blocks, read_values, value_blocks

from .problem import QUANTISE_AGAIN, Problem, counted, layers_where


def check_scale_values(method: Method, layers: list[Layer]) -> Job[list[Problem]]:
    """Read the start of each scale, and more of a layer only where that holds a zero."""
    if not (wrong := (yield from layers_where(lambda layer: _first_fault(method, layer), layers))):
        return []
    fault = _first_fault(method, wrong[0])
    assert fault
    scale, cause = fault
    message = f"The scales of {counted(wrong)} are impossible: {scale.name} {cause}."
    return [Problem(Finding("error", Code.BAD_SCALES, scale.file, message, QUANTISE_AGAIN, scale.name))]


def _first_fault(method: Method, layer: Layer) -> tuple[JoinedTensor, str] | None:
    for leaf in method.scale_leaves:
        scale = layer.tensors.get(leaf)
        if not scale or not scale.elements or not (scale.dtype.inf_pattern or is_fp8(scale.dtype)):
            continue  # Integer and exponent-only scales have neither a zero nor a sign.
        if "input" in leaf and layer.experts_module:
            continue  # An expert that calibration never reached has no input scale to speak of.
        bits, sign = first_bytes(scale).view(f"<u{scale.dtype.bits // 8}"), 1 << (scale.dtype.bits - 1)
        if int(bits.min()) > 0 and int(bits.max()) < sign:
            continue
        if not method.allows_negative_scales(layer) and any((block < 0).any() for block in value_blocks(scale)):
            return scale, "holds negative values"
        if layer.codes and not bits.all() and _erases_codes(scale, layer.codes):
            return scale, "is zero where the codes are not, so those weights load as zeros"
    return None


def _erases_codes(scale: JoinedTensor, codes: JoinedTensor) -> bool:
    """Return whether zero scales belong to weights that are not zero. A pruned row or block may have one."""
    is_unpacked = is_fp8(codes.dtype) or codes.dtype.name == "int8"
    if is_unpacked and len(codes.shape) == 2 and len(scale.shape) in (1, 2) and scale.elements <= SAMPLE_ELEMENTS:
        return _has_codes_under(read_values(scale).reshape(scale.shape[0], -1) == 0, codes)
    if any(block.any() for block in value_blocks(scale)):
        return False
    return len(np.unique(first_bytes(codes))) > 16  # The codes of a weight that is all zeros repeat a few bytes.


def _has_codes_under(is_zero: NDArray[np.bool_], codes: JoinedTensor) -> bool:
    """Return whether any of the blocks that `is_zero` marks holds a code other than zero."""
    rows, columns = (
        np.arange(length) // group_size_of(length, count)
        for length, count in zip(codes.shape, is_zero.shape, strict=True)
    )
    start = 0
    for raw in raw_blocks(codes):
        positions = start + np.flatnonzero(raw & 0x7F)
        if is_zero[rows[positions // len(columns)], columns[positions % len(columns)]].any():
            return True
        start += raw.size
    return False
