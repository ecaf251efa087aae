"""The formats that adapters come in. A new one is a module with `matches` and `read`, and an entry in `FORMATS`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol

from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.adapters.arrays import Array
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

from . import diffusers, gguf, kohya, mlx, peft


class Format(Protocol):
    NAME: str

    def matches(self, checkpoint: Checkpoint) -> bool: ...

    def read(self, bare: Adapter) -> Adapter: ...


FORMATS: dict[str, Format] = {each.NAME: each for each in (gguf, mlx, diffusers, kohya, peft)}


def read(checkpoint: Checkpoint) -> Adapter:
    found = next(each for each in FORMATS.values() if each.matches(checkpoint))
    tensors = {tensor.name: Array.of(tensor) for tensor in checkpoint.tensors}
    return found.read(Adapter(found.NAME, checkpoint.parts[0].path, tensors, checkpoint.config, checkpoint.metadata))


def edited(adapter: Adapter, arrays: Iterable[Array] | None = None, /, **fields: Any) -> Adapter:
    """The adapter, read afresh with other tensors, or with these fields in its config."""
    tensors = adapter.tensors if arrays is None else {array.name: array for array in arrays}
    return FORMATS[adapter.format].read(replace(adapter, tensors=tensors, config=adapter.config | fields))


def with_arrays(adapter: Adapter, arrays: Iterable[Array], /, **fields: Any) -> Adapter:
    """These are added, or take the place of their namesakes."""
    return edited(adapter, [*adapter.tensors.values(), *arrays], **fields)
