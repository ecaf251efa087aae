"""What a device holds beside the traced passes: its weights and gradients, and the buffers of DDP."""

import re

from weighbridge.engine.training.run import Run
from weighbridge.engine.training.traces import Allocation, StageKey, Weight

from . import loading
from .loading import size_bytes
from .timeline import Timeline

_DDP_BUCKET_BYTES = 25 << 20
_EMBEDDING_NAME = re.compile(r"(embed(?!_out)\w*|\bw[tp]e)\.weight$")


def is_embedding(weight: Weight) -> bool:
    """Return whether this is a table of the tokens' or the positions' vectors."""
    return weight.layer is None and len(weight.shape) == 2 and bool(_EMBEDDING_NAME.search(weight.name))


def _reference_weights(run: Run, weights: tuple[Weight, ...]) -> tuple[Weight, ...]:
    """Return the frozen copy of the model that DPO compares with. With LoRA, it switches the adapter off instead."""
    if run.trainer != "dpo" or run.lora_rank:
        return ()
    return tuple(each._replace(is_trained=False) for each in weights)


class OneDevice:
    """A device that holds the whole model. The subclasses add what sharing the work with other devices takes."""

    def __init__(self, timeline: Timeline, run: Run, weights: tuple[Weight, ...]) -> None:
        self._timeline, self._run, self._weights = timeline, run, weights
        self._reference = _reference_weights(run, weights)
        self.trained = [weight for weight in weights if weight.is_trained]
        self._gradients: list[int] = []
        self._workspaces: set[Allocation] = set()
        self._is_first_batch = self._is_last_batch = True

    def load(self) -> None:
        loading.load_model(self._timeline, self._run, self._weights)
        for weight in self._reference:
            self._timeline.allocate(size_bytes(weight), "weights")

    def trained_tensors(self) -> list[tuple[tuple[int, ...], int]]:
        """Return the shape and the element size of each tensor that this device's optimizer updates."""
        return [(weight.shape, int(weight.item_bytes)) for weight in self.trained]

    def begin_batch(self, *, is_first: bool, is_last: bool) -> None:
        """Record whether the next batch is the first, and whether it is the last, of a step's accumulated batches."""
        self._is_first_batch, self._is_last_batch = is_first, is_last

    def begin_stage(self, stage: StageKey) -> None:
        pass

    def end_pass(self) -> None:
        pass

    def take_gradient(self, buffer: int) -> None:
        """Keep a gradient's buffer if this is the step's first batch.

        In later batches the gradient is added to the one that was kept, so its own buffer is freed.
        """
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
        for weight in reversed(self.trained):
            bucket_bytes += size_bytes(weight)
            if bucket_bytes >= _DDP_BUCKET_BYTES:
                self._timeline.allocate(bucket_bytes, "gradients")
                bucket_bytes = 0
        self._timeline.allocate(bucket_bytes, "gradients")
