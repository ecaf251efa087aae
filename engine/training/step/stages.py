"""Reports which stage of a step a model is in, through hooks that do not interfere with our kernels."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from weighbridge.engine.training.traces import StageKey


def first_tensor(value: Any) -> Tensor | None:
    """Return the value if it is a tensor, or else the tensor that a nested tuple, list or dict begins with."""
    while not isinstance(value, Tensor):
        if not (isinstance(value, tuple | list | dict) and value):
            return None
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return value


def on_gradient(value: Any, call: Callable[[Tensor], None]) -> None:
    """Have backward call `call` with the gradient of the first tensor in `value`, if that gets one."""
    if (tensor := first_tensor(value)) is not None and tensor.requires_grad:
        tensor.register_hook(call)


def is_in_backward() -> bool:
    """Return whether autograd is running this code. A forward pass there is checkpointing's recomputation."""
    return torch._C._current_graph_task_id() != -1


@contextmanager
def reporting_stages(
    backbone: Any, layers: list[Any], begin_stage: Callable[[StageKey], None], skipped: Collection[int] = ()
) -> Iterator[None]:
    """Call `begin_stage` as each layer's forward and backward, and the loss, begin.

    The `skipped` layers return their input unchanged, and so have no backward. Older versions of transformers, such as
    5.17, run a layer's hooks again when they recompute it; those calls are ignored.
    """

    def before_layer(number: int, _layer: Any, args: Any, kwargs: Any) -> None:
        if is_in_backward():
            return
        begin_stage(("forward", number))
        if number == 0:
            on_gradient(args or kwargs, lambda _: begin_stage(("backward", None)))

    def after_layer(number: int, _layer: Any, _args: Any, output: Any) -> None:
        if not is_in_backward():
            on_gradient(output, lambda _: begin_stage(("backward", number)))

    with ExitStack() as hooks:
        hooks.enter_context(backbone.register_forward_hook(lambda *_: begin_stage(("loss", None))))
        for number, layer in enumerate(layers):
            hooks.enter_context(layer.register_forward_pre_hook(partial(before_layer, number), with_kwargs=True))
            if number not in skipped:
                hooks.enter_context(layer.register_forward_hook(partial(after_layer, number)))
        yield
