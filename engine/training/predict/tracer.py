"""Runs torch code on fake tensors, and records when each storage is allocated and freed."""

import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from weighbridge.engine.kernels.patching.lazy_mask import LazyMask
from weighbridge.engine.training.step.stages import is_in_backward
from weighbridge.engine.training.traces import Allocation, Category, Change, Changes, Section, StageKey

from . import scratch
from .fake_tensors import Fakes

_aten = torch.ops.aten
_MAX_REAL_FLOATS, _MAX_REAL_INTEGERS = 512, 1 << 24
_MATMULS = {_aten.mm.default, _aten.addmm.default, _aten.bmm.default, _aten.mm.out}
_ATTENTION_KERNELS = {
    _aten._scaled_dot_product_flash_attention.default: "flash",
    _aten._scaled_dot_product_flash_attention_for_cpu.default: "flash",
    _aten._scaled_dot_product_efficient_attention.default: "efficient",
    _aten._safe_softmax.default: "math",
}


def tensors_in(values: Any) -> Iterator[Tensor]:
    """Yield the tensors in a value, which may be a tensor or nested tuples and lists."""
    for value in values if isinstance(values, tuple | list) else (values,):
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, tuple | list):
            yield from tensors_in(value)


class Tracer(TorchDispatchMode):
    """Records the allocations of the code that runs inside it, in `sections`.

    Small tensors that depend on no weight stay real: ids, positions, masks and counters. The model then takes the
    branches that it would take on real data, and not those meant for a compiler.
    """

    def __init__(self, fakes: Fakes, device_type: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._fakes, self._device_type = fakes, device_type
        self._live: dict[int, tuple[Allocation, Any]] = {}
        self._summed_into: Allocation | None = None
        self._threads_with_workspace: set[bool] = set()
        self.sections: list[Section] = []
        self.attention: set[str] = set()
        self.category: Category = "activations"
        self.begin_stage(("forward", None))

    def begin_stage(self, stage: StageKey) -> None:
        self.stage = stage
        self._changes: Changes = []
        self.sections.append(Section(stage, self._changes))

    def allocation_of(self, tensor: Tensor | None) -> Allocation | None:
        found = None if tensor is None else self._live.get(tensor.untyped_storage()._cdata)
        return found[0] if found else None

    def record_gradient(self, parameter: Tensor) -> None:
        """Record that autograd has just stored this parameter's gradient."""
        if allocation := self.allocation_of(parameter.grad):
            allocation.category = "gradients"
            self._changes.append((Change.ACCUMULATE, allocation))

    def stop_recording(self) -> None:
        """Forget the storages that are still alive, so that the trace never shows them being freed."""
        self._live.clear()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if LazyMask in types:  # It answers by itself, and the operations that it then runs are traced.
            return NotImplemented
        if func is torch.ops.prim.device.default:
            return args[0].fake_device if isinstance(args[0], FakeTensor) else torch.device("cpu")
        kwargs = kwargs or {}
        inputs = list(tensors_in([*args, *kwargs.values()]))
        result = self._run(func, args, kwargs, inputs)
        if not func.is_view:
            self._record_operation(func, args, inputs, result)
        return result

    def _record_operation(self, func: Any, args: Any, inputs: list[Tensor], result: Any) -> None:
        given = {each.untyped_storage()._cdata for each in inputs}
        for tensor in tensors_in(result):
            if (storage := tensor.untyped_storage())._cdata not in given:
                self._record_storage(storage)
        self._summed_into = self.allocation_of(args[0]) if self._sums_gradients(func, args, result) else None
        sizes_bytes = scratch.sizes_bytes(func, args, inputs, result, self._device_type)
        buffers = [Allocation(size_bytes, self.category, self.stage[1]) for size_bytes in sizes_bytes if size_bytes]
        self._changes += [(change, each) for change in (Change.ALLOCATE, Change.FREE) for each in buffers]
        if func in _MATMULS and (thread := is_in_backward()) not in self._threads_with_workspace:
            self._threads_with_workspace.add(thread)
            self._changes.append((Change.FIRST_MATMUL, Allocation(0, "activations", None)))
        elif kernel := _ATTENTION_KERNELS.get(func):
            self.attention.add(kernel)

    def _sums_gradients(self, func: Any, args: Any, result: Any) -> bool:
        """Return whether this operation is autograd adding up two gradients of one tensor.

        On real tensors autograd adds in place, if nothing else holds the first gradient. On fake tensors it always
        allocates a new result.
        """
        is_sum = func is _aten.add.Tensor and is_in_backward() and not torch.is_grad_enabled()
        return is_sum and not args[0]._is_view() and args[0].nbytes == result.nbytes

    def _run(self, func: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
        if inputs and not any(isinstance(each, FakeTensor) for each in inputs):
            if func.is_view or func._schema.is_mutable or self._has_small_result(func, args, kwargs, inputs):
                return func(*args, **kwargs)
        elif not inputs and (func.namespace != "aten" or self._has_small_result(func, args, kwargs, inputs)):
            return func(*args, **kwargs)
        result = self._fakes.run(func, args, kwargs, inputs)
        if func._schema.is_mutable and isinstance(result, Tensor):  # The fake mode has written to a copy of a real one.
            return kwargs.get("out", args[0]) if not isinstance(kwargs.get("out", args[0]), FakeTensor) else result
        return result

    def _has_small_result(self, func: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> bool:
        with suppress(DataDependentOutputException, DynamicOutputShapeException):
            outputs = tensors_in(self._fakes.run(func, args, kwargs, inputs))
            return all(
                t.numel() <= (_MAX_REAL_FLOATS if t.is_floating_point() else _MAX_REAL_INTEGERS) for t in outputs
            )
        return True

    def _record_storage(self, storage: Any) -> None:
        if (key := storage._cdata) in self._live or not storage.nbytes():
            return

        def record_free(_: object) -> None:
            del self._live[key]
            is_in_place = allocation is self._summed_into  # Then it counts as freed before the sum was allocated.
            self._changes.insert(len(self._changes) - is_in_place, (Change.FREE, allocation))
            self._summed_into = None

        allocation = Allocation(storage.nbytes(), self.category, self.stage[1])
        self._live[key] = allocation, weakref.ref(storage, record_free)
        self._changes.append((Change.ALLOCATE, allocation))
