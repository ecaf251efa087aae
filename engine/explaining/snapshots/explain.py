"""Explains a CUDA memory snapshot: each device's peaks, its timeline, and the lines that held the memory."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import reporting_read_errors
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding, worst_first
from weighbridge.engine.api.results.monitoring import DevicePeaks, Explanation
from weighbridge.engine.runtime.progress import ShardProgress
from weighbridge.engine.util.units import format_size

from .findings import diagnose_failure, gap_findings, last_failure
from .holders import largest_holders
from .layouts import read_devices, read_settings
from .replay import replay
from .timeline import thinned_timeline
from .unpickling import damaged, load_plain_data


def explain_snapshot(path: Path) -> Job[Explanation]:
    with _garbage_collector_paused():
        snapshot = yield from _load(path)
        try:
            return (yield from _explain(snapshot, path.name))
        except KeyError as error:
            raise damaged(path, f"an entry has no {error}") from error
        except (AttributeError, IndexError, OverflowError, TypeError) as error:
            raise damaged(path, "an entry is of the wrong type") from error
        except ValueError as error:
            raise damaged(path, error) from error
        finally:
            del snapshot


@contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """Keep the collector from walking the snapshot's millions of containers again and again as they are made."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _load(path: Path) -> Job[Any]:
    with reporting_read_errors(path):
        size_bytes = path.stat().st_size
    progress = ShardProgress("Loading", [(path.name, size_bytes)])
    yield progress.plan
    yield progress.start()
    snapshot = yield from load_plain_data(path, lambda share: progress.advance_to(int(share * size_bytes)))
    yield from progress.finish()
    return snapshot


def _explain(snapshot: Any, name: str) -> Job[Explanation]:
    yield Status("Replaying the allocator's events")
    devices = yield from read_devices(snapshot)
    if not devices:
        message = f"{name} is a memory snapshot with no segments and no events."
        remedy = "Dump the snapshot from the process that uses the GPU, while its tensors are alive."
        nothing = Finding("warning", Code.NOTHING_TO_EXPLAIN, name, message, remedy)
        return Explanation(name, "snapshot", "The snapshot is empty.", (nothing,))
    peaks, failures, gaps = [], [], {}
    for index, device in devices.items():
        history = yield from replay(device, read_settings(snapshot))
        peak_bytes, gaps[index] = max(history.allocated_bytes), history.gap
        holders = yield from largest_holders(history.live_at(history.allocated_bytes.index(peak_bytes)))
        timeline = thinned_timeline(history)
        peaks.append(DevicePeaks(index, peak_bytes, max(history.reserved_bytes), holders=holders, timeline=timeline))
        if (number := last_failure(device)) is not None:
            holders = yield from largest_holders(history.live_at(number))
            failures.append(diagnose_failure(index, device, history, number, holders, name))
    findings = worst_first([finding for finding, _ in failures] + gap_findings(gaps, name))
    return Explanation(name, "snapshot", failures[0][1] if failures else _summary(peaks), findings, tuple(peaks))


def _summary(devices: list[DevicePeaks]) -> str:
    fullest = max(devices, key=lambda device: device.peak_allocated_bytes or 0)
    allocated, reserved = (
        format_size(size or 0) for size in (fullest.peak_allocated_bytes, fullest.peak_reserved_bytes)
    )
    which = f"GPU {fullest.index}" + (f", the fullest of {len(devices)}," if len(devices) > 1 else "")
    verb = "peaked at" if fullest.timeline else "ended with"
    return f"{which} {verb} {allocated} allocated and {reserved} reserved; no out-of-memory error is recorded."
