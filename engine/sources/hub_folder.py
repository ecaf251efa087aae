"""Reads the headers of a Hub repository's weights with HTTP range requests, without downloading the files."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import huggingface_hub as hf
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from weighbridge.engine.api.errors import DownloadFailed, ShardMissing
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.stored import Shard

from .hub_requests import with_retries

_BUFFER_BYTES = 1 << 16


class _RemoteFile(io.RawIOBase):
    """A read-only, seekable file that makes one range request for each read."""

    def __init__(self, url: str, name: str, size_bytes: int) -> None:
        self._url, self._name, self._size_bytes, self._position = url, name, size_bytes, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size_bytes)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (count := min(len(buffer), self._size_bytes - self._position)) <= 0:
            return 0
        headers = build_hf_headers() | {"Range": f"bytes={self._position}-{self._position + count - 1}"}
        try:
            with hf.get_session().stream("GET", self._url, headers=headers, follow_redirects=True, timeout=30) as reply:
                reply.raise_for_status()
                if reply.status_code != 206:
                    raise ValueError(f"a range request was answered with status {reply.status_code}")
                data = reply.read()[:count]
        except Exception as error:
            raise DownloadFailed(
                f"The header of {self._name} could not be fetched: {error}.", file=self._name
            ) from error
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class HubFolder(Folder):
    """A folder whose JSON files are in the cache at `path`, and whose weights are still on the Hub.

    `remote` maps the name of each file on the Hub to its URL and its size.
    """

    def __init__(self, path: Path, names: frozenset[str], remote: dict[str, tuple[str, int]]) -> None:
        super().__init__(path, names)
        self._remote = remote

    def size_bytes(self, name: str) -> int:
        return self._remote[name][1] if name in self._remote else super().size_bytes(name)

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        if name in self._remote:
            yield io.BufferedReader(_RemoteFile(self._remote[name][0], name, self.size_bytes(name)), _BUFFER_BYTES)
        else:
            with super().open(name) as file:
                yield file

    def missing_file_error(self, name: str) -> ShardMissing:
        return ShardMissing(f"{name} is not in the repository.", file=name, remedy="Ask its owner to upload it.")

    def read_shard(self, name: str) -> Job[tuple[Shard, tuple[Finding, ...]]]:
        def read() -> tuple[Shard, tuple[Finding, ...]]:
            shard, findings = self._read_shard_blocking(name)
            if isinstance(shard.fault, DownloadFailed):
                raise shard.fault
            return shard, findings

        return with_retries(read, lambda: Status(f"Asking the Hub for {name}"), name)
