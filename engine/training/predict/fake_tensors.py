"""torch's fake tensors, with short cuts for views and for repeated operations, which nearly halve a trace's time."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, in_kernel_invocation_manager

from weighbridge.engine.training.routing import EvenRouting

_CPU = torch.device("cpu")
_MOST_REMEMBERED = 50_000


def _signature(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    return tuple(map(_signature, value)) if isinstance(value, list | tuple) else (type(value), value)


def _grouped_product(a: Tensor, b: Tensor, offs: Tensor | None = None, *_: Any, **__: Any) -> Tensor:
    """torch's own fake takes bfloat16 alone."""
    groups = (len(offs),) if a.dim() == b.dim() == 2 and offs is not None else ()
    return a.new_empty(*groups, a.shape[-2], b.shape[-1])


_STAND_INS: dict[Any, Callable[..., Any]] = {}
if hasattr(torch.ops.aten, "_grouped_mm"):
    _STAND_INS[torch.ops.aten._grouped_mm.default] = _grouped_product


class Fakes:
    def __init__(self) -> None:
        self.mode = FakeTensorMode(allow_non_fake_inputs=True)
        self.routing = EvenRouting()
        self._layouts: dict[Hashable, tuple[torch.Size, tuple[int, ...], torch.dtype]] = {}

    def run(self, func: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
        if func is torch.ops.aten.nonzero.default and self.routing.experts and isinstance(args[0], FakeTensor):
            return self.routing.nonzero(args[0])
        if stand_in := _STAND_INS.get(func):
            with self.mode:
                return stand_in(*args, **kwargs)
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
            if len(self._layouts) > _MOST_REMEMBERED:
                self._layouts.clear()
            self._layouts[key] = result.shape, result.stride(), result.dtype
        return result

    def _wrapped(self, meta: Tensor) -> Tensor:
        return meta if isinstance(meta, FakeTensor) else FakeTensor(self.mode, meta, _CPU)


def _is_new(result: Tensor, inputs: list[Tensor]) -> bool:
    return all(each.untyped_storage()._cdata != result.untyped_storage()._cdata for each in inputs)
