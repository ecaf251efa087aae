"""Expands the trace of an optimizer on one parameter of each shape into its update of all the parameters."""

from itertools import zip_longest

from weighbridge.engine.training.traces import Allocation, Change, Changes, UpdateTrace

from .timeline import Timeline


def add_update(timeline: Timeline, traces: list[UpdateTrace], *, is_first: bool) -> None:
    """Add one `optimizer.step()`. `traces` has an entry for each parameter. The first update creates the state."""
    per_parameter = [trace.first if is_first else trace.later for trace in traces]
    buffers: dict[tuple[int, Allocation], int] = {}

    def play(parameter: int, changes: Changes) -> None:
        for change, allocation in changes:
            if change is Change.ALLOCATE:
                buffers[parameter, allocation] = timeline.allocate(allocation.size_bytes, "optimizer")
            elif buffer := buffers.pop((parameter, allocation), None):
                timeline.free(buffer)

    if traces and traces[0].is_foreach:
        for operation in zip_longest(*per_parameter):
            for parameter, change in enumerate(operation):
                play(parameter, [change] if change else [])
        return
    # In a loop, the variables of one parameter's turn keep their tensors alive until the next turn replaces them.
    held: Changes = []
    for parameter, changes in enumerate(per_parameter):
        end = max((index + 1 for index, (change, _) in enumerate(changes) if change is Change.ALLOCATE), default=0)
        last_allocated = changes[end - 1][1] if end else None
        play(parameter, changes[:end])
        play(parameter - 1, held)
        held = [each for each in changes[end:] if each[1] is last_allocated]
        play(parameter, [each for each in changes[end:] if each[1] is not last_allocated])
    play(len(per_parameter) - 1, held)
