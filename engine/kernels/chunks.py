"""How many tokens go into a chunk."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

import torch

ChunkTokens = int | Literal["auto", "arctic"] | None


@dataclass(frozen=True, slots=True)
class WorkingSet:
    """What a kernel holds besides its inputs and its results."""

    fixed_bytes: int
    bytes_per_token: int

    def size_bytes(self, chunk_tokens: int) -> int:
        return self.fixed_bytes + chunk_tokens * self.bytes_per_token

    def tokens_within(self, budget_bytes: int) -> int:
        if budget_bytes < (least := self.size_bytes(1)):
            raise ValueError(
                f"budget_bytes={budget_bytes:,} is too small for a single token: the minimum here is {least:,} bytes."
            )
        return (budget_bytes - self.fixed_bytes) // self.bytes_per_token


def split(tokens: int, chunk_tokens: int) -> list[slice]:
    """Consecutive chunks, with the remainder last."""
    return [slice(start, min(start + chunk_tokens, tokens)) for start in range(0, tokens, chunk_tokens)]


def arctic_tokens(tokens: int, hidden: int) -> int:
    """DeepSpeed's rule: ⌈tokens / hidden⌉ chunks of equal size."""
    chunks = max(1, -(tokens // -hidden))
    return -(tokens // -chunks)


def auto_tokens(weight_elements: int, dtype: torch.dtype, device_type: str) -> int:
    """The smallest power of two that keeps the products near full speed.

    A chunk needs enough tokens to pay for streaming the weights past it, and enough multiply-adds to pay for the
    call. 16-bit products are either faster or must cast their weights, so they need more tokens than float32.
    """
    if device_type == "cpu":
        chunk_tokens, multiply_adds = (512 if dtype.itemsize == 2 else 256), 2**27
    else:
        chunk_tokens, multiply_adds = 2048, 2**33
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

    def choose(self, tokens: int, *, hidden: int, auto: int, working_set: WorkingSet) -> int:
        if self.budget_bytes is not None:
            wanted = working_set.tokens_within(int(self.budget_bytes))
        elif isinstance(self.chunk_tokens, int):
            wanted = self.chunk_tokens
        else:
            wanted = arctic_tokens(tokens, hidden) if self.chunk_tokens == "arctic" else auto
        return max(1, min(wanted, tokens))
