"""The buffers that an operation allocates for its own use, which its outputs do not show."""

import math
from typing import Any

import torch
from torch import Tensor

_aten = torch.ops.aten
_GPU_ATTENTION_BACKWARD = (
    _aten._scaled_dot_product_flash_attention_backward.default,
    _aten._scaled_dot_product_efficient_attention_backward.default,
)
_CPU_ATTENTION_BLOCKS = {
    _aten._scaled_dot_product_flash_attention_for_cpu.default: 1,
    _aten._scaled_dot_product_flash_attention_for_cpu_backward.default: 2,
}
"""How many blocks of scores each thread holds in the CPU's flash kernel. Backward has their gradient too."""


def sizes_bytes(func: Any, args: Any, inputs: list[Tensor], result: Any, device_type: str) -> list[int]:
    """Return the size of each buffer that the operation holds, beside its outputs, while it runs."""
    if func.namespace == "bitsandbytes" and func.__name__.startswith("gemm_4bit"):  # It dequantises the weight.
        return [math.prod(args[2]) * args[0].element_size()]
    if func is _aten._safe_softmax.default:  # The math kernel of SDPA looks for rows that are wholly masked.
        return [result.numel()]
    return _on_the_cpu(func, args, inputs, result) if device_type == "cpu" else _on_a_gpu(func, args, result)


def _on_a_gpu(func: Any, args: Any, result: Any) -> list[int]:
    if func is _aten._softmax_backward_data.default:  # It first multiplies the gradient by the output.
        return [args[1].nbytes]
    if func in _GPU_ATTENTION_BACKWARD:
        queries, keys = args[1:3]
        float32_sum = [4 * queries.numel()] if queries.element_size() == 2 else []  # For the queries' gradient.
        is_grouped = keys.shape[1] != queries.shape[1]  # Then each query head first gets its own keys' and values'.
        return [*float32_sum, *[queries.nbytes] * 2 * is_grouped]
    return []


def _on_the_cpu(func: Any, args: Any, inputs: list[Tensor], result: Any) -> list[int]:
    if func.namespace == "mkldnn" and func.__name__.startswith("_linear_pointwise"):
        # oneDNN's matmul copies an input that is transposed or has gaps, as the one for a weight's gradient is.
        return [] if args[0].is_contiguous() else [args[0].nbytes]
    if blocks := _CPU_ATTENTION_BLOCKS.get(func):
        queries, keys = args[blocks - 1 : blocks + 1]  # Backward's first argument is the output's gradient.
        return [blocks * _score_block_bytes(queries, keys) * torch.get_num_threads()]
    if torch.Tag.pointwise in func.tags and isinstance(result, Tensor):
        # The CPU first casts every operand to the widest dtype among them.
        floats = [each for each in inputs if each.is_floating_point() and each.dim()]
        widest = max((each.dtype for each in floats), key=lambda dtype: dtype.itemsize, default=torch.float32)
        return [each.numel() * widest.itemsize for each in floats if each.dtype != widest]
    return []


def _score_block_bytes(queries: Tensor, keys: Tensor) -> int:
    """Return the size of one such block, as ATen's `FlashAttentionKernel.cpp` has it: float32, and a 16-bit copy."""
    tokens = queries.shape[2]
    rows = min(tokens, 256 if tokens >= 768 else 64 if tokens >= 192 else 32)
    return rows * min(keys.shape[2], 512) * (6 if queries.element_size() == 2 else queries.element_size())
