"""A tensor that is read only when it is needed: as it is stored, or as a repair or a merge will write it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.checkpoints.checkpoint import JoinedTensor
from weighbridge.engine.checkpoints.dtypes import BY_NAME, DType
from weighbridge.engine.checkpoints.values import number_blocks
from weighbridge.engine.writing.shards import Outgoing, cast, copied

Floats = NDArray[Any]
Shape = tuple[int, ...]
FLOAT32 = BY_NAME["float32"]


@dataclass(frozen=True, slots=True)
class Array:
    """`blocks` gives whole rows, in order. `stored` is set for as long as the file's bytes are the values."""

    name: str
    shape: Shape
    dtype: DType
    blocks: Callable[[], Iterator[Floats]]
    stored: JoinedTensor | None = None

    @classmethod
    def of(cls, tensor: JoinedTensor) -> "Array":
        return cls(tensor.name, tensor.shape, tensor.dtype, partial(number_blocks, tensor), tensor)

    @classmethod
    def computed(cls, name: str, shape: Shape, compute: Callable[[], Floats], dtype: DType = FLOAT32) -> "Array":
        return cls(name, shape, dtype, lambda: iter([compute().reshape(-1)]))

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    def read(self) -> Floats:
        blocks = list(self.blocks())
        whole = blocks[0] if len(blocks) == 1 else np.concatenate([np.empty(0, np.float32), *blocks])
        return whole.reshape(self.shape)

    def changed(self, change: Callable[[Floats], Floats], shape: Shape | None = None) -> "Array":
        """In float32, which a scaled 16-bit value needs."""
        return Array.computed(self.name, self.shape if shape is None else shape, lambda: change(self.read()))

    def times(self, factor: float) -> "Array":
        return self if factor == 1 else self.changed(lambda values: values * factor)

    def transposed(self) -> "Array":
        return self.changed(np.transpose, self.shape[::-1])

    def outgoing(self, dtype_name: str | None = None) -> Outgoing:
        if self.stored:
            return replace(copied(self.stored, dtype_name), name=self.name, shape=self.shape)
        dtype = BY_NAME[dtype_name] if dtype_name else self.dtype
        return Outgoing(self.name, dtype, self.shape, lambda: (cast(each, dtype, self.name) for each in self.blocks()))
