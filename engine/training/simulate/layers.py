"""Expands the trace of a few layers into the allocations of all of them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from weighbridge.engine.training.traces import Allocation, Change, Changes, Relay, Section, StageKey

from .parallelism import OneDevice
from .timeline import Timeline


class _Turn(NamedTuple):
    """One traced section, replayed as the stage `stage` of the whole model.

    `traced_layer` is the layer in which the section was recorded, which may be standing in for the stage's own layer.
    """

    stage: StageKey
    traced_layer: int | None
    changes: Changes


def _turns(sections: list[Section], representatives: Sequence[int]) -> Iterator[_Turn]:
    """Yield the sections in the order of the whole model, with each layer's taken from its representative."""
    if len(set(representatives)) == len(representatives):  # All were traced, and may have run in any order, or twice.
        yield from (_Turn(each.stage, each.stage[1], each.changes) for each in sections)
        return
    for (phase, is_in_layers), group in groupby(sections, lambda each: (each.stage[0], each.stage[1] is not None)):
        if not is_in_layers:
            yield from (_Turn(each.stage, None, each.changes) for each in group)
            continue
        traced: dict[int | None, Changes] = {}
        for section in group:
            traced.setdefault(section.stage[1], []).extend(section.changes)
        layers = list(enumerate(representatives))
        for layer, representative in layers if phase == "forward" else reversed(layers):
            # A skipped layer has a section too, for what the model does after it, such as the final norm.
            for source in dict.fromkeys((representative, layer)):
                if source in traced:
                    yield _Turn((phase, layer), source, traced[source])


class PassExpansion:
    """Expands the trace of a few representative layers into a pass of the whole model, and adds it to a timeline.

    An allocation in a traced layer becomes one buffer for each layer that the traced layer represents. Which of these
    buffers is freed depends on where the trace frees the allocation:

    - in the layer that allocated it: the buffer of the layer being replayed;
    - in a layer that received it as an input or a gradient: the buffer from the neighbouring layer;
    - anywhere else, as with autocast's cached casts: the buffers of all the represented layers.

    The gradient of a tensor that many layers read, such as shared keys and values, is summed into one buffer.
    """

    def __init__(self, timeline: Timeline, representatives: Sequence[int], device: OneDevice) -> None:
        self._timeline, self._representatives, self._device = timeline, representatives, device
        self._live: dict[Allocation | Relay, dict[int | None, int]] = {}

    def add(self, sections: list[Section]) -> list[int]:
        """Add the pass, and return the buffers that outlive it, other than the gradients."""
        turns = list(_turns(sections, self._representatives))
        last_turns = {id(turn.changes): turn for turn in turns}
        stage = None
        for turn in turns:
            if turn.stage != stage:
                self._timeline.begin_stage(stage := turn.stage)
                self._device.begin_stage(stage)
            self._play(turn, is_last=last_turns[id(turn.changes)] is turn)
        self._device.end_pass()
        return [buffer for buffers in self._live.values() for buffer in buffers.values()]

    def _play(self, turn: _Turn, *, is_last: bool) -> None:
        timeline, layer = self._timeline, turn.stage[1]
        for change, allocation in turn.changes:
            if change is Change.ALLOCATE:
                buffer = timeline.allocate(allocation.size_bytes, allocation.category)
                self._live.setdefault(allocation.relay or allocation, {})[layer] = buffer
            elif change is Change.FIRST_MATMUL:
                self._device.ensure_workspace(allocation)
            else:
                release = timeline.free if change is Change.FREE else self._device.take_gradient
                for buffer in self._take(allocation, turn, is_last=is_last):
                    release(buffer)
        if turn.stage[0] == "backward":
            for change, allocation in turn.changes:
                if change is Change.ALLOCATE and len(buffers := self._live.get(allocation, {})) > 1:
                    timeline.free(buffers.pop(layer))

    def _take(self, allocation: Allocation, turn: _Turn, *, is_last: bool) -> list[int]:
        """Return the buffers to release when this turn frees the traced `allocation`, and stop tracking them."""
        buffers, layer = self._live.get(allocation.relay or allocation, {}), turn.stage[1]
        if allocation.layer == turn.traced_layer:
            owners = [layer]
        elif allocation.relay:
            owners = self._sender(allocation.relay, turn, buffers)
        else:
            owners = list(buffers) if is_last else []
        return [buffers.pop(owner) for owner in owners if owner in buffers]

    def _sender(self, relay: Relay, turn: _Turn, owners: Iterable[int | None]) -> list[int | None]:
        """Return the layer that passed a tensor to this turn's layer, as a list of one, or an empty list if none did.

        It is the nearest of `owners` that comes earlier in the relay's direction. An owner of None is the loss, which
        comes after the last layer and passes it the first gradient.
        """

        def place(layer: int | None) -> int:
            return relay.direction * (len(self._representatives) if layer is None else layer)

        layer = turn.stage[1]
        if layer is not None and turn.traced_layer == self._representatives[layer]:  # Else it is after the layers.
            owners = [owner for owner in owners if place(owner) < place(layer)]
        return sorted(owners, key=place)[-1:]
