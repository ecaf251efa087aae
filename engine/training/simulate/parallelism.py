"""What a device holds beside the traced passes: its weights and gradients, and the buffers of DDP and FSDP."""

import math
from collections import defaultdict

from weighbridge.engine.training.run import Run
from weighbridge.engine.training.traces import Allocation, StageKey, Weight
from weighbridge.engine.util.integers import ceil_div

from . import loading
from .loading import size_bytes
from .timeline import Timeline

_DDP_BUCKET_BYTES = 25 << 20
_GATHER_STREAM, _REDUCE_STREAM = 1, 2


class OneDevice:
    """A device that holds the whole model. The subclasses add what sharing the work with other devices takes."""

    def __init__(self, timeline: Timeline, run: Run, weights: tuple[Weight, ...]) -> None:
        self._timeline, self._run, self._weights = timeline, run, weights
        self._gradients: list[int] = []
        self._workspaces: set[Allocation] = set()
        self._is_first_batch = self._is_last_batch = True

    def load(self) -> None:
        loading.load_model(self._timeline, self._run, self._weights)
        if self._run.trainer == "dpo" and not self._run.lora_rank:  # The reference model is then a second copy.
            loading.load_model(self._timeline, self._run, self._weights)

    def trained_tensors(self) -> list[tuple[tuple[int, ...], int]]:
        """Return the shape and the element size of each tensor that this device's optimizer updates."""
        return [(weight.shape, int(weight.item_bytes)) for weight in self._weights if weight.is_trained]

    def begin_batch(self, *, is_first: bool, is_last: bool) -> None:
        """Note where the next pass stands among the batches whose gradients are accumulated."""
        self._is_first_batch, self._is_last_batch = is_first, is_last

    def begin_stage(self, stage: StageKey) -> None:
        pass

    def end_pass(self) -> None:
        pass

    def take_gradient(self, buffer: int) -> None:
        """Keep a parameter's first gradient. A later one is added to that, and freed."""
        if self._is_first_batch:
            self._gradients.append(buffer)
        else:
            self._timeline.free(buffer)

    def zero_gradients(self) -> None:
        self._timeline.free_all(self._gradients)

    def ensure_workspace(self, thread: Allocation) -> None:
        """Allocate cuBLAS's workspace for the forward or the backward thread, unless both have theirs already."""
        if self._run.card and thread not in self._workspaces and len(self._workspaces) < 2:
            self._workspaces.add(thread)
            self._timeline.allocate(self._run.card.workspace_bytes, "activations")


class DataParallel(OneDevice):
    """DDP, which keeps a second copy of the gradients in the buckets that it reduces."""

    def load(self) -> None:
        super().load()
        bucket_bytes = 0
        for weight in (each for each in reversed(self._weights) if each.is_trained):
            bucket_bytes += size_bytes(weight)
            if bucket_bytes >= _DDP_BUCKET_BYTES:
                self._timeline.allocate(bucket_bytes, "gradients")
                bucket_bytes = 0
        self._timeline.allocate(bucket_bytes, "gradients")


class FullySharded(OneDevice):
    """FSDP2, with each decoder layer as a unit, and all else as one unit that stays gathered through a pass.

    A unit is gathered into one buffer and then copied out into its parameters, while the next unit's buffer is already
    being filled. After a unit's backward its gradients are copied into one buffer and reduced to this device's shard.
    """

    def __init__(self, timeline: Timeline, run: Run, weights: tuple[Weight, ...]) -> None:
        super().__init__(timeline, run, weights)
        self._units: dict[int | None, list[Weight]] = defaultdict(list)
        for weight in (each for each in weights if each.kind != "buffer"):
            self._units[weight.layer].append(weight)
        self._gathered: dict[int | None, list[int]] = {}
        self._full_gradients: dict[int | None, list[int]] = defaultdict(list)
        self._gather_buffer: list[int] = []
        self._reduce_buffer: list[int] = []
        self._stage: StageKey = ("forward", None)
        self._has_backward = False

    def load(self) -> None:
        """Allocate this device's shards. The full model is taken to stay on the host while it is loaded."""
        copies = 2 if self._run.trainer == "dpo" and not self._run.lora_rank else 1
        for weight in self._weights * copies:
            is_buffer = weight.kind == "buffer"
            shard_bytes = math.ceil(math.prod(self._shard_shape(weight)) * self._stored_item_bytes(weight))
            for each_bytes in (size_bytes(weight) if is_buffer else shard_bytes, *weight.scales_bytes):
                self._timeline.allocate(each_bytes, "weights")

    def trained_tensors(self) -> list[tuple[tuple[int, ...], int]]:
        trained = (weight for weight in self._weights if weight.is_trained)
        return [(self._shard_shape(weight), int(self._stored_item_bytes(weight))) for weight in trained]

    def _shard_shape(self, weight: Weight) -> tuple[int, ...]:
        return (ceil_div(weight.shape[0], self._run.gpus), *weight.shape[1:]) if weight.shape else ()

    def _stored_item_bytes(self, weight: Weight) -> float:
        """Under mixed precision accelerate stores the trained weights in float32, unless the base is 4-bit."""
        if weight.scales_bytes or not self._run.is_mixed_precision:
            return weight.item_bytes
        is_upcast = self._run.float32_weights or (weight.is_trained and not self._run.four_bit)
        return 4 if is_upcast else weight.item_bytes

    def begin_stage(self, stage: StageKey) -> None:
        self._end_stage()
        self._stage = phase, layer = stage
        if phase == "forward":
            self._gather(layer)
        elif layer is None:  # The loss, or the embedding's backward.
            self._timeline.free_all(self._gather_buffer)
        else:
            self._has_backward = True
            self._gather(layer, is_prefetched=bool(self._gather_buffer))
            self._timeline.free_all(self._gather_buffer)
            if layer > 0:
                self._gather_buffer.append(self._allocate_gather_buffer(layer - 1))

    def end_pass(self) -> None:
        self._end_stage()
        self._stage = "forward", None
        self._finish_unit(None, has_gradients=self._has_backward)
        self._has_backward = False
        self._timeline.free_all(self._gather_buffer)
        self._timeline.free_all(self._reduce_buffer)

    def take_gradient(self, buffer: int) -> None:
        if self._is_first_batch or not self._defers_reduction:
            self._full_gradients[self._stage[1]].append(buffer)
        else:
            self._timeline.free(buffer)

    @property
    def _defers_reduction(self) -> bool:
        """Trainer reduces only after the last accumulated batch, and until then keeps the gradients unsharded."""
        return self._run.trainer != "plain"

    def _allocate_gather_buffer(self, unit: int | None) -> int:
        return self._timeline.allocate(sum(map(size_bytes, self._units[unit])), "weights", _GATHER_STREAM)

    def _gather(self, unit: int | None, *, is_prefetched: bool = False) -> None:
        if unit in self._gathered:
            return
        if not is_prefetched:
            buffer = self._allocate_gather_buffer(unit)
            self._timeline.free_all(self._gather_buffer)
            self._gather_buffer.append(buffer)
        self._gathered[unit] = [self._timeline.allocate(size_bytes(each), "weights") for each in self._units[unit]]

    def _end_stage(self) -> None:
        phase, layer = self._stage
        if layer is not None:
            self._finish_unit(layer, has_gradients=phase == "backward")

    def _finish_unit(self, unit: int | None, *, has_gradients: bool) -> None:
        """Free a unit's gathered weights, and reduce its gradients if it is time to."""
        timeline = self._timeline
        timeline.free_all(self._gathered.pop(unit, []))
        trained = [weight for weight in self._units[unit] if weight.is_trained]
        if not (has_gradients and trained) or (self._defers_reduction and not self._is_last_batch):
            return
        timeline.free_all(self._reduce_buffer)
        self._reduce_buffer.append(timeline.allocate(sum(map(size_bytes, trained)), "gradients"))
        timeline.free_all(self._full_gradients[unit])
        shard_bytes = sum(math.prod(self._shard_shape(each)) * self._stored_item_bytes(each) for each in trained)
        shard = timeline.allocate(int(shard_bytes), "gradients", _REDUCE_STREAM)
        if self._is_first_batch or self._defers_reduction:
            self._gradients.append(shard)
        else:
            timeline.free(shard)


def device_for(timeline: Timeline, run: Run, weights: tuple[Weight, ...]) -> OneDevice:
    kind = FullySharded if run.is_sharded else DataParallel if run.gpus > 1 else OneDevice
    return kind(timeline, run, weights)
