"""Access to the folder that holds a checkpoint: its file names, its JSON files and its shards' headers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from weighbridge.engine.api.errors import CannotOpen, ShardMissing, WeighbridgeError, reporting_read_errors
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.formats import registry
from weighbridge.engine.checkpoints.formats.format import Format
from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.checkpoints.stored import Shard
from weighbridge.engine.runtime.progress import ShardProgress
from weighbridge.engine.util import hub_cache


class Folder:
    """A folder that a checkpoint is read from. `findings` collects the problems found, apart from shards' faults.

    Symbolic links are not resolved, because in the Hub cache the other shards are beside the link and not beside its
    target.
    """

    def __init__(self, path: Path, names: frozenset[str] | None = None) -> None:
        self.path = path
        with reporting_read_errors(path):
            self.names = frozenset(entry.name for entry in path.iterdir()) if names is None else names
        self.findings: list[Finding] = []

    def subfolder(self, name: str) -> "Folder":
        return Folder(self.path / name)

    def size_bytes(self, name: str) -> int:
        try:
            return (self.path / name).stat().st_size
        except OSError:
            return 0  # Opening the file reports the cause.

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        path = self.path / name
        with reporting_read_errors(path):
            if not path.exists():
                raise self.missing_file_error(name)
            if not path.is_file():
                raise CannotOpen(f"{name} is not a regular file.", file=name, remedy="Replace it with the real file.")
            with path.open("rb") as file:
                yield file

    def missing_file_error(self, name: str) -> ShardMissing:
        """Build the error for an absent file, with the likely cause: an unfinished download or a broken link."""
        if self.has_unfinished_download():
            remedy = "Resume the download: the data downloaded so far is kept."
            return ShardMissing(f"{name} is missing: the download did not finish.", file=name, remedy=remedy)
        is_link = (self.path / name).is_symlink()
        cause = "is a link to a cache file that was deleted" if is_link else "is missing"
        return ShardMissing(f"{name} {cause}.", file=name)

    def has_unfinished_download(self) -> bool:
        return hub_cache.has_unfinished_download(self.path)

    def format_of(self, name: str) -> Format | None:
        """Return a file's format, judged by its content, or None if it is unreadable or in no known format."""
        with suppress(WeighbridgeError), self.open(name) as file:
            return registry.identify(file)
        return None

    def read_config(self, name: str) -> dict[str, Any]:
        """Read a JSON file. Return an empty dict if it is absent, and also record a finding if it is unreadable."""
        try:
            return read_json_object(self.path / name, self.findings) if name in self.names else {}
        except WeighbridgeError as error:
            self.findings.append(error.finding)
            return {}

    def read_shard(self, name: str) -> Job[tuple[Shard, tuple[Finding, ...]]]:
        """Read one shard's header, and return the shard and its warnings. An error becomes the shard's `fault`."""
        yield None
        return self._read_shard_blocking(name)

    def _read_shard_blocking(self, name: str) -> tuple[Shard, tuple[Finding, ...]]:
        path, size_bytes = self.path / name, self.size_bytes(name)
        try:
            with self.open(name) as file:
                format_name, contents = registry.read_file(path, file, size_bytes)
        except WeighbridgeError as error:
            return Shard(name, path, size_bytes, fault=error), ()
        return Shard(name, path, size_bytes, format_name, contents.tensors, contents.metadata), contents.findings

    def read_shards(self, names: Sequence[str]) -> Job[tuple[Shard, ...]]:
        """Read each shard's header, with progress events. A bad shard does not stop the rest, so all get reported."""
        limits.require_at_most(self.path, len(names), limits.MAX_SHARDS, "shards")
        progress = ShardProgress("Reading headers", [(name, self.size_bytes(name)) for name in names])
        yield progress.plan
        shards, tensor_count = [], 0
        for name in names:
            yield progress.start()
            shard, findings = yield from self.read_shard(name)
            shards.append(shard)
            self.findings += findings
            limits.require_at_most(
                self.path, tensor_count := tensor_count + len(shard.tensors), limits.MAX_TENSORS, "tensors"
            )
            yield from progress.finish(ok=not shard.fault)
        return tuple(shards)

    def all_findings(self, shards: Sequence[Shard], *extra: Finding) -> tuple[Finding, ...]:
        """Return the shards' faults, the findings collected so far, and `extra`."""
        return (*(shard.fault.finding for shard in shards if shard.fault), *self.findings, *extra)
