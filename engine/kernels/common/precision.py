"""Which dtype and which library multiply fastest here."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from . import dry_run

_CLEAR_WIN = 1.4  # The routes that matter differ by two times or more, so noise does not decide.


def onednn_linear(x: Tensor, weight: Tensor) -> Tensor:
    """x · weightᵀ through oneDNN, which torch itself never chooses for float32."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")
    return product


def _seconds(multiply: Callable[[Tensor, Tensor], Tensor], dtype: torch.dtype) -> float:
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
    """Without instructions for a 16-bit type, casting up and multiplying in float32 is 3 to 100 times as fast."""
    return _CLEAR_WIN * _seconds(torch.nn.functional.linear, torch.float32) < _seconds(
        torch.nn.functional.linear, dtype
    )


@cache
def cpu_prefers_onednn() -> bool:
    """MKL, which torch uses for float32, can leave half of an AMD processor's speed unused."""
    try:
        return _CLEAR_WIN * _seconds(onednn_linear, torch.float32) < _seconds(torch.nn.functional.linear, torch.float32)
    except (AttributeError, RuntimeError):  # This torch was built without oneDNN.
        return False


def autocast_dtype(device_type: str) -> torch.dtype | None:
    enabled = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    return torch.get_autocast_dtype(device_type) if enabled else None


@dataclass(frozen=True, slots=True)
class Precision:
    """`dtype` is what torch would multiply in, and `work` what we do: that of the products and the chunk buffers."""

    dtype: torch.dtype
    work: torch.dtype
    device_type: str
    onednn: bool
    autocast: bool

    @classmethod
    def choose(cls, dtype: torch.dtype, device_type: str) -> "Precision":
        autocast = None if dtype == torch.float64 else autocast_dtype(device_type)
        dtype, device_type = autocast or dtype, dry_run.device_kind(device_type)
        cpu = device_type == "cpu"
        work = torch.float32 if cpu and dtype.itemsize == 2 and cpu_prefers_float32(dtype) else dtype
        return cls(dtype, work, device_type, cpu and work == torch.float32 and cpu_prefers_onednn(), bool(autocast))

    @property
    def sums(self) -> torch.dtype:
        """Gradients are summed over chunks in float32 at least: in bfloat16 the error grows with every chunk."""
        return torch.promote_types(self.work, torch.float32)

    @property
    def casts_by_tile(self) -> bool:
        """Whether a weight of another dtype is cast a tile at a time, as it is used, rather than whole."""
        return self.device_type == "cpu" and self.work == self.sums

    def adapter_dtype(self, stored: torch.dtype) -> torch.dtype:
        """A young LoRA's values underflow float16, so there it keeps its own dtype, as it does in PEFT."""
        return torch.promote_types(stored, self.work) if self.work == torch.float16 and not self.autocast else self.work
