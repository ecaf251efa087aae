"""What an operation takes from the allocator for its own use, which its outputs do not show."""

import math
from typing import Any

import torch
from torch import Tensor

_aten = torch.ops.aten
_GPU_ATTENTION = (
    _aten._scaled_dot_product_flash_attention_backward.default,
    _aten._scaled_dot_product_efficient_attention_backward.default,
)


def size_bytes(func: Any, args: Any, inputs: list[Tensor], result: Any, device_type: str) -> int:
    if func.namespace == "bitsandbytes" and func.__name__.startswith("gemm_4bit"):  # It unpacks the weight.
        return int(math.prod(args[2]) * args[0].element_size())
    if func.namespace == "mkldnn" and func.__name__.startswith("_linear_pointwise"):
        # oneDNN's product copies an input that is transposed or has gaps, as the one for a weight's gradient is.
        return 0 if args[0].is_contiguous() else int(args[0].nbytes)
    if func in _GPU_ATTENTION:  # The queries' gradient is summed in float32, and grouped heads get one each.
        queries, keys = args[1:3]
        return int(queries.numel() * (4 + 2 * queries.element_size() * (keys.shape[1] != queries.shape[1])))
    if device_type == "cpu" and torch.Tag.pointwise in func.tags and isinstance(result, Tensor):
        # The CPU casts every operand to the common type first, and its result too if that is stored in another.
        common = max(
            (each.dtype for each in inputs if each.is_floating_point() and each.dim()), key=_width, default=None
        )
        cast = [each for each in inputs if each.is_floating_point() and each.dim() and each.dtype != common]
        return sum(each.numel() for each in cast) * _width(common) if common else 0
    return 0


def _width(dtype: torch.dtype) -> int:
    return dtype.itemsize
