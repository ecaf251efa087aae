"""Expands the trace of an optimizer on one parameter of each shape into its update of all the parameters."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import zip_longest

from weighbridge.engine.api.optimizers import OPTIMIZERS
from weighbridge.engine.training.run import Run
from weighbridge.engine.training.traces import Allocation, Change, Changes, UpdateTrace

from .parallelism import OneDevice, is_embedding
from .timeline import Timeline

TraceUpdate = Callable[[tuple[int, ...], int], UpdateTrace]
"""Returns the optimizer's trace for a parameter's shape and element size."""

_SMALL_ELEMENTS = 2048
"""bitsandbytes' 8-bit optimizers update a parameter of this size in 32 bits."""


def trace_updates(run: Run, device: OneDevice, trace_update: TraceUpdate) -> list[UpdateTrace]:
    """Return a trace of the optimizer's update for each trained parameter.

    With an 8-bit optimizer, Trainer has embeddings updated in 32 bits, and their traces reflect that.
    """
    trace_update, traces = cache(trace_update), []
    spares_embeddings = run.trainer != "plain" and run.optimizer.endswith("8bit")
    for weight, (shape, item_bytes) in zip(device.trained, device.trained_tensors(), strict=True):
        trace = trace_update(shape, item_bytes)
        if spares_embeddings and is_embedding(weight):
            small = trace_update((_SMALL_ELEMENTS,), item_bytes)
            trace = _scaled_up(small, math.prod(shape), is_paged=trace.paged_bytes > 0)
        traces.append(trace)
    return traces


def _scaled_up(small: UpdateTrace, elements: int, *, is_paged: bool) -> UpdateTrace:
    """Scale the update trace of a small parameter up to a parameter with `elements` elements, and return it."""
    scaled = {
        each: replace(each, size_bytes=each.size_bytes // _SMALL_ELEMENTS * elements)
        for _, each in small.first + small.later
        if each.size_bytes >= _SMALL_ELEMENTS
    }
    freed = {each for change, each in small.first + small.later if change is Change.FREE}
    paged = scaled.keys() - freed if is_paged else set()

    def scale(changes: Changes) -> Changes:
        return [(change, scaled.get(each, each)) for change, each in changes if each not in paged]

    paged_bytes = sum(scaled[each].size_bytes for each in paged)
    return UpdateTrace(scale(small.first), scale(small.later), small.is_foreach, paged_bytes)


def add_update(timeline: Timeline, run: Run, traces: list[UpdateTrace], *, is_first: bool) -> None:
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
    if OPTIMIZERS[run.optimizer].library == "bitsandbytes":  # It updates each parameter in a call of its own.
        for parameter, changes in enumerate(per_parameter):
            play(parameter, changes)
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
