"""Adds up allocations by the line of the user's code that made them."""

from collections import defaultdict

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.results.monitoring import Holder
from weighbridge.engine.explaining.messages.stacks import Phase, phase_of, users_frame

from .layouts import RawFrames, read_frames
from .replay import Allocation

_MAX_HOLDERS = 20
_Place = tuple[str | None, int | None, str | None]


def largest_holders(allocations: list[Allocation]) -> Job[tuple[Holder, ...]]:
    """Return the lines that hold the most, largest first."""
    sizes: dict[_Place, list[int]] = defaultdict(list)
    places: dict[tuple[int, ...], _Place] = {}
    for allocation in allocations:
        stack = tuple(map(id, allocation.frames or ()))  # The file shares its frames, so this tells stacks apart.
        if stack not in places:
            places[stack] = _place(allocation.frames)
            yield None
        sizes[places[stack]].append(allocation.size_bytes)
    holders = (Holder(*place, sum(blocks), len(blocks)) for place, blocks in sizes.items())
    return tuple(sorted(holders, key=lambda holder: -holder.size_bytes)[:_MAX_HOLDERS])


def _place(frames: RawFrames) -> _Place:
    """Return the file, line and function to charge. Autograd's own threads have no Python frames."""
    stack = list(read_frames(frames))
    if frame := users_frame(stack):
        return frame
    return None, None, "the backward pass" if phase_of(stack) is Phase.BACKWARD else None
