"""Turns a run's schedule into the figures of a plan."""

from dataclasses import replace
from functools import cached_property

from weighbridge.engine.api.cards import Card, Source
from weighbridge.engine.api.results.training import Footprint, Stage, Verdict
from weighbridge.engine.training.run import Run

from .replay import Replay
from .schedule import Schedule
from .usage import Usage, add_up

_NCCL_BYTES = 512 << 20
"""An allowance for the buffers through which GPUs communicate. They lie outside torch's allocator."""


class Simulation:
    """One run's allocations, which can be tried on devices of any size. The methods take the card and budget to try."""

    def __init__(self, schedule: Schedule, attention: frozenset[str], *, expandable: bool) -> None:
        self._schedule, self.attention, self._expandable = schedule, attention, expandable
        self.requested = add_up(schedule, schedule.timeline.sizes_bytes)
        """The usage by the sizes that tensors ask for, which a GPU's allocator rounds up."""

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self._schedule, expandable=self._expandable)

    def fits(self, run: Run) -> bool:
        capacity = capacity_bytes(run) - self._unpageable_bytes(run)
        return self.requested.peak_bytes <= capacity and (not run.card or self._replay.within(capacity) is not None)

    def footprint(self, run: Run) -> Footprint:
        footprint = self._on_a_gpu(run, run.card) if run.card else self._of(self.requested, self.requested.peak_bytes)
        if not run.budget_bytes:
            return footprint
        margin_bytes = run.budget_bytes - footprint.needed_bytes
        is_tight = margin_bytes < possible_error(run) * footprint.needed_bytes
        verdict: Verdict = "no" if margin_bytes < 0 else "tight" if is_tight else "fits"
        return replace(footprint, fits=margin_bytes >= 0, verdict=verdict, margin_bytes=margin_bytes)

    def _on_a_gpu(self, run: Run, card: Card) -> Footprint:
        replay, outside = self._replay, _outside_the_allocator(run)
        if unpageable_bytes := self._unpageable_bytes(run):
            outside["paged_optimizer"] = unpageable_bytes
        capacity = capacity_bytes(run) - unpageable_bytes if run.budget_bytes else None
        outcome = replay.within(capacity) if capacity and self.fits(run) else None
        outcome = outcome or replay.unlimited
        usage = add_up(self._schedule, outcome.blocks_bytes)
        least_bytes = max(replay.least_capacity(self.requested.peak_bytes, capacity), usage.peak_bytes)
        footprint = self._of(usage, least_bytes + sum(outside.values()))
        simulated: Source = "allowed" if card.platform == "macos" else "traced"  # Apple's allocator is not CUDA's.
        sources = footprint.sources | dict.fromkeys(("reserved_bytes", "needed_bytes", "fragmentation"), simulated)
        sources |= dict.fromkeys(outside, "allowed")
        sources["cuda_context"] = card.context_source
        if unpageable_bytes:
            sources["paged_optimizer"] = "traced"
        if run.budget_bytes and run.budget_bytes == card.usable_bytes:
            sources["budget_bytes"] = card.usable_source
        fragmentation_bytes = least_bytes - max(footprint.total_bytes, usage.evaluation_bytes or 0, usage.loading_bytes)
        return replace(
            footprint,
            allowances=outside | {"fragmentation": fragmentation_bytes},
            reserved_bytes=outcome.reserved_bytes,
            host_bytes=footprint.host_bytes - unpageable_bytes,
            sources=sources,
        )

    def _unpageable_bytes(self, run: Run) -> int:
        """Return the size of a paged optimizer's state on Windows or WSL, and 0 on other systems.

        Windows cannot oversubscribe unified memory, so that state stays on the GPU, outside torch's allocator.
        """
        return self._schedule.paged_bytes if run.card and run.card.platform in ("windows", "wsl") else 0

    def _of(self, usage: Usage, needed_bytes: int) -> Footprint:
        passes_bytes = max(peak for (phase, _), peak in usage.stages.items() if phase != "optimizer")
        traced = ("total_bytes", "step_bytes", "loading_bytes", "evaluation_bytes", "needed_bytes", "host_bytes")
        weights, gradients, optimizer, activations, mlp, logits = usage.at_peak.values()
        return Footprint(
            *(weights, gradients, optimizer, activations, mlp, logits),
            step_bytes=passes_bytes - usage.resident_bytes,
            total_bytes=sum(usage.at_peak.values()),
            allowances={},
            stages=tuple(Stage(*stage, peak_bytes) for stage, peak_bytes in usage.stages.items()),
            evaluation_bytes=usage.evaluation_bytes,
            loading_bytes=usage.loading_bytes,
            needed_bytes=needed_bytes,
            host_bytes=self._schedule.paged_bytes + self._schedule.offloaded_bytes,
            attention=tuple(sorted(self.attention)),
            sources=dict.fromkeys(traced, "traced"),
        )


def _outside_the_allocator(run: Run) -> dict[str, int]:
    if not run.card:
        return {}
    return {"cuda_context": run.card.context_bytes} | ({"sharding": _NCCL_BYTES} if run.gpus > 1 else {})


def possible_error(run: Run) -> float:
    """Return the prediction's margin of error, as a fraction of the memory that the run needs.

    A run with less than this to spare is too close to call. FSDP gets a wider margin, because its wrapping policies
    differ in ways that a run's settings do not show.
    """
    return 0.1 if run.is_sharded else 0.05


def capacity_bytes(run: Run) -> int:
    """Return how much of the run's budget is left for torch's allocator."""
    return (run.budget_bytes or 0) - sum(_outside_the_allocator(run).values())
