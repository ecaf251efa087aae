"""Lazy tensors, whose values are read from a file or computed only when they are needed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.checkpoints.checkpoint import JoinedTensor
from weighbridge.engine.checkpoints.dtypes import BY_NAME, DType
from weighbridge.engine.checkpoints.values import value_blocks
from weighbridge.engine.writing.shards import OutputTensor, cast, to_output_tensor

Floats = NDArray[Any]
Shape = tuple[int, ...]
FLOAT32 = BY_NAME["float32"]


@dataclass(frozen=True, slots=True)
class LazyArray:
    """A named tensor whose values are produced on demand.

    `blocks` yields the values in order, in whole rows. `stored` is the tensor in the file, and is set only while the
    values are unchanged, so that writing can copy its bytes.
    """

    name: str
    shape: Shape
    dtype: DType
    blocks: Callable[[], Iterator[Floats]]
    stored: JoinedTensor | None = None

    @classmethod
    def from_stored(cls, tensor: JoinedTensor) -> "LazyArray":
        return cls(tensor.name, tensor.shape, tensor.dtype, partial(value_blocks, tensor), tensor)

    @classmethod
    def from_function(cls, name: str, shape: Shape, compute: Callable[[], Floats]) -> "LazyArray":
        """Make a float32 array whose values come from calling `compute`."""
        return cls(name, shape, FLOAT32, lambda: iter([compute().reshape(-1)]))

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    def read(self) -> Floats:
        """Read or compute all the values, as one numpy array."""
        blocks = list(self.blocks())
        values = blocks[0] if len(blocks) == 1 else np.concatenate([np.empty(0, np.float32), *blocks])
        return values.reshape(self.shape)

    def transformed(self, transform: Callable[[Floats], Floats], shape: Shape | None = None) -> "LazyArray":
        """Return a lazy array of `transform(values)`. It is float32, since scaled values may not fit in 16 bits."""
        new_shape = self.shape if shape is None else shape
        return LazyArray.from_function(self.name, new_shape, lambda: transform(self.read()))

    def scaled(self, factor: float) -> "LazyArray":
        return self if factor == 1 else self.transformed(lambda values: values * factor)

    def transposed(self) -> "LazyArray":
        return self.transformed(np.transpose, self.shape[::-1])

    def for_writing(self, dtype_name: str | None = None) -> OutputTensor:
        """Describe this array to the shard writer, cast to `dtype_name` if one is given."""
        if self.stored:
            return replace(to_output_tensor(self.stored, dtype_name), name=self.name, shape=self.shape)
        dtype = BY_NAME[dtype_name] if dtype_name else self.dtype
        return OutputTensor(
            self.name, dtype, self.shape, lambda: (cast(each, dtype, self.name) for each in self.blocks())
        )
