"""Explains a log, or pasted text, that has an out-of-memory message."""

import io
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import reporting_read_errors
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.monitoring import DevicePeaks, Explanation
from weighbridge.engine.datasets.decoding import detect_encoding
from weighbridge.engine.runtime.progress import ShardProgress
from weighbridge.engine.util.units import abbreviated_list

from .placing import diagnose
from .scanning import Failure, LogScanner

_BLOCK_CHARACTERS = 1 << 18
_SAMPLE_BYTES = 1 << 16


def explain_log(path: Path) -> Job[Explanation]:
    """Read a log of any size and explain it. Bytes that are not text are passed over, as logs often have a few."""
    scanner = LogScanner()
    with reporting_read_errors(path), io.BufferedReader(io.FileIO(path), _SAMPLE_BYTES) as file:
        progress = ShardProgress("Scanning", [(path.name, path.stat().st_size)])
        yield progress.plan
        yield progress.start()
        encoding = detect_encoding(file.peek(), _SAMPLE_BYTES)
        with io.TextIOWrapper(file, "utf-8" if encoding == "ascii" else encoding, errors="replace") as text:
            while block := text.read(_BLOCK_CHARACTERS):
                scanner.feed(block + text.readline(_BLOCK_CHARACTERS))
                yield progress.advance_to(file.tell()) if file.seekable() else None
        yield from progress.finish()
    return _explanation(scanner.failures(), path.name)


def explain_text(text: str, name: str) -> Explanation:
    scanner = LogScanner()
    scanner.feed(io.StringIO(text, newline=None).read())
    return _explanation(scanner.failures(), name)


def _explanation(failures: list[Failure], name: str) -> Explanation:
    if not failures:
        nothing = Finding(
            "warning",
            Code.NOTHING_TO_EXPLAIN,
            name,
            f"{name} has no out-of-memory message from PyTorch, and is neither a recording nor a memory snapshot.",
            "Give the log that has the run's standard error. A run that ends with just `Killed` most likely ran out "
            "of RAM. For any other failure, run it again under `weighbridge record`.",
        )
        return Explanation(name, "log", "No out-of-memory message was found.", (nothing,))
    diagnoses = [diagnose(failure.message, name, failure.stack, failure.progress) for failure in failures]
    by_cause: dict[Code, list[tuple[Finding, int | None]]] = defaultdict(list)
    for (finding, _), failure in zip(diagnoses, failures, strict=True):
        by_cause[finding.code].append((finding, failure.rank))
    findings = tuple(_merge(same) for same in by_cause.values())
    return Explanation(name, "log", diagnoses[0][1], findings, _devices(failures))


def _merge(same: list[tuple[Finding, int | None]]) -> Finding:
    """Return the first of several ranks' findings with one cause, and name the ranks in it."""
    first, first_rank = same[0]
    message = first.message if first_rank is None else f"Rank {first_rank}: {first.message}"
    if others := [str(rank) for _, rank in same[1:] if rank is not None]:
        message += f" The same happened on rank{'s' * (len(others) > 1)} {abbreviated_list(others, most=8)}."
    return replace(first, message=message)


def _devices(failures: list[Failure]) -> tuple[DevicePeaks, ...]:
    messages = {
        failure.message.device or 0: failure.message
        for failure in reversed(failures)
        if failure.message.allocated_bytes is not None
    }
    return tuple(
        DevicePeaks(index, message.allocated_bytes, message.reserved_bytes, total_bytes=message.total_bytes)
        for index, message in sorted(messages.items())
    )
