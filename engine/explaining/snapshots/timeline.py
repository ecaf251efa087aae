"""Thins a device's history for a chart, without hiding a peak."""

from weighbridge.engine.api.results.monitoring import MemoryTimeline

from .replay import History

_STRETCHES = 1000


def thinned_timeline(history: History) -> MemoryTimeline | None:
    """Keep the highest and the lowest point of each stretch of the trace, and its last out-of-memory errors.

    The point for event n is the state just before it, and one more point follows the last event.
    """
    events, allocated, reserved = history.events, history.allocated_bytes, history.reserved_bytes
    if not events:
        return None
    failures = [number for number, event in enumerate(events) if event.action == "oom"][-_STRETCHES:]
    kept, width = {0, len(events), *failures}, -(-len(allocated) // _STRETCHES)
    for start in range(0, len(allocated), width):
        for series, extreme in ((allocated, max), (allocated, min), (reserved, max)):
            kept.add(series.index(extreme(series[start : start + width]), start))
    points = sorted(kept)
    times = [time_us for point in points if (time_us := events[max(point - 1, 0)].time_us)]
    return MemoryTimeline(
        event=tuple(points),
        seconds=tuple((time_us - times[0]) / 1e6 for time_us in times) if len(times) == len(points) else None,
        allocated_bytes=tuple(allocated[point] for point in points),
        reserved_bytes=tuple(reserved[point] for point in points),
        out_of_memory_events=tuple(failures),
    )
