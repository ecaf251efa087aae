"""What a device holds under FSDP: its shards, and the buffers through which units are gathered and reduced."""

import math
from collections import defaultdict
from typing import Literal

from weighbridge.engine.training.run import Run
from weighbridge.engine.training.traces import StageKey, Weight
from weighbridge.engine.util.integers import ceil_div

from .loading import size_bytes
from .parallelism import OneDevice, is_embedding
from .timeline import Timeline

_Unit = int | Literal["root", "embedding", "head", "reference"]
"""Weights that are gathered together. A number is a decoder layer.

DPO's copy of the model gathers its layers one by one too, and "reference" is the part of it that stays gathered.
"""

_GATHER_STREAM, _REDUCE_STREAM = 1, 2


class FullySharded(OneDevice):
    """FSDP2, with each decoder layer as a unit, and all else as a root unit that stays gathered through a pass.

    Under a trainer, accelerate also makes units of the embedding and the head, unless they are tied.

    A unit is gathered into one buffer and then copied out into its parameters. In forward that buffer is kept until the
    next unit is copied out, and in backward the next unit's is filled ahead. After a unit's backward its gradients are
    copied into one buffer and reduced to this device's shard.
    """

    def __init__(self, timeline: Timeline, run: Run, weights: tuple[Weight, ...], hidden_bytes: int) -> None:
        """Group the weights into FSDP's units. `hidden_bytes` is the size of the hidden states between two layers."""
        super().__init__(timeline, run, weights)
        self._hidden_bytes = hidden_bytes
        self._kept_by_fsdp1: list[int] = []
        self._units = _units(run, weights, self._reference)
        self._last_layer = max((unit for unit in self._units if isinstance(unit, int)), default=0)
        self._gathered: dict[_Unit, list[int]] = {}
        self._full_gradients: dict[_Unit, list[int]] = defaultdict(list)
        self._gather_buffer: list[int] = []
        self._reduce_buffer: list[int] = []
        self._stage: StageKey | None = None
        self._has_backward = False

    def load(self) -> None:
        """Allocate this device's shards. The full model is taken to stay on the host while it is loaded."""
        for weight in (*self._weights, *self._reference):
            for each_bytes in (self._shard_bytes(weight), *weight.scales_bytes):
                self._timeline.allocate(each_bytes, "weights")

    def trained_tensors(self) -> list[tuple[tuple[int, ...], int]]:
        return [(self._shard_shape(weight), int(self._stored_item_bytes(weight))) for weight in self.trained]

    def begin_batch(self, *, is_first: bool, is_last: bool) -> None:
        super().begin_batch(is_first=is_first, is_last=is_last)
        self._has_backward = True

    def begin_stage(self, stage: StageKey) -> None:
        previous, self._stage = self._stage, stage
        phase, layer = stage
        if previous and previous[1] is not None:
            self._finish(previous[1], has_gradients=previous[0] == "backward")
        if phase == "forward":
            self._begin_forward(layer, is_second_pass=previous == ("loss", None))
        elif phase == "loss":
            self._gather("head")
            if self._has_backward:  # The loss peaks in backward, by when the last layer is on its way.
                self._prefetch(self._last_layer)
        else:
            self._finish("head", has_gradients=previous == ("loss", None))
            if self._run.may_keep_layer_inputs and layer is not None and layer < self._last_layer:
                self._kept_by_fsdp1 += [self._timeline.allocate(self._hidden_bytes, "activations") for _ in range(2)]
            self._gather("embedding" if layer is None else layer, is_prefetched=True)
            if layer is not None:
                self._prefetch(layer - 1 if layer else "embedding")

    def end_pass(self) -> None:
        layers = [self._stage[1]] if self._stage and self._stage[1] is not None else []
        units: list[_Unit] = [*layers, "embedding", "root"]
        self._finish("head")
        self._finish("reference")
        for unit in units:
            self._finish(unit, has_gradients=self._has_backward)
        self._stage, self._has_backward = None, False
        self._timeline.free_all(self._kept_by_fsdp1)
        self._timeline.free_all(self._gather_buffer)
        self._timeline.free_all(self._reduce_buffer)

    def take_gradient(self, buffer: int) -> None:
        if self._defers_reduction and not self._is_first_batch:
            self._timeline.free(buffer)
            return
        phase, layer = self._stage or ("backward", None)
        unit: _Unit = layer if layer is not None else "head" if phase == "loss" else "embedding"
        self._full_gradients[unit if unit in self._units else "root"].append(buffer)

    @property
    def _defers_reduction(self) -> bool:
        """Whether gradients stay unsharded and are reduced only after the last accumulated batch, as in Trainer."""
        return self._run.trainer != "plain"

    def _begin_forward(self, layer: int | None, *, is_second_pass: bool) -> None:
        if is_second_pass:
            self._gather("reference")
        if layer is None:
            self._gather("root")
            self._gather("embedding")
        else:
            self._finish("embedding")
            self._gather(layer)

    def _allocate_gather_buffer(self, unit: _Unit) -> int:
        return self._timeline.allocate(sum(map(size_bytes, self._units[unit])), "weights", _GATHER_STREAM)

    def _prefetch(self, unit: _Unit) -> None:
        self._timeline.free_all(self._gather_buffer)
        if unit in self._units:
            self._gather_buffer.append(self._allocate_gather_buffer(unit))

    def _gather(self, unit: _Unit, *, is_prefetched: bool = False) -> None:
        if unit in self._gathered or unit not in self._units:
            return
        buffer = [] if is_prefetched else [self._allocate_gather_buffer(unit)]
        self._gathered[unit] = [self._timeline.allocate(size_bytes(each), "weights") for each in self._units[unit]]
        self._timeline.free_all(self._gather_buffer)
        self._gather_buffer = buffer

    def _finish(self, unit: _Unit, *, has_gradients: bool = False) -> None:
        """Free a unit's gathered weights, and reduce its gradients if it is time to."""
        timeline = self._timeline
        timeline.free_all(self._gathered.pop(unit, []))
        trained = [weight for weight in self._units.get(unit, ()) if weight.is_trained]
        if not (has_gradients and trained) or (self._defers_reduction and not self._is_last_batch):
            return
        timeline.free_all(self._reduce_buffer)
        self._reduce_buffer.append(timeline.allocate(sum(map(size_bytes, trained)), "gradients"))
        timeline.free_all(self._full_gradients[unit])
        shard = timeline.allocate(sum(map(self._shard_bytes, trained)), "gradients", _REDUCE_STREAM)
        if self._is_first_batch or self._defers_reduction:
            self._gradients.append(shard)
        else:
            timeline.free(shard)

    def _shard_bytes(self, weight: Weight) -> int:
        if weight.kind == "buffer":
            return size_bytes(weight)
        return math.ceil(math.prod(self._shard_shape(weight)) * self._stored_item_bytes(weight))

    def _shard_shape(self, weight: Weight) -> tuple[int, ...]:
        return (ceil_div(weight.shape[0], self._run.gpus), *weight.shape[1:]) if weight.shape else ()

    def _stored_item_bytes(self, weight: Weight) -> float:
        """Return the bytes per element in which this weight's shard is stored.

        Under mixed precision this can differ from the 16 bits in which the weight is gathered: accelerate stores
        trained weights in float32, as PEFT does adapters, while TRL casts QLoRA's adapters to bfloat16.
        """
        run = self._run
        if weight.scales_bytes or not run.is_mixed_precision:
            return weight.item_bytes
        if weight.is_trained and run.is_trl and run.four_bit and run.dtype == "bfloat16":
            return 2
        return 4 if run.float32_weights or weight.is_trained or weight.kind == "adapter" else weight.item_bytes


def _units(run: Run, weights: tuple[Weight, ...], reference: tuple[Weight, ...]) -> dict[_Unit, list[Weight]]:
    own_units = {} if run.trainer == "plain" else _untied_embedding_and_head(weights)
    units: dict[_Unit, list[Weight]] = defaultdict(list)
    for weight in weights:
        if weight.kind != "buffer":
            units[own_units.get(weight, "root") if weight.layer is None else weight.layer].append(weight)
    if reference:  # Only a backward pass would release its root and its head, and it never has one.
        units["reference"] = [each._replace(is_trained=False) for each in (*units["root"], *units.get("head", ()))]
    return dict(units)


def _untied_embedding_and_head(weights: tuple[Weight, ...]) -> dict[Weight, _Unit]:
    """Map the embedding and the output layer to FSDP units of their own, or return {} if they are tied.

    An untied output layer is recognised as a second weight of the embedding's shape, outside the decoder layers.
    """
    outside = [weight for weight in weights if weight.layer is None]
    for embedding in filter(is_embedding, outside):
        for head in outside:
            if head.shape == embedding.shape and not is_embedding(head):
                return {embedding: "embedding", head: "head"}
    return {}
