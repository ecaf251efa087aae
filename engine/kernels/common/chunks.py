"""How many tokens go into a chunk."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

import torch

from weighbridge.engine.util.integers import ceil_div

from . import dry_run

ChunkTokens = int | Literal["auto", "arctic"] | None
WorkingBytes = Callable[[int], int]
"""What a kernel holds besides its inputs and its results, for a chunk of so many tokens."""


def split(tokens: int, chunk_tokens: int) -> list[slice]:
    """Consecutive chunks, with the remainder last."""
    starts = range(0, tokens, chunk_tokens)
    return [slice(start, min(start + chunk_tokens, tokens)) for start in (starts[:1] if dry_run.is_on() else starts)]


def arctic_tokens(tokens: int, hidden: int) -> int:
    """DeepSpeed's rule: ⌈tokens / hidden⌉ chunks of equal size."""
    chunks = max(1, ceil_div(tokens, hidden))
    return ceil_div(tokens, chunks)


def auto_mlp_tokens(weight_elements: int, dtype: torch.dtype, device_type: str, *, trained: bool = False) -> int:
    """16-bit products are either faster or must cast their weights, so they need more tokens than float32.

    Trained weights need more again, since every chunk makes a pass over their float32 sums.
    """
    least = 2048 if device_type != "cpu" else 1024 // min(dtype.itemsize, 4)
    return _near_full_speed(least * (2 if trained else 1), weight_elements, device_type)


def auto_loss_tokens(weight_elements: int, logits_dtype: torch.dtype, device_type: str) -> int:
    """A token's logits are tens of times the size of its MLP activations, so the chunk is kept smaller."""
    least = 1024 if device_type != "cpu" else 1024 // min(logits_dtype.itemsize, 4)
    return _near_full_speed(least, weight_elements, device_type)


def _near_full_speed(chunk_tokens: int, weight_elements: int, device_type: str) -> int:
    """`chunk_tokens` pays for streaming the weights past a chunk. Small weights need more, to pay for the call."""
    multiply_adds = 2**27 if device_type == "cpu" else 2**33
    while chunk_tokens * max(weight_elements, 1) < multiply_adds:
        chunk_tokens *= 2
    return chunk_tokens


@dataclass(frozen=True, slots=True)
class ChunkPolicy:
    chunk_tokens: ChunkTokens = None
    budget_bytes: int | None = None

    def __post_init__(self) -> None:
        if self.chunk_tokens is not None and self.budget_bytes is not None:
            raise ValueError("Give chunk_tokens or budget_bytes, not both.")
        if isinstance(self.chunk_tokens, Integral) and self.chunk_tokens is not True and self.chunk_tokens > 0:
            object.__setattr__(self, "chunk_tokens", int(self.chunk_tokens))  # It may be numpy's.
        elif self.chunk_tokens not in (None, "auto", "arctic"):
            raise ValueError(f"chunk_tokens must be a positive int, 'auto' or 'arctic', not {self.chunk_tokens!r}.")
        if self.budget_bytes is not None and not isinstance(self.budget_bytes, Real):
            raise TypeError(f"budget_bytes must be a number of bytes, such as 2**30, not {self.budget_bytes!r}.")

    @property
    def name(self) -> str:
        if self.budget_bytes is not None:
            return "budget"
        return "fixed" if isinstance(self.chunk_tokens, int) else self.chunk_tokens or "auto"

    def choose(self, tokens: int, *, hidden: int, auto: int, working_bytes: WorkingBytes) -> int:
        if self.budget_bytes is not None:
            if self.budget_bytes < (least := working_bytes(1)):
                raise ValueError(
                    f"budget_bytes={self.budget_bytes:,} is too small for a single token: "
                    f"the minimum here is {least:,} bytes."
                )
            wanted = bisect_right(range(1, tokens + 1), self.budget_bytes, key=working_bytes)
        elif isinstance(self.chunk_tokens, int):
            wanted = self.chunk_tokens
        else:
            wanted = arctic_tokens(tokens, hidden) if self.chunk_tokens == "arctic" else auto
        return max(1, min(wanted, tokens))
