"""torch's fake tensors, with short cuts for views and for repeated operations, which nearly halve a trace's time."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, in_kernel_invocation_manager

from .routing import EvenRouting

_CPU = torch.device("cpu")
_MAX_CACHED_LAYOUTS = 50_000


def _signature(value: Any) -> tuple[Any, ...]:
    """Return all about an argument that can affect the layout of a result, in a form that can be hashed."""
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    return tuple(map(_signature, value)) if isinstance(value, list | tuple) else (type(value), value)


def _grouped_product(a: Tensor, b: Tensor, offs: Tensor | None = None, *_: Any, **__: Any) -> Tensor:
    """Return the result of a grouped matmul in any dtype. torch's own fake implementation takes only bfloat16."""
    groups = (len(offs),) if a.dim() == b.dim() == 2 and offs is not None else ()
    return a.new_empty(*groups, a.shape[-2], b.shape[-1])


def _counts(values: Tensor, weights: Tensor | None, minlength: int) -> Tensor:
    """Return the result of `bincount` with a `minlength`, which a router's loss sets to the number of experts."""
    return (values if weights is None else weights).new_empty(minlength)


_SUBSTITUTES: dict[Any, Callable[..., Any]] = {}
if hasattr(torch.ops.aten, "_grouped_mm"):
    _SUBSTITUTES[torch.ops.aten._grouped_mm.default] = _grouped_product


class Fakes:
    """A fake tensor mode, with a cache of the shape, strides and dtype that each call of an operation returned."""

    def __init__(self) -> None:
        self.mode = FakeTensorMode(allow_non_fake_inputs=True)
        self.routing = EvenRouting()
        self._layouts: dict[Hashable, tuple[torch.Size, tuple[int, ...], torch.dtype]] = {}

    def run(self, func: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
        """Run one operation on fake tensors. `inputs` are the tensors among its arguments."""
        if func is torch.ops.aten.nonzero.default and self.routing.experts and isinstance(args[0], FakeTensor):
            return self.routing.nonzero(args[0])
        if func is torch.ops.aten._local_scalar_dense.default and self.routing.choices and args[0].dtype == torch.int64:
            return self.routing.count(args[0])
        if func is torch.ops.aten.bincount.default and len(args) == 3 and isinstance(args[0], FakeTensor):
            with self.mode:
                return _counts(*args)
        if substitute := _SUBSTITUTES.get(func):
            with self.mode:
                return substitute(*args, **kwargs)
        if func._schema.is_mutable or not inputs or not all(isinstance(each, FakeTensor) for each in inputs):
            return self.mode.dispatch(func, (), args, kwargs)
        if func.is_view:
            with in_kernel_invocation_manager(self.mode):
                view = func(*args, **kwargs)
            return self._wrapped(view) if isinstance(view, Tensor) else [*map(self._wrapped, view)]
        key = (func, _signature(args), _signature([*kwargs.items()]))
        if layout := self._layouts.get(key):
            return self._wrapped(torch.empty_strided(layout[0], layout[1], dtype=layout[2], device="meta"))
        result = self.mode.dispatch(func, (), args, kwargs)
        if isinstance(result, Tensor) and _is_new(result, inputs):
            if len(self._layouts) > _MAX_CACHED_LAYOUTS:
                self._layouts.clear()
            self._layouts[key] = result.shape, result.stride(), result.dtype
        return result

    def _wrapped(self, meta: Tensor) -> Tensor:
        return meta if isinstance(meta, FakeTensor) else FakeTensor(self.mode, meta, _CPU)


def _is_new(result: Tensor, inputs: list[Tensor]) -> bool:
    return all(each.untyped_storage()._cdata != result.untyped_storage()._cdata for each in inputs)
