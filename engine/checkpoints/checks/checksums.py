"""Verifies the checksums that came with a download."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.json_files import decode
from weighbridge.engine.checkpoints.stored import read_values
from weighbridge.engine.runtime.progress import PartProgress
from weighbridge.engine.util.units import plural

_LISTS = ("checklist.chk", "SHA256SUMS")
_LINE = re.compile(r"\s*(?P<digest>[0-9a-fA-F]{32}|[0-9a-fA-F]{64})(?:\s+\*?(?P<file>.+?))?\s*")
_TAGGED = re.compile(r"\s*(?:MD5|SHA256) ?\((?P<file>.+)\) ?= (?P<digest>[0-9a-fA-F]{32}|[0-9a-fA-F]{64})\s*")
_HUB_DIGEST = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256"}
_STEP_BYTES = 1 << 22


class _Known(NamedTuple):
    digest: str
    source: str


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        if path.is_file() and path.stat().st_size < _STEP_BYTES:
            return decode(path.read_bytes())[0].splitlines()
    return []


def _known(path: Path) -> _Known | None:
    # A blob may itself be a link into a shared store, so the first link is the one to read.
    if path.is_symlink() and (blob := path.readlink()).parent.name == "blobs" and _HUB_DIGEST.fullmatch(blob.name):
        return _Known(blob.name, "the Hub cache")
    match _lines(path.parent / ".cache/huggingface/download" / f"{path.name}.metadata"):
        case [_, digest, *_] if _HUB_DIGEST.fullmatch(digest):
            return _Known(digest, "the record of its download")
    for source in (f"{path.name}.sha256", *_LISTS):
        for line in filter(
            None, (_LINE.fullmatch(each) or _TAGGED.fullmatch(each) for each in _lines(path.with_name(source)))
        ):
            if source not in _LISTS or PureWindowsPath(line["file"] or "").name == path.name:
                return _Known(line["digest"].lower(), source)
    return None


def verify_checksums(checkpoint: Checkpoint) -> Job[list[Finding]]:
    files = {part.name: part.path for part in checkpoint.parts if not part.fault}
    parts = len(files)
    files |= {name: path for name in ("params.json", "tokenizer.model") if (path := checkpoint.folder / name).is_file()}
    known = {name: found for name, path in files.items() if (found := _known(path))}
    sizes = {part.name: part.size_bytes for part in checkpoint.parts}
    progress = PartProgress("Verifying", [(name, sizes.get(name) or files[name].stat().st_size) for name in known])
    if known:
        yield progress.plan
    findings: list[Finding] = []
    for planned in progress.plan.parts:
        yield progress.start()
        name, (digest, source), before = planned.file, known[planned.file], len(findings)
        try:
            if (yield from _digest(files[name], planned.size_bytes, _ALGORITHMS[len(digest)], progress)) != digest:
                message = f"{name} does not match its checksum in {source}: it was damaged or changed."
                findings.append(
                    Finding("error", Code.CHECKSUM_MISMATCH, name, message, "Delete it, and download it again.")
                )
        except WeighbridgeError as error:
            findings.append(error.finding)
        yield from progress.finish(ok=len(findings) == before)
    if unknown := [name for name in list(files)[:parts] if name not in known]:
        message = f"No checksum was found for {len(unknown):,} of {plural(parts, 'part')}."
        remedy = "Open the model by its Hub id, or put checklist.chk or SHA256SUMS beside it."
        findings.append(Finding("warning", Code.CHECKSUM_MISSING, unknown[0], message, remedy))
    elif known and not findings:
        findings.append(
            Finding("note", Code.CHECKSUMS_MATCH, None, f"{plural(len(known), 'checksum')} verified.", "Do nothing.")
        )
    return findings


def _digest(path: Path, size_bytes: int, algorithm: str, progress: PartProgress) -> Job[str]:
    # The Hub knows a small file by its id in git, which hashes a heading too.
    state = hashlib.new(algorithm, b"blob %d\0" % size_bytes if algorithm == "sha1" else b"", usedforsecurity=False)
    buffer = memoryview(bytearray(_STEP_BYTES))
    with read_values(path) as reader:
        for start in range(0, size_bytes, _STEP_BYTES):
            reader.fill(block := buffer[: size_bytes - start], start)
            state.update(block)
            yield progress.advance(len(block))
    return state.hexdigest()
