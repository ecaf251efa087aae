"""Lends one loaded base model to many adapters in turn, so that none of them leaves a trace for the next.

PEFT's `unload` cannot undo all that loading does: it leaves trained biases, saved modules, resized embeddings and
PiSSA's residual weights behind. So each adapter gets its own copy of the modules, and only the matrices are shared.
"""

import copy
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch

from weighbridge.engine.adapters.adapter import Adapter

from .scoring_thread import free_memory

_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class SharedBase:
    """A base model that `load` loads when it is first needed, and again only if an adapter has changed its matrices."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load
        self._model: Any = None
        self._checksums: list[torch.Tensor] = []

    def copy_for(self, adapter: Adapter | None = None) -> Any:
        """Return the model as it was loaded, for the caller to modify. An earlier copy must no longer be in use."""
        if self._model is None or not all(map(torch.equal, self._checksums, _row_checksums(self._model))):
            self.release()
            self._model = self._load()
            self._checksums = _row_checksums(self._model)
        if adapter and adapter.settings.base_altering_init:  # It replaces the matrices, so a copy would double them.
            model, self._model = self._model, None
            return model
        # A shallow copy of a tensor is a new tensor on the same memory, and `deepcopy` uses what is in its memo.
        return copy.deepcopy(self._model, {id(matrix): copy.copy(matrix) for matrix in _matrices(self._model)})

    def release(self) -> None:
        self._model, self._checksums = None, []
        free_memory()


def _matrices(model: Any) -> list[torch.Tensor]:
    return [tensor for tensor in chain(model.parameters(), model.buffers()) if tensor.ndim > 1]


def _row_checksums(model: Any) -> list[torch.Tensor]:
    """Sum the bits of each row of each matrix, which shows a write in place even if it bypassed torch's counters.

    Tensor subclasses are left out. They hold quantised weights, whose bits cannot be viewed and are never trained.
    """
    plain = (matrix.data for matrix in _matrices(model) if type(matrix.data) is torch.Tensor)
    as_integers = (matrix.view(_INTEGER_OF_SIZE[matrix.element_size()]) for matrix in plain)
    return [bits.sum(-1, dtype=bits.dtype) for bits in as_integers]
