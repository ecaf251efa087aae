"""Reads the files of a training checkpoint, whose pickles may hold anything in place of what a layout expects."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, TypeVar

from weighbridge.engine.api.errors import BadHeader, WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.stored import Shard, are_valid_sizes
from weighbridge.engine.runtime.progress import ShardProgress

_T = TypeVar("_T")


def read_files(
    folder: Folder, names: Sequence[str], format_name: str, read: Callable[[Shard, BinaryIO], Iterable[_T]]
) -> Job[tuple[list[Shard], list[_T]]]:
    """Return a shard for each file, and all that `read` yields for the healthy ones. An error becomes a `fault`."""
    limits.require_at_most(folder.path, len(names), limits.MAX_SHARDS, "shards")
    progress = ShardProgress("Reading headers", [(name, folder.size_bytes(name)) for name in names])
    yield progress.plan
    shards, results = [], []
    for name in names:
        yield progress.start()
        shard, found = Shard(name, folder.path / name, folder.size_bytes(name), format_name), []
        try:
            with folder.open(name) as file, reporting_malformed(name):
                for item in read(shard, file):
                    found.append(item)
                    yield None
            results += found
        except WeighbridgeError as error:
            shard = shard.with_fault(error)
        shards.append(shard)
        yield from progress.finish(ok=not shard.fault)
    return shards, results


@contextmanager
def reporting_malformed(file: str) -> Iterator[None]:
    """Turn the error from an unpickled value of an unexpected type or structure into `BadHeader`."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError) as error:
        message = f"{file} does not describe its tensors as expected: it is damaged, or in a layout that is not known."
        raise BadHeader(message, file=file) from error


def as_sizes(values: Any) -> tuple[int, ...]:
    """Return an unpickled shape or index as a tuple. Raises `ValueError` if it is anything else."""
    if not are_valid_sizes(values):
        raise ValueError("not a list of sizes")
    return tuple(values)


def as_size(value: Any) -> int:
    """Return an unpickled count or offset. Raises `ValueError` if it is anything else."""
    return as_sizes([value])[0]
