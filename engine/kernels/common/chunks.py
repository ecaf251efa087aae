"""Splits tokens into chunks, and chooses the chunk size."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

import torch

from weighbridge.engine.util.integers import ceil_div, rounded_up

ChunkTokens = int | Literal["auto", "arctic"] | None
WorkingBytes = Callable[[int], int]
"""Maps a chunk size in tokens to a kernel's working set: the bytes that it needs besides its inputs and results."""

ALIGNMENT = 128
"""Chunks and tiles on a GPU begin at multiples of this. At other offsets cuBLAS cannot use its fastest kernels."""


def split(length: int, chunk_size: int) -> Iterator[slice]:
    """Yield consecutive slices that cover `range(length)`. Only the last may be shorter than `chunk_size`."""
    return (slice(start, min(start + chunk_size, length)) for start in range(0, length, chunk_size))


def arctic_tokens(tokens: int, hidden: int) -> int:
    """Return the chunk size that DeepSpeed's tiled MLP uses: that of ⌈tokens / hidden⌉ equal chunks."""
    chunks = max(1, ceil_div(tokens, hidden))
    return ceil_div(tokens, chunks)


def auto_mlp_tokens(weight_elements: int, dtype: torch.dtype, device_type: str, *, trained: bool = False) -> int:
    """Return the smallest chunk size at which an MLP runs near full speed.

    16-bit matmuls need more tokens than float32 ones, because they either are faster or must first cast their weights.
    Trained weights need more again, since every chunk makes a pass over their float32 gradient sums.
    """
    min_tokens = 2048 if device_type != "cpu" else 1024 // min(dtype.itemsize, 4)
    return _near_full_speed(min_tokens * (2 if trained else 1), weight_elements, device_type)


def auto_loss_tokens(weight_elements: int, logits_dtype: torch.dtype, device_type: str) -> int:
    """Return the default chunk size for the fused loss.

    It is no larger than the MLP's, because a token's logits are tens of times the size of its MLP activations.
    """
    min_tokens = 1024 if device_type != "cpu" else 1024 // min(logits_dtype.itemsize, 4)
    return _near_full_speed(min_tokens, weight_elements, device_type)


def auto_norm_tokens(width: int, device_type: str) -> int:
    """Return the default chunk size for a norm, which stays in a CPU's cache or keeps a GPU busy between launches."""
    return rounded_up(ceil_div(2**19 if device_type == "cpu" else 2**24, width), ALIGNMENT)


def auto_experts_tokens(experts: int, experts_per_token: int, device_type: str) -> int:
    """Return the default chunk size for a mixture of experts.

    Every chunk reads all the experts' weights, so it has to give each expert enough tokens to outweigh that.
    """
    min_tokens, tokens_per_expert = (512, 256) if device_type == "cpu" else (2048, 256)
    return max(min_tokens, rounded_up(ceil_div(tokens_per_expert * experts, experts_per_token), ALIGNMENT))


def auto_query_tokens(device_type: str, *, holds_scores: bool) -> int:
    """Return the number of queries in a tile of attention. Scores take far more memory than a mask: a row per head."""
    return ALIGNMENT if holds_scores else 512 if device_type == "cpu" else 1024


def _near_full_speed(chunk_tokens: int, weight_elements: int, device_type: str) -> int:
    """Double `chunk_tokens` until one matmul does enough work to outweigh the overhead of a call.

    The starting value already outweighs the cost of reading the weights, so only small weights need doubling.
    """
    min_multiply_adds = 2**27 if device_type == "cpu" else 2**33
    while chunk_tokens * max(weight_elements, 1) < min_multiply_adds:
        chunk_tokens *= 2
    return chunk_tokens


@dataclass(frozen=True, slots=True)
class ChunkPolicy:
    """The user's choice of chunk size: a number of tokens, "auto", "arctic", or a memory budget."""

    chunk_tokens: ChunkTokens = None
    budget_bytes: int | None = None

    def __post_init__(self) -> None:
        if self.chunk_tokens is not None and self.budget_bytes is not None:
            raise ValueError("Give chunk_tokens or budget_bytes, not both.")
        if isinstance(self.chunk_tokens, Integral) and self.chunk_tokens is not True and self.chunk_tokens > 0:
            object.__setattr__(self, "chunk_tokens", int(self.chunk_tokens))  # It may be a numpy integer.
        elif self.chunk_tokens not in (None, "auto", "arctic"):
            raise ValueError(f"chunk_tokens must be a positive int, 'auto' or 'arctic', not {self.chunk_tokens!r}.")
        if self.budget_bytes is not None and not isinstance(self.budget_bytes, Real):
            raise TypeError(f"budget_bytes must be a number of bytes, such as 2**30, not {self.budget_bytes!r}.")

    @property
    def name(self) -> str:
        """Return the policy's name for the log: "budget", "fixed", "auto" or "arctic"."""
        if self.budget_bytes is not None:
            return "budget"
        return "fixed" if isinstance(self.chunk_tokens, int) else self.chunk_tokens or "auto"

    def choose(self, tokens: int, *, hidden: int, auto: int, working_bytes: WorkingBytes) -> int:
        """Return the chunk size for a call on `tokens` tokens. `auto` is the size that the "auto" policy uses."""
        if self.budget_bytes is not None:
            if self.budget_bytes < (min_bytes := working_bytes(1)):
                raise ValueError(
                    f"budget_bytes={self.budget_bytes:,} is too small for a single token: "
                    f"the minimum here is {min_bytes:,} bytes."
                )
            chunk_tokens = bisect_right(range(1, tokens + 1), self.budget_bytes, key=working_bytes)
        elif isinstance(self.chunk_tokens, int):
            chunk_tokens = self.chunk_tokens
        else:
            chunk_tokens = arctic_tokens(tokens, hidden) if self.chunk_tokens == "arctic" else auto
        return max(1, min(chunk_tokens, tokens))
