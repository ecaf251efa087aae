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
from weighbridge.engine.checkpoints.file_names import META_PARAMS
from weighbridge.engine.checkpoints.json_files import decode_text
from weighbridge.engine.checkpoints.layouts import ollama
from weighbridge.engine.checkpoints.stored import open_value_reader
from weighbridge.engine.runtime.progress import ShardProgress
from weighbridge.engine.util import hub_cache
from weighbridge.engine.util.units import plural

_CHECKSUM_LISTS = ("checklist.chk", "SHA256SUMS")
_PLAIN_LINE = re.compile(r"\s*(?P<digest>[0-9a-fA-F]{32}|[0-9a-fA-F]{64})(?:\s+\*?(?P<file>.+?))?\s*")
_BSD_LINE = re.compile(r"\s*(?:MD5|SHA256) ?\((?P<file>.+)\) ?= (?P<digest>[0-9a-fA-F]{32}|[0-9a-fA-F]{64})\s*")
_ALGORITHM_BY_LENGTH = {32: "md5", 40: "sha1", 64: "sha256"}
_READ_BYTES = 1 << 22


class _Checksum(NamedTuple):
    """A file's expected hash in hex, a phrase that says where it was found, and what to do if the file differs."""

    digest: str
    source: str
    remedy: str = "Delete it, and download it again."


def _read_lines(path: Path) -> list[str]:
    """Return the lines of a small text file, or no lines if it is absent, unreadable or large."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size < _READ_BYTES:
            return decode_text(path.read_bytes())[0].splitlines()
    return []


def _find_checksum(path: Path) -> _Checksum | None:
    """Look for a file's checksum in an Ollama blob's name, the Hub's records, a `.sha256` file or a checksum list."""
    if blob := ollama.BLOB_NAME.fullmatch(path.name) or ollama.BLOB_NAME.fullmatch(path.resolve().name):
        return _Checksum(blob["digest"].lower(), "its blob's name", ollama.PULL_AGAIN)
    if digest := hub_cache.blob_digest(path):
        return _Checksum(digest, "the Hub cache")
    match _read_lines(hub_cache.download_record(path)):
        case [_, digest, *_] if hub_cache.DIGEST.fullmatch(digest):
            return _Checksum(digest, "the record of its download")
    for source in (f"{path.name}.sha256", *_CHECKSUM_LISTS):
        for line in filter(
            None,
            (_PLAIN_LINE.fullmatch(each) or _BSD_LINE.fullmatch(each) for each in _read_lines(path.with_name(source))),
        ):
            if source not in _CHECKSUM_LISTS or PureWindowsPath(line["file"] or "").name == path.name:
                return _Checksum(line["digest"].lower(), source)
    return None


def verify_checksums(checkpoint: Checkpoint) -> Job[list[Finding]]:
    """Hash every file that has a known checksum. Return an error for each mismatch, and a warning if any lack one."""
    files = {shard.name: shard.path for shard in checkpoint.shards if not shard.fault}
    shard_names = list(files)
    files |= {name: path for name in (META_PARAMS, "tokenizer.model") if (path := checkpoint.folder / name).is_file()}
    faulty = {shard.name for shard in checkpoint.shards if shard.fault}
    files |= {blob.name: blob for blob in ollama.blobs_at(checkpoint.path) if blob.name not in faulty}
    checksums = {name: found for name, path in files.items() if (found := _find_checksum(path))}
    sizes = {shard.name: shard.size_bytes for shard in checkpoint.shards}
    progress = ShardProgress("Verifying", [(name, sizes.get(name) or files[name].stat().st_size) for name in checksums])
    if checksums:
        yield progress.plan
    findings: list[Finding] = []
    for planned in progress.plan.shards:
        yield progress.start()
        name, (digest, source, remedy), earlier_count = planned.file, checksums[planned.file], len(findings)
        try:
            if (
                yield from _hash_file(files[name], planned.size_bytes, _ALGORITHM_BY_LENGTH[len(digest)], progress)
            ) != digest:
                message = f"{name} does not match its checksum in {source}: it was damaged or changed."
                findings.append(Finding("error", Code.CHECKSUM_MISMATCH, name, message, remedy))
        except WeighbridgeError as error:
            findings.append(error.finding)
        yield from progress.finish(ok=len(findings) == earlier_count)
    if unverified := [name for name in shard_names if name not in checksums]:
        message = f"No checksum was found for {len(unverified):,} of {plural(len(shard_names), 'shard')}."
        remedy = "Open the model by its Hub id, or put checklist.chk or SHA256SUMS beside it."
        findings.append(Finding("warning", Code.CHECKSUM_MISSING, unverified[0], message, remedy))
    elif checksums and not findings:
        findings.append(
            Finding(
                "note",
                Code.CHECKSUMS_MATCH,
                None,
                f"{plural(len(checksums), 'checksum')} verified.",
                "No action is needed.",
            )
        )
    return findings


def _hash_file(path: Path, size_bytes: int, algorithm: str, progress: ShardProgress) -> Job[str]:
    # The Hub identifies a small file by its git blob id, which is the SHA-1 of a short prefix and the content.
    hasher = hashlib.new(algorithm, b"blob %d\0" % size_bytes if algorithm == "sha1" else b"", usedforsecurity=False)
    buffer = memoryview(bytearray(_READ_BYTES))
    with open_value_reader(path) as reader:
        for start in range(0, size_bytes, _READ_BYTES):
            reader.fill(block := buffer[: size_bytes - start], start)
            hasher.update(block)
            yield progress.advance(len(block))
    return hasher.hexdigest()
