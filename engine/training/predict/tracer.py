"""Runs torch code on fake tensors, and notes when each storage is made and when it is let go."""

import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
)
from torch.utils._python_dispatch import TorchDispatchMode

from weighbridge.engine.api.results.training import StagePhase

from . import scratch
from .fake_tensors import Fakes

Category = Literal["weights", "gradients", "optimizer", "activations", "mlp", "logits"]
StageKey = tuple[StagePhase, int | None]
_MOST_REAL_FLOATS, _MOST_REAL_INTEGERS = 512, 1 << 24


@dataclass(slots=True, eq=False)
class Allocation:
    """`is_handed_on` for a layer's output and its gradient, which the next layer takes over."""

    size_bytes: int
    category: Category
    born: StageKey
    is_handed_on: bool = False


def tensors_in(values: Any) -> Iterator[Tensor]:
    for value in values if isinstance(values, tuple | list) else (values,):
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, tuple | list):
            yield from tensors_in(value)


class Tracer(TorchDispatchMode):
    """What depends on no weight and is small stays real: ids, positions, masks and counters. The model then takes the
    branches that it would take on real data, and not those for a compiler.

    `stages` has each allocation with +1 where it was made and −1 where it was freed.
    """

    def __init__(self, fakes: Fakes, device_type: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._fakes, self._device_type = fakes, device_type
        self._live: dict[int, tuple[Allocation, Any]] = {}
        self.stages: dict[StageKey, list[tuple[Allocation, int]]] = {}
        self._may_reuse: Allocation | None = None
        self.category: Category = "activations"
        self.mark("forward", None)

    def mark(self, phase: StagePhase, layer: int | None) -> None:
        self._stage = phase, layer
        self._changes = self.stages.setdefault(self._stage, [])

    def allocation_of(self, tensor: Tensor | None) -> Allocation | None:
        found = None if tensor is None else self._live.get(tensor.untyped_storage()._cdata)
        return found[0] if found else None

    def finish(self) -> None:
        self._live.clear()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.prim.device.default:
            return args[0].fake_device if isinstance(args[0], FakeTensor) else torch.device("cpu")
        kwargs = kwargs or {}
        inputs = list(tensors_in([*args, *kwargs.values()]))
        result = self._run(func, args, kwargs, inputs)
        if not func.is_view:
            given = {each.untyped_storage()._cdata for each in inputs}
            for tensor in tensors_in(result):
                if (storage := tensor.untyped_storage())._cdata not in given:
                    self._note(storage)
            self._may_reuse = self.allocation_of(args[0]) if self._sums_gradients(func, args, result) else None
            if size_bytes := scratch.size_bytes(func, args, inputs, result, self._device_type):
                passing = Allocation(size_bytes, self.category, self._stage)
                self._changes += [(passing, 1), (passing, -1)]
        return result

    def _sums_gradients(self, func: Any, args: Any, result: Any) -> bool:
        """Autograd adds a real gradient into the one before, if nothing else holds that. A fake it never does."""
        is_sum = func is torch.ops.aten.add.Tensor and self._stage[0] != "forward" and not torch.is_grad_enabled()
        return is_sum and not args[0]._is_view() and args[0].nbytes == result.nbytes

    def _run(self, func: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
        if inputs and not any(isinstance(each, FakeTensor) for each in inputs):
            if func.is_view or func._schema.is_mutable or self._is_small(func, args, kwargs, inputs):
                return func(*args, **kwargs)
        elif not inputs and (func.namespace != "aten" or self._is_small(func, args, kwargs, inputs)):
            return func(*args, **kwargs)
        result = self._fakes.run(func, args, kwargs, inputs)
        if func._schema.is_mutable and isinstance(result, Tensor):  # The fake mode has written to a copy of a real one.
            return kwargs.get("out", args[0]) if not isinstance(kwargs.get("out", args[0]), FakeTensor) else result
        return result

    def _is_small(self, func: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> bool:
        with suppress(DataDependentOutputException, DynamicOutputShapeException):
            outputs = tensors_in(self._fakes.run(func, args, kwargs, inputs))
            return all(
                t.numel() <= (_MOST_REAL_FLOATS if t.is_floating_point() else _MOST_REAL_INTEGERS) for t in outputs
            )
        return True

    def _note(self, storage: Any) -> None:
        if (key := storage._cdata) in self._live or not storage.nbytes():
            return

        def freed(_: object) -> None:
            del self._live[key]
            is_reused = allocation is self._may_reuse  # Then it is as if it went before the sum was made.
            self._changes.insert(len(self._changes) - is_reused, (allocation, -1))
            self._may_reuse = None

        allocation = Allocation(storage.nbytes(), self.category, self._stage)
        self._live[key] = allocation, weakref.ref(storage, freed)
        self._changes.append((allocation, 1))
