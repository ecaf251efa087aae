"""Checks the checkpoints that a training run saves, each one only when nothing is writing it any more.

A trainer writes a checkpoint's files one after another, and deletes old checkpoints file by file. Either looks like
damage while it lasts. A network disk may also show the files late, and out of order. So a checkpoint has to stay the
same for a while, and the less certain it is that its writer has finished, the longer that while is.
"""

import hashlib
import json
import re
import time
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path

from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Writer
from weighbridge.engine.api.results.watching import CheckedCheckpoint, FolderNews
from weighbridge.engine.runtime.progress import in_thread

SETTLE_SECONDS, CUT_SHORT_SECONDS, DOUBT_SECONDS, ABANDONED_SECONDS = 2, 10, 60, 600
_CLOCK_SKEW_SECONDS = 600  # A file server's clock stamps the files, and may be this far behind.
_FOLDER_NAME = re.compile(r"(?:checkpoint|ckpt|global_step)[-_]?([0-9]{1,12})")
_FILE_NAME = re.compile(r"(?:checkpoint|ckpt|model|step|epoch)[-_]?([0-9]{1,12})\.(?:safetensors|pt|pth|ckpt)")
_LAST_FILE = "trainer_state.json"


@dataclass(slots=True)
class _Sighting:
    """A checkpoint in one state: when it was first seen so, when it was last written, and its errors once checked."""

    fingerprint: str
    seen_at: float
    written_at: float
    errors: tuple[Finding, ...] | None = None


class FolderWatch:
    """What has been seen in one output folder. `find_errors` checks one checkpoint, and `clock` gives Unix seconds."""

    def __init__(
        self,
        folder: Path,
        find_errors: Callable[[Path], Job[tuple[Finding, ...]]],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._folder, self._find_errors, self._clock = folder, find_errors, clock
        self._sightings: dict[Path, _Sighting] = {}
        self._left_by_ended_run: set[str] | None = None

    def look(self, known: Container[str], writer: Writer) -> Job[FolderNews]:
        """Return the oldest finished checkpoint whose fingerprint is not `known`, with its errors."""
        if not self._folder.exists():
            return FolderNews(exists=False)
        steps = {path: step for path in self._folder.iterdir() if (step := _step_in(path.name)) is not None}
        self._sightings = {path: seen for path, seen in self._sightings.items() if path in steps}
        new = []
        for path in sorted(steps, key=steps.__getitem__):
            if (seen := self._observe(path)) and seen.fingerprint not in known:
                new.append((path, seen))
            yield None
        self._note_ending(writer)
        for path, seen in new:
            if (errors := (yield from self._errors_if_finished(path, seen, self._writer_of(seen, writer)))) is not None:
                checked = CheckedCheckpoint(path.name, str(path), steps[path], seen.fingerprint, errors)
                return FolderNews(True, checked, tuple(other.name for other, _ in new if other != path))
        return FolderNews(True, None, tuple(path.name for path, _ in new))

    def _note_ending(self, writer: Writer) -> None:
        if writer != "ended":
            self._left_by_ended_run = None
        elif self._left_by_ended_run is None:
            self._left_by_ended_run = {seen.fingerprint for seen in self._sightings.values()}

    def _writer_of(self, seen: _Sighting, writer: Writer) -> Writer:
        """Return `writer`, unless the files changed after that run ended, as when it is started again."""
        is_later = self._left_by_ended_run is not None and seen.fingerprint not in self._left_by_ended_run
        return "unknown" if is_later else writer

    def _observe(self, path: Path) -> _Sighting | None:
        """Return the checkpoint's sighting, which is a new one if it has changed, or None if it is being deleted."""
        try:
            stats = {str(each): each.lstat() for each in (path, *path.rglob("*"))}
        except FileNotFoundError:
            self._sightings.pop(path, None)
            return None
        files = sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())
        fingerprint = hashlib.sha256(ascii(files).encode()).hexdigest()[:16]
        if path not in self._sightings or self._sightings[path].fingerprint != fingerprint:
            written_at = max(max(stat.st_mtime, stat.st_ctime) for stat in stats.values())
            self._sightings[path] = _Sighting(fingerprint, self._clock(), written_at)
        return self._sightings[path]

    def _errors_if_finished(self, path: Path, seen: _Sighting, writer: Writer) -> Job[tuple[Finding, ...] | None]:
        now = self._clock()
        if now - seen.seen_at < SETTLE_SECONDS:
            return None
        quiet_seconds = max(now - seen.seen_at, now - seen.written_at - _CLOCK_SKEW_SECONDS)
        # Compare times and not steps: a resumed run writes an early checkpoint again while later ones exist.
        is_closed = _has_last_file(path) or any(
            other.written_at > seen.written_at + SETTLE_SECONDS for other in self._sightings.values()
        )
        if quiet_seconds < _patience_seconds(writer, is_closed=is_closed, is_damaged=False):
            return None
        if seen.errors is None:
            seen.errors = yield from self._find_errors(path)
        is_damaged = any(not error.has(Trait.NON_FINITE) for error in seen.errors)
        if quiet_seconds < _patience_seconds(writer, is_closed=is_closed, is_damaged=is_damaged):
            return None
        if (yield from in_thread(lambda: _is_open_for_writing(path), lambda: None)):
            seen.errors = None
            return None
        return seen.errors if self._observe(path) is seen else None


def _step_in(name: str) -> int | None:
    match = _FOLDER_NAME.fullmatch(name) or _FILE_NAME.fullmatch(name)
    return int(match[1]) if match else None


def _patience_seconds(writer: Writer, *, is_closed: bool, is_damaged: bool) -> float:
    """Return how long a checkpoint must have stayed the same before its result is believed.

    `is_closed` means that the trainer has written its last file, or has gone on to another checkpoint. `is_damaged`
    means that it has errors that unfinished files would explain, as they would not explain a NaN.
    """
    if not is_damaged:
        return SETTLE_SECONDS if is_closed or writer == "ended" else DOUBT_SECONDS
    if writer == "ended":
        return CUT_SHORT_SECONDS
    if is_closed:
        return DOUBT_SECONDS
    return inf if writer == "running" else ABANDONED_SECONDS


def _has_last_file(checkpoint: Path) -> bool:
    """Return whether Trainer's last file is complete, and no older than the weights, as one from an earlier run is."""
    try:
        json.loads((checkpoint / _LAST_FILE).read_bytes())
        weights = (path for pattern in ("*.safetensors", "*model*.bin") for path in checkpoint.glob(pattern))
        written_at = (checkpoint / _LAST_FILE).stat().st_mtime
        return all(path.stat().st_mtime <= written_at + SETTLE_SECONDS for path in weights)
    except (OSError, ValueError, RecursionError):
        return False


def _is_open_for_writing(checkpoint: Path) -> bool:
    """Return whether a process that can be seen from here is writing one of the files. Only Linux tells."""
    inside = f"{checkpoint.resolve()}/"
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            for link in (process / "fd").iterdir():
                with suppress(OSError):  # The link's own permissions are those that the file was opened with.
                    if f"{link.readlink()}/".startswith(inside) and link.lstat().st_mode & 0o200:
                        return True
    return False
