"""The adapter formats. To add one, write a module with `NAME`, `matches` and `read`, and list it in `FORMATS`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol

from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.adapters.arrays import LazyArray
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

from . import diffusers, gguf, kohya, mlx, peft


class Format(Protocol):
    """What the module of an adapter format provides."""

    NAME: str

    def matches(self, checkpoint: Checkpoint) -> bool:
        """Return whether an adapter's checkpoint is in this format."""

    def read(self, raw: Adapter) -> Adapter:
        """Fill in the modules and settings of an adapter that so far has only its tensors, config and metadata."""


FORMATS: dict[str, Format] = {each.NAME: each for each in (gguf, mlx, diffusers, kohya, peft)}
"""The first that matches is used. PEFT matches everything, so it comes last."""


def read(checkpoint: Checkpoint) -> Adapter:
    """Detect the format of an adapter's checkpoint, and group its tensors into modules."""
    reader = next(each for each in FORMATS.values() if each.matches(checkpoint))
    tensors = {tensor.name: LazyArray.from_stored(tensor) for tensor in checkpoint.tensors}
    return reader.read(Adapter(reader.NAME, checkpoint.shards[0].path, tensors, checkpoint.config, checkpoint.metadata))


def edited(adapter: Adapter, arrays: Iterable[LazyArray] | None = None, /, **fields: Any) -> Adapter:
    """Return a copy of the adapter with `fields` set in its config, and with `arrays`, if given, as all its tensors."""
    tensors = adapter.tensors if arrays is None else {array.name: array for array in arrays}
    return FORMATS[adapter.format].read(replace(adapter, tensors=tensors, config=adapter.config | fields))


def with_arrays(adapter: Adapter, arrays: Iterable[LazyArray], /, **fields: Any) -> Adapter:
    """Return a copy of the adapter with `fields` set in its config, and with `arrays` added or replaced by name."""
    return edited(adapter, [*adapter.tensors.values(), *arrays], **fields)
