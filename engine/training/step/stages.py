"""Tells where in a step the model has got to, through hooks that the kernels do not mind."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .recipe import Mark


def first_tensor(value: Any) -> Tensor | None:
    while not isinstance(value, Tensor):
        if not (isinstance(value, tuple | list | dict) and value):
            return None
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return value


def on_gradient(value: Any, call: Callable[[Tensor], None]) -> None:
    if (tensor := first_tensor(value)) is not None and tensor.requires_grad:
        tensor.register_hook(call)


def _is_recomputing() -> bool:
    """Say whether this forward is checkpointing's second one, which runs inside backward.

    Older versions of transformers, such as 5.17, checkpoint a layer's whole call, so its hooks run both times.
    """
    return torch._C._current_graph_task_id() != -1


@contextmanager
def marking(backbone: Any, layers: list[Any], mark: Mark, idle: Collection[int] = ()) -> Iterator[None]:
    """The `idle` layers pass their input on, and so have no backward."""

    def before(number: int, _layer: Any, args: Any) -> None:
        if _is_recomputing():
            return
        mark("forward", number)
        if number == 0:
            on_gradient(args, lambda _: mark("backward", None))

    def after(number: int, _layer: Any, _args: Any, output: Any) -> None:
        if not _is_recomputing():
            on_gradient(output, lambda _: mark("backward", number))

    with ExitStack() as hooks:
        hooks.enter_context(backbone.register_forward_hook(lambda *_: mark("loss", None)))
        for number, layer in enumerate(layers):
            hooks.enter_context(layer.register_forward_pre_hook(partial(before, number)))
            if number not in idle:
                hooks.enter_context(layer.register_forward_hook(partial(after, number)))
        yield
