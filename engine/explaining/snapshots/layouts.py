"""Reads every version's layout of a snapshot into one form for each device."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import index as as_int
from typing import Any, NamedTuple

from weighbridge.engine.api.events import Job
from weighbridge.engine.explaining.messages.stacks import Frame

RawFrames = list[dict[str, Any]] | None
"""A call stack as the file has it. Only the few that are reported are converted."""
EVENTS_PER_YIELD = 1 << 14


class Block(NamedTuple):
    """Memory that is in use. `size_bytes` is None where only the request is known.

    A pending block has been freed, but another stream may still use it: it is neither allocated nor reusable.
    """

    requested_bytes: int
    size_bytes: int | None = None
    is_pending: bool = False
    frames: RawFrames = None


class TraceEvent(NamedTuple):
    action: str
    address: int
    size_bytes: int
    time_us: int | None
    frames: RawFrames
    device_free_bytes: int | None


@dataclass(slots=True)
class State:
    """The allocator at one moment: the segments' sizes and the blocks, by address, and all that is reserved.

    Expandable segments count towards `reserved_bytes`, but are not among `segments`.
    """

    segments: dict[int, int] = field(default_factory=dict)
    blocks: dict[int, Block] = field(default_factory=dict)
    reserved_bytes: int = 0


@dataclass(slots=True)
class Device:
    """One device's state when the snapshot was taken, and the events that led up to it."""

    final: State = field(default_factory=State)
    events: list[TraceEvent] = field(default_factory=list)
    is_expandable: bool = False


@dataclass(frozen=True, slots=True)
class Settings:
    """The allocator's options that change a block's size. `divisions` is keyed by a power of two in MiB, as text."""

    max_split_bytes: int | None = None
    divisions: dict[str, int] = field(default_factory=dict)


def read_devices(snapshot: Any) -> Job[dict[int, Device]]:
    """Return the devices that have segments or events, by index. Malformed data raises Python's usual errors."""
    if isinstance(snapshot, list | tuple):
        snapshot = {"segments": snapshot}
    if not (isinstance(snapshot, dict) and "segments" in snapshot):
        raise ValueError("it has no list of segments")
    devices: dict[int, Device] = defaultdict(Device)
    for segment in snapshot["segments"]:
        _add_segment(devices[as_int(segment.get("device", 0))], segment)
        yield None
    for number, trace in enumerate(snapshot.get("device_traces") or ()):
        for start in range(0, len(trace), EVENTS_PER_YIELD):
            devices[number].events += map(_read_event, trace[start : start + EVENTS_PER_YIELD])
            yield None
    for device in devices.values():
        device.is_expandable |= any(event.action in ("segment_map", "segment_unmap") for event in device.events)
    return dict(sorted(devices.items()))


def read_settings(snapshot: Any) -> Settings:
    options = (snapshot.get("allocator_settings") if isinstance(snapshot, dict) else None) or {}
    max_split_bytes = as_int(options.get("max_split_size", -1))
    divisions = {str(mib): count for mib, count in options.get("roundup_power2_divisions", {}).items() if count > 1}
    return Settings(max_split_bytes if max_split_bytes > 0 else None, divisions)


def read_frames(frames: RawFrames) -> Iterator[Frame]:
    for frame in frames or ():
        yield Frame(str(frame.get("filename", "")), as_int(frame.get("line") or 0) or None, str(frame.get("name", "")))


def _add_segment(device: Device, segment: dict[str, Any]) -> None:
    address, size_bytes = as_int(segment["address"]), as_int(segment["total_size"])
    device.final.reserved_bytes += size_bytes
    if segment.get("is_expandable"):
        device.is_expandable = True
    else:
        device.final.segments[address] = size_bytes
    for block in segment["blocks"]:
        block_bytes, address = as_int(block["size"]), as_int(block.get("address", address))
        if block["state"] != "inactive":
            origin = (block.get("history") or [block])[0]  # torch 2.0 keeps the request and the stack in `history`.
            requested_bytes = as_int(block.get("requested_size", origin.get("real_size", block_bytes)))
            is_pending = block["state"] != "active_allocated"
            device.final.blocks[address] = Block(requested_bytes, block_bytes, is_pending, origin.get("frames"))
        address += block_bytes


def _read_event(event: dict[str, Any]) -> TraceEvent:
    get = event.get
    address, size_bytes = as_int(get("addr", 0)), as_int(get("size", 0))
    return TraceEvent(event["action"], address, size_bytes, get("time_us"), get("frames"), get("device_free"))
