"""The declaration of a file format."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from weighbridge.engine.checkpoints.stored import FileContents


@dataclass(frozen=True)
class Format:
    """Everything that the rest of the engine knows about one way of storing tensors in a file."""

    name: str
    """Its name in results and in JSON."""
    title: str
    """Its name in messages."""
    suffixes: tuple[str, ...]
    """The suffixes of its files. The first is the usual one, which numbered shards have too."""
    matches: Callable[[bytes], bool]
    """Returns whether a file is in this format, given its first 512 bytes."""
    read: Callable[[Path, BinaryIO, int], FileContents]
    """Lists the tensors, given the path, the open file and its size. Raises a `WeighbridgeError` if it is damaged."""
    suffix_is_binding: bool = False
    """Whether loaders trust the suffix, and so refuse a file in another format that has it."""
    holds_only_weights: bool = True
    """False if such a file may hold anything, such as optimizer state, so that only its name marks it as weights."""
    is_self_contained: bool = False
    """Whether a file with no shard number is a whole model, so that two in a folder are never taken as shards."""
