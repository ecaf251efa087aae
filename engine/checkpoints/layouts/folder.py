"""The folder that a set lies in: its names, its JSON files, and the headers of its parts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from weighbridge.engine.api.errors import CannotOpen, PartMissing, WeighbridgeError, reading
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.formats import registry
from weighbridge.engine.checkpoints.json_files import read_object
from weighbridge.engine.checkpoints.stored import Part
from weighbridge.engine.runtime.progress import PartProgress


class Folder:
    """Links are not resolved: in the Hub cache, a part's siblings lie beside the link and not beside its target.

    `findings` gathers what reading has turned up, besides the faults of the parts.
    """

    def __init__(self, path: Path, names: frozenset[str] | None = None) -> None:
        self.path = path
        with reading(path):
            self.names = frozenset(entry.name for entry in path.iterdir()) if names is None else names
        self.findings: list[Finding] = []

    def inner(self, name: str) -> "Folder":
        return Folder(self.path / name)

    def size_bytes(self, name: str) -> int:
        try:
            return (self.path / name).stat().st_size
        except OSError:
            return 0  # Opening it says why.

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        path = self.path / name
        with reading(path):
            if not path.exists():
                raise self.missing(name)
            if not path.is_file():
                raise CannotOpen(
                    f"{name} is not a regular file.", file=name, remedy="Put the file itself in its place."
                )
            with path.open("rb") as file:
                yield file

    def missing(self, name: str) -> PartMissing:
        if self.has_unfinished_download():
            remedy = "Resume the download: what has arrived is kept."
            return PartMissing(f"{name} is missing: the download did not finish.", file=name, remedy=remedy)
        is_link = (self.path / name).is_symlink()
        cause = "is a link to a cache file that was deleted" if is_link else "is missing"
        return PartMissing(f"{name} {cause}.", file=name)

    def has_unfinished_download(self) -> bool:
        blobs = [above.parent / "blobs" for above in self.path.parents if above.name == "snapshots"]
        places = (self.path, self.path / ".cache/huggingface/download", self.path / ".cache/huggingface", *blobs)
        return any(any(place.glob("*.incomplete")) for place in places)

    def format_of(self, name: str) -> str | None:
        with suppress(WeighbridgeError), self.open(name) as file:
            return found.NAME if (found := registry.identify(file)) else None
        return None

    def read_config(self, name: str) -> dict[str, Any]:
        """Empty if there is none, or if it cannot be read."""
        try:
            return read_object(self.path / name, self.findings) if name in self.names else {}
        except WeighbridgeError as error:
            self.findings.append(error.finding)
            return {}

    def read_part(self, name: str) -> Job[tuple[Part, tuple[Finding, ...]]]:
        yield None
        return self._read_part(name)

    def _read_part(self, name: str) -> tuple[Part, tuple[Finding, ...]]:
        path, size_bytes = self.path / name, self.size_bytes(name)
        try:
            with self.open(name) as file:
                format_name, contents = registry.read_file(path, file, size_bytes)
        except WeighbridgeError as error:
            return Part(name, path, size_bytes, fault=error), ()
        return Part(name, path, size_bytes, format_name, contents.tensors, contents.metadata), contents.findings

    def read_parts(self, names: Sequence[str]) -> Job[tuple[Part, ...]]:
        """A part that cannot be read comes back with its fault, so that one run reports them all."""
        limits.require(self.path, len(names), limits.PARTS, "parts")
        progress = PartProgress("Reading headers", [(name, self.size_bytes(name)) for name in names])
        yield progress.plan
        parts, tensor_count = [], 0
        for name in names:
            yield progress.start()
            part, findings = yield from self.read_part(name)
            parts.append(part)
            self.findings += findings
            limits.require(self.path, tensor_count := tensor_count + len(part.tensors), limits.TENSORS, "tensors")
            yield from progress.finish(ok=not part.fault)
        return tuple(parts)

    def all_findings(self, parts: Sequence[Part], *more: Finding) -> tuple[Finding, ...]:
        return (*(part.fault.finding for part in parts if part.fault), *self.findings, *more)
