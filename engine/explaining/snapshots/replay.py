"""Replays a device's trace, for its memory after each event and the lifetime of each block."""

from dataclasses import dataclass, field
from enum import Enum, auto

from weighbridge.engine.api.events import Job

from .address_space import AddressSpace
from .layouts import EVENTS_PER_YIELD, Device, RawFrames, Settings, State, TraceEvent
from .rewinding import Start, rewind

_NEVER = 1 << 62


class Gap(Enum):
    """A reason why a replay does not show the whole run, or is not exact."""

    NO_TRACE = auto()
    STARTS_MID_RUN = auto()
    SKIPPED_ACTIONS = auto()
    LOST_EVENTS = auto()
    UNKNOWN_ALLOCATOR = auto()


@dataclass(slots=True)
class Allocation:
    """A block that was allocated from point `start` up to point `end`, which is not included."""

    size_bytes: int
    frames: RawFrames
    start: int
    end: int = _NEVER


@dataclass(slots=True)
class History:
    """A device's memory at each point. Point 0 is the start, and point n follows the first n of `events`."""

    events: list[TraceEvent]
    allocated_bytes: list[int] = field(default_factory=list)
    reserved_bytes: list[int] = field(default_factory=list)
    allocations: list[Allocation] = field(default_factory=list)
    gap: Gap | None = None

    def live_at(self, point: int) -> list[Allocation]:
        return [allocation for allocation in self.allocations if allocation.start <= point < allocation.end]


def replay(device: Device, settings: Settings) -> Job[History]:
    """Return the device's history, with whole blocks if its trace allows that, and else with rounded requests."""
    start = yield from rewind(device)
    recorded = {event.action for event in device.events}
    if recorded <= {"snapshot"}:
        return _final_state(device.final, Gap.NO_TRACE)
    if (start.missing - recorded) & {"alloc", "free_requested", "free_completed"}:
        return _final_state(device.final, Gap.SKIPPED_ACTIONS)
    space = AddressSpace(start.state, settings, is_expandable=device.is_expandable)
    history = yield from _run(device, start, space)
    if not space.is_consistent:
        history = yield from _run(device, start, AddressSpace(start.state, settings, is_expandable=True))
    final_bytes = _final_state(device.final, Gap.NO_TRACE).allocated_bytes[0]
    if start.missing:
        history.gap = Gap.LOST_EVENTS
    elif not space.is_consistent or history.allocated_bytes[-1] != final_bytes:
        history.gap = Gap.UNKNOWN_ALLOCATOR
    elif start.state.reserved_bytes:
        history.gap = Gap.STARTS_MID_RUN
    return history


def _final_state(final: State, gap: Gap) -> History:
    blocks = [block for block in final.blocks.values() if not block.is_pending]
    allocations = [Allocation(block.size_bytes or 0, block.frames, 0) for block in blocks]
    return History([], [sum(each.size_bytes for each in allocations)], [final.reserved_bytes], allocations, gap)


def _run(device: Device, start: Start, space: AddressSpace) -> Job[History]:
    live: dict[int, Allocation] = {}
    for address, block in sorted(start.state.blocks.items()):
        size_bytes = space.place(address, block.size_bytes or block.requested_bytes)
        if not block.is_pending:
            live[address] = Allocation(block.size_bytes or size_bytes, block.frames, 0)
    allocated_bytes, reserved_bytes = sum(each.size_bytes for each in live.values()), start.state.reserved_bytes
    history = History(device.events, [allocated_bytes], [max(reserved_bytes, allocated_bytes)], list(live.values()))
    requested, completed = start.free_actions
    for point, (action, address, size_bytes, _, frames, _) in enumerate(device.events, start=1):
        if action in (requested, completed, "alloc") and (freed := live.pop(address, None)):
            freed.end = point
            allocated_bytes -= freed.size_bytes
        if action == "alloc":
            live[address] = allocation = Allocation(space.place(address, size_bytes), frames, point)
            history.allocations.append(allocation)
            allocated_bytes += allocation.size_bytes
        elif action == completed:
            space.release(address)
        elif action == "segment_alloc":
            reserved_bytes += space.add_segment(address, size_bytes)
        elif action == "segment_free":
            reserved_bytes -= space.remove_segment(address)
        elif action in ("segment_map", "segment_unmap"):
            reserved_bytes += size_bytes if action == "segment_map" else -size_bytes
        history.allocated_bytes.append(allocated_bytes)
        history.reserved_bytes.append(max(reserved_bytes, allocated_bytes))
        if point % EVENTS_PER_YIELD == 0:
            yield None
    return history
