"""Replays a schedule through the model of CUDA's caching allocator, on devices of different sizes."""

from typing import NamedTuple

from weighbridge.engine.memory.allocator import (
    MAX_SMALL_BYTES,
    SMALL_SEGMENT_BYTES,
    Block,
    CachingAllocator,
    DeviceFull,
)
from weighbridge.engine.util.integers import rounded_up

from .schedule import Schedule
from .timeline import EMPTY_CACHE

_PRECISION = 0.002
"""The least capacity is found to within this share of itself."""


class Outcome(NamedTuple):
    """The result of replaying a run that did not run out of memory.

    `blocks_bytes` has the size of the allocator's block that each buffer was given.
    """

    reserved_bytes: int
    blocks_bytes: list[int]


class Replay:
    """Plays loading, three steps and any evaluation, which comes before the third step.

    The allocator serves requests of up to 1 MiB from a pool of their own, which hardly depends on the device's size.
    So those are replayed once, and every other replay only reserves that pool's segments at the same moments.
    """

    def __init__(self, schedule: Schedule, *, expandable: bool) -> None:
        self._timeline, self._expandable = schedule.timeline, expandable
        self._blocks_bytes = list(schedule.timeline.sizes_bytes)
        self._events = self._without_small_buffers(schedule.timeline.events)
        third_step = schedule.timeline.events[schedule.step]
        self._events += [event for event in third_step if self._blocks_bytes[abs(event)] > MAX_SMALL_BYTES]
        self._outcomes: dict[int, Outcome | None] = {}
        self._never_full: Outcome | None = None

    def _without_small_buffers(self, events: list[int]) -> list[int | None]:
        """Replay the small buffers once, and return the events without them.

        A None is left wherever the allocator's pool for small requests reserved a new segment.
        """
        allocator, sizes_bytes, streams = CachingAllocator(), self._blocks_bytes, self._timeline.streams
        blocks: dict[int, Block] = {}
        rest: list[int | None] = []
        for event in events:
            if event == EMPTY_CACHE or sizes_bytes[abs(event)] > MAX_SMALL_BYTES:
                rest.append(event)
            elif event < 0:
                allocator.free(blocks.pop(-event))
            else:
                reserved_bytes = allocator.reserved_bytes
                blocks[event] = block = allocator.allocate(sizes_bytes[event], streams[event])
                sizes_bytes[event] = block.size_bytes
                if allocator.reserved_bytes > reserved_bytes:
                    rest.append(None)
        return rest

    @property
    def unlimited(self) -> Outcome:
        """The outcome on a device that never runs out."""
        return self._never_full or self._play(None)

    def within(self, capacity_bytes: int) -> Outcome | None:
        """Return the outcome on a device that gives the allocator this much, or None if the run dies there."""
        if self._never_full and capacity_bytes >= self._never_full.reserved_bytes:
            return self._never_full
        if capacity_bytes not in self._outcomes:
            try:
                self._outcomes[capacity_bytes] = self._play(capacity_bytes)
            except DeviceFull:
                self._outcomes[capacity_bytes] = None
        return self._outcomes[capacity_bytes]

    def least_capacity(self, peak_bytes: int, capacity_bytes: int | None) -> int:
        """Return the least device memory in which the run does not run out, by bisection.

        The answer lies between the run's allocated peak, `peak_bytes`, and its reserved peak. More memory is not always
        safer, because devices of different sizes empty their caches at different moments. So the first size tried is
        the real device's `capacity_bytes`, and the result is at most that size only if the run succeeds with it.
        """
        too_little, enough = peak_bytes - 1, self.unlimited.reserved_bytes
        trial = capacity_bytes if capacity_bytes and too_little < capacity_bytes < enough else None
        while trial or enough - too_little > max(_PRECISION * enough, 2 * SMALL_SEGMENT_BYTES):
            trial = trial or rounded_up((too_little + enough) // 2, SMALL_SEGMENT_BYTES)
            if outcome := self.within(trial):
                enough = outcome.reserved_bytes
            else:
                too_little = trial
            trial = None
        return enough

    def _play(self, capacity_bytes: int | None) -> Outcome:
        allocator, blocks = CachingAllocator(capacity_bytes, expandable=self._expandable), {}
        sizes_bytes, streams, blocks_bytes = self._blocks_bytes, self._timeline.streams, list(self._blocks_bytes)
        for event in self._events:
            if event is None:  # Two such requests fill one segment of the small pool.
                allocator.allocate(MAX_SMALL_BYTES)
                allocator.allocate(MAX_SMALL_BYTES)
            elif event > 0:
                blocks[event] = block = allocator.allocate(sizes_bytes[event], streams[event])
                blocks_bytes[event] = block.size_bytes
            elif event < 0:
                allocator.free(blocks.pop(-event))
            else:
                allocator.empty_cache()
        outcome = Outcome(allocator.peak_reserved_bytes, blocks_bytes)
        if not allocator.has_been_full:
            self._never_full = outcome
        return outcome
