"""Chooses the dtypes that the kernels compute in and, on a CPU, the fastest library for matmuls."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import linear

from . import dry_run

# An alternative is chosen only if it is this much faster. Real gains are 2× or more, so noise does not decide.
_MIN_SPEEDUP = 1.4


def onednn_linear(x: Tensor, weight: Tensor) -> Tensor:
    """Return x · weightᵀ, computed by oneDNN, which torch itself never chooses for float32."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")
    return product


def _matmul_seconds(multiply: Callable[[Tensor, Tensor], Tensor], dtype: torch.dtype) -> float:
    """Time `multiply` on small CPU matrices of `dtype`, and return the best of several runs."""
    x, weight = torch.ones(128, 512, dtype=dtype, device="cpu"), torch.ones(512, 512, dtype=dtype, device="cpu")
    timings = []
    with torch.autocast("cpu", enabled=False):
        for _ in range(7):
            start = time.perf_counter()
            multiply(x, weight)
            timings.append(time.perf_counter() - start)
    return min(timings)


@cache
def cpu_prefers_float32(dtype: torch.dtype) -> bool:
    """Measure whether this CPU multiplies clearly faster in float32 than in the 16-bit `dtype`.

    On a CPU without instructions for that dtype, casting up to float32 is 3 to 100 times as fast.
    """
    return _MIN_SPEEDUP * _matmul_seconds(linear, torch.float32) < _matmul_seconds(linear, dtype)


@cache
def cpu_prefers_onednn() -> bool:
    """Measure whether oneDNN multiplies float32 matrices clearly faster than torch's default library.

    That default, MKL, can run at half the possible speed on AMD processors.
    """
    try:
        return _MIN_SPEEDUP * _matmul_seconds(onednn_linear, torch.float32) < _matmul_seconds(linear, torch.float32)
    except (AttributeError, RuntimeError):  # This torch was built without oneDNN.
        return False


def autocast_dtype(device_type: str) -> torch.dtype | None:
    """Return the dtype of the active autocast for this device type, or None if autocast is off."""
    enabled = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    return torch.get_autocast_dtype(device_type) if enabled else None


@dataclass(frozen=True, slots=True)
class Precision:
    """The dtypes and the matmul library for one call of a kernel.

    `dtype` is what torch would multiply in. `work_dtype` is what the kernel multiplies in and keeps its chunk buffers
    in, which on some CPUs is float32 for a 16-bit `dtype`. `onednn` says whether matmuls go through oneDNN.
    """

    dtype: torch.dtype
    work_dtype: torch.dtype
    device_type: str
    onednn: bool
    autocast: bool

    @classmethod
    def choose(cls, dtype: torch.dtype, device_type: str) -> "Precision":
        """Choose the precision for operands of `dtype`, allowing for autocast and for the CPU's measured speed."""
        autocast = None if dtype == torch.float64 else autocast_dtype(device_type)
        dtype, device_type = autocast or dtype, dry_run.effective_device_type(device_type)
        is_cpu = device_type == "cpu"
        work_dtype = torch.float32 if is_cpu and dtype.itemsize == 2 and cpu_prefers_float32(dtype) else dtype
        onednn = is_cpu and work_dtype == torch.float32 and cpu_prefers_onednn()
        return cls(dtype, work_dtype, device_type, onednn, bool(autocast))

    @property
    def sum_dtype(self) -> torch.dtype:
        """Return the dtype in which gradients are summed over chunks.

        It is float32 at least, because in bfloat16 the error would grow with every chunk.
        """
        return torch.promote_types(self.work_dtype, torch.float32)

    @property
    def casts_by_tile(self) -> bool:
        """Return whether a weight of another dtype is cast one tile at a time, as it is used, rather than whole."""
        return self.device_type == "cpu" and self.work_dtype == self.sum_dtype

    def adapter_dtype(self, stored_dtype: torch.dtype) -> torch.dtype:
        """Return the dtype to compute a LoRA adapter in, given the dtype of its weights.

        Early in training its values underflow float16, so in a float16 model it keeps its own dtype, as in PEFT.
        """
        if self.work_dtype == torch.float16 and not self.autocast:
            return torch.promote_types(stored_dtype, self.work_dtype)
        return self.work_dtype
