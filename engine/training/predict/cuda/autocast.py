"""Adds to the CPU's autocast the operations that only CUDA's runs in float32.

The lists are the parts of `AT_FORALL_FP32` and `AT_FORALL_FP32_SET_OPT_DTYPE`, in ATen's autocast_mode.h, that language
models use.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from weighbridge.engine.kernels.common import dry_run

_aten = torch.ops.aten
_AUTOCAST_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)
_WITH_FLOAT32_INPUTS = (
    *(getattr(_aten, name).default for name in ("exp", "expm1", "log", "log1p", "log2", "reciprocal", "rsqrt")),
    *(getattr(_aten, name).default for name in ("softplus", "layer_norm", "rms_norm", "group_norm", "logsumexp")),
    _aten.pow.Tensor_Scalar,
    _aten.pow.Tensor_Tensor,
)
_WITH_FLOAT32_RESULT = (
    _aten.softmax.int,
    _aten.log_softmax.int,
    _aten.cumsum.default,
    _aten.cumprod.default,
    _aten.sum.default,
    _aten.sum.dim_IntList,
    _aten.linalg_vector_norm.default,
)


def _is_16_bit(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)


def _cast_inputs(op: Any, *args: Any, **kwargs: Any) -> Any:
    return op(*(each.float() if _is_16_bit(each) else each for each in args), **kwargs)


def _ask_for_float32(op: Any, *args: Any, **kwargs: Any) -> Any:
    position = [each.name for each in op._schema.arguments].index("dtype")
    if _is_16_bit(args[0]) and len(args) <= position and kwargs.get("dtype") is None:
        kwargs["dtype"] = torch.float32
    return op(*args, **kwargs)


def _kernel(rule: Callable[..., Any], op: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST_KEY):
        return rule(op, *args, **kwargs) if dry_run.is_active() else op(*args, **kwargs)


@contextmanager
def float32_rules() -> Iterator[None]:
    """Apply CUDA's float32 rules to dry runs under the CPU's autocast, inside the block."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        for rule, ops in ((_cast_inputs, _WITH_FLOAT32_INPUTS), (_ask_for_float32, _WITH_FLOAT32_RESULT)):
            for op in ops:
                library.impl(op, partial(_kernel, rule, op), "AutocastCPU")
        yield
