"""The lengths of a dataset's examples, packed into one 64-bit integer each."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

_BITS = 21
MAX_EXAMPLE_TOKENS = (1 << _BITS) - 1


def pack(longer: int, shorter: int, prompt: int) -> int:
    """Return an example's three token counts as bit fields of one integer, which sorts by `longer` first.

    `longer` and `shorter` are the lengths of a preference pair's sequences. For a single sequence, both are its length.
    """
    return longer << 2 * _BITS | shorter << _BITS | prompt


@dataclass(frozen=True)
class Lengths:
    """The token counts of some examples, the longest example first. Each has one integer, made by `pack`."""

    packed: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.packed)

    @property
    def longer(self) -> NDArray[np.int64]:
        return self.packed >> 2 * _BITS

    @property
    def shorter(self) -> NDArray[np.int64]:
        return self.packed >> _BITS & MAX_EXAMPLE_TOKENS

    def with_prompts_under(self, tokens: int) -> Self:
        """Return the examples that have something left to learn from when they are cut to this length."""
        return type(self)(self.packed[self.packed & MAX_EXAMPLE_TOKENS < tokens])
