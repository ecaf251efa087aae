"""Finds the streams of a recording's latest run, and keeps what has been read of them."""

import os
from pathlib import Path

from weighbridge.engine.api.errors import BadHeader
from weighbridge.engine.api.events import Job
from weighbridge.engine.recording.format import SUFFIX, Header
from weighbridge.engine.runtime.progress import ShardProgress

from . import liveness
from .stream import Stream, read_header
from .wording import Search

_DEPTHS = ("", "*/", "*/*/")
_MAX_START_SPREAD_SECONDS = 1800


def find_streams(path: Path) -> list[Path]:
    """Return the file at `path`, or the streams in that folder, or else those in its nearest subfolders."""
    if not path.is_dir():
        return [path]
    for depth in _DEPTHS:
        if found := sorted(filter(os.path.isfile, path.glob(f"{depth}*{SUFFIX}"))):
            return found
    return []


class Recording:
    """A recording at a path. `streams` has one stream for each rank of the latest run there, in order of rank."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.streams: list[Stream] = []
        self.earlier_runs: list[Path] = []
        """A stream of each run before the latest, the oldest first."""
        self.unreadable: list[Path] = []
        self.shown: Stream | None = None
        """The stream whose steps were last sent."""
        self.plans: dict[str, Search] = {}
        """What the planner said about each run's settings, since it takes seconds."""

    def refresh(self) -> Job[None]:
        """Read what has been appended since the last call, and update each stream's status."""
        *earlier, latest = _group_into_runs(self._read_headers()) or [{}]
        self.earlier_runs = [next(iter(run)) for run in earlier]
        known = {each.path: each for each in self.streams if _is_continued(each, latest.get(each.path))}
        streams = (known.get(path) or Stream(path, header) for path, header in latest.items())
        self.streams = sorted(streams, key=lambda stream: stream.rank)
        alive = [liveness.is_alive(stream.header) for stream in self.streams]
        sizes = [max(stream.size_bytes(), stream.read_bytes) for stream in self.streams]
        unread = [(each.path.name, size - each.read_bytes) for each, size in zip(self.streams, sizes, strict=True)]
        progress = ShardProgress("Loading", unread)
        yield progress.plan
        for stream, size_bytes, is_alive in zip(self.streams, sizes, alive, strict=True):
            yield progress.start()
            for piece_bytes in stream.read_up_to(size_bytes):
                yield progress.advance(piece_bytes)
            yield from progress.finish()
            stream.status = liveness.status_of(stream, is_alive)

    def _read_headers(self) -> dict[Path, Header]:
        """Return each stream's header. A damaged stream is left out, unless no other can be read."""
        headers, errors = {}, {}
        for path in find_streams(self.path):
            try:
                if header := read_header(path):
                    headers[path] = header
            except BadHeader as error:
                errors[path] = error
        if errors and not headers:
            raise next(iter(errors.values()))
        self.unreadable = list(errors)
        return headers


def _is_continued(stream: Stream, header: Header | None) -> bool:
    """Return whether a stream's file is still the one that was read, rather than replaced or shortened."""
    return header == stream.header and stream.size_bytes() >= stream.read_bytes


def _group_into_runs(headers: dict[Path, Header]) -> list[dict[Path, Header]]:
    """Group streams by the launch that they belong to, the oldest first."""
    runs: list[dict[Path, Header]] = []
    for path, header in sorted(headers.items(), key=lambda each: each[1]["time"]):
        if not (runs and all(_are_peers(path, header, *other) for other in runs[-1].items())):
            runs.append({})
        runs[-1][path] = header
    return runs


def _are_peers(path: Path, header: Header, earlier_path: Path, earlier: Header) -> bool:
    """Return whether two streams can be different ranks of one launch."""
    return (
        header["rank"] != earlier["rank"]
        and header["world_size"] == earlier["world_size"]
        and header["time"] - earlier["time"] < _MAX_START_SPREAD_SECONDS
        and path.parent == earlier_path.parent
    )
