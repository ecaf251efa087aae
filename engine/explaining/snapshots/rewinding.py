"""Recovers the allocator's state at the start of a trace, by undoing its events from the final state."""

from typing import NamedTuple

from weighbridge.engine.api.events import Job

from .layouts import EVENTS_PER_YIELD, Block, Device, State


class Start(NamedTuple):
    """The state before a trace's first event.

    `free_actions` are the actions that stand for a block's free and for its becoming reusable, since a recording may
    skip either. `missing` has the kinds of event that must have happened but are not in the trace.
    """

    state: State
    free_actions: tuple[str, str]
    missing: frozenset[str]


def rewind(device: Device) -> Job[Start]:
    recorded = {event.action for event in device.events}
    completed = "free_completed" if "free_completed" in recorded else "free_requested"
    # A ring buffer of one event has dropped the request that came before a completed free, and has not skipped it.
    requested = "free_requested" if "free_requested" in recorded or len(device.events) == 1 else "free_completed"
    final, missing = device.final, set()
    segments, blocks, reserved_bytes = dict(final.segments), dict(final.blocks), final.reserved_bytes
    for count, (action, address, size_bytes, *_) in enumerate(reversed(device.events)):
        if action == "alloc":
            if blocks.pop(address, None) is None:
                missing.add(completed)
        elif action == requested:
            block = blocks.get(address)
            if block and not block.is_pending:
                missing.add("alloc")
            blocks[address] = Block(size_bytes, block.size_bytes, False, block.frames) if block else Block(size_bytes)
        elif action == completed:
            if address in blocks:
                missing.add("alloc")
            blocks[address] = Block(size_bytes, is_pending=True)
        elif action == "segment_alloc":
            if address not in segments:
                missing.add("segment_free")
            reserved_bytes -= segments.pop(address, 0)
        elif action == "segment_free":
            if address in segments:
                missing.add("segment_alloc")
            reserved_bytes += size_bytes - segments.get(address, 0)
            segments[address] = size_bytes
        elif action in ("segment_map", "segment_unmap"):
            reserved_bytes += size_bytes if action == "segment_unmap" else -size_bytes
        if count % EVENTS_PER_YIELD == 0:
            yield None
    return Start(State(segments, blocks, max(reserved_bytes, 0)), (requested, completed), frozenset(missing))
