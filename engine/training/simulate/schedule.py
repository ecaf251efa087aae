"""Lays out a whole run on one device: loading, the first step, a later step, and evaluation."""

from dataclasses import dataclass

from weighbridge.engine.training.run import Run
from weighbridge.engine.training.traces import Inventory, PassTrace

from .layers import PassExpansion
from .parallelism import DataParallel, OneDevice
from .sharding import FullySharded
from .timeline import Timeline
from .updates import TraceUpdate, add_update, trace_updates

_BYTES_PER_ID = 8


@dataclass(frozen=True, slots=True)
class Schedule:
    """A run's timeline. `step` and `evaluation` are ranges of its events that free all that they allocate.

    `step` is any step after the first. `paged_bytes` is optimizer state that can wait in the host's memory, and
    `offloaded_bytes` the layers' inputs that do.
    """

    timeline: Timeline
    step: slice
    evaluation: slice | None
    paged_bytes: int
    offloaded_bytes: int


def lay_out(
    run: Run, inventory: Inventory, training: PassTrace, evaluation: PassTrace | None, trace_update: TraceUpdate
) -> Schedule:
    timeline = Timeline()
    device = _device(timeline, run, inventory, training)
    updates = trace_updates(run, device, trace_update)

    def add_pass(trace: PassTrace) -> list[int]:
        return PassExpansion(timeline, inventory.representatives, device).add(trace.sections)

    def add_step(*, is_first: bool) -> slice:
        start, outputs = len(timeline.events), list[int]()
        batches = min(run.accumulation, 2)  # A third batch would allocate what the second does.
        for batch in range(batches):
            timeline.free_all(outputs)
            device.begin_batch(is_first=batch == 0, is_last=batch == batches - 1)
            outputs = add_pass(training)
        timeline.begin_stage(("optimizer", None))
        add_update(timeline, run, updates, is_first=is_first)
        timeline.free_all(outputs)
        device.zero_gradients()
        return slice(start, len(timeline.events))

    device.load()
    timeline.allocate(_inputs_bytes(run), "activations")
    add_step(is_first=True)
    step = add_step(is_first=False)
    if evaluation:
        timeline.free_all(add_pass(evaluation))
    evaluating = slice(step.stop, len(timeline.events)) if evaluation else None
    return Schedule(timeline, step, evaluating, sum(update.paged_bytes for update in updates), training.offloaded_bytes)


def _device(timeline: Timeline, run: Run, inventory: Inventory, training: PassTrace) -> OneDevice:
    if not run.is_sharded:
        return (DataParallel if run.gpus > 1 else OneDevice)(timeline, run, inventory.weights)
    handed_on = (each.size_bytes for section in training.sections for _, each in section.changes if each.relay)
    return FullySharded(timeline, run, inventory.weights, hidden_bytes=max(handed_on, default=0))


def _inputs_bytes(run: Run) -> int:
    """Return the size of the token ids, labels and attention masks that are on the device during a step.

    A plain loop uses its ids as the labels. Trainer fetches all three for all of a step's batches at once.
    """
    tensors = 1 + run.padded if run.trainer == "plain" else 3 * run.accumulation
    return _BYTES_PER_ID * tensors * run.batch * run.sequences_per_example * run.tokens
