"""The allocations and frees of a whole run, in order."""

from dataclasses import dataclass, field

from weighbridge.engine.training.traces import Category, StageKey

EMPTY_CACHE = 0


@dataclass(slots=True)
class Timeline:
    """Each buffer has a number from 1. An event is +number to allocate it, −number to free it, or `EMPTY_CACHE`.

    `sizes_bytes`, `categories` and `streams` are indexed by that number. `stages` has the index of the event at which
    each stage begins.
    """

    events: list[int] = field(default_factory=list)
    sizes_bytes: list[int] = field(default_factory=lambda: [0])
    categories: list[Category] = field(default_factory=lambda: ["weights"])
    streams: list[int] = field(default_factory=lambda: [0])
    stages: list[tuple[int, StageKey]] = field(default_factory=list)

    def allocate(self, size_bytes: int, category: Category, stream: int = 0) -> int:
        """Add a buffer, and return its number. Each CUDA stream has its own cache of free blocks."""
        buffer = len(self.sizes_bytes)
        self.events.append(buffer)
        self.sizes_bytes.append(size_bytes)
        self.categories.append(category)
        self.streams.append(stream)
        return buffer

    def free(self, buffer: int) -> None:
        self.events.append(-buffer)

    def free_all(self, buffers: list[int]) -> None:
        """Free the buffers, and empty the list."""
        self.events += [-buffer for buffer in buffers]
        buffers.clear()

    def empty_cache(self) -> None:
        self.events.append(EMPTY_CACHE)

    def begin_stage(self, stage: StageKey) -> None:
        self.stages.append((len(self.events), stage))
