"""Labels a trace's allocations: what each is for, and which are handed from one layer to the next."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor

from weighbridge.engine.training.step.recipe import trained_parameters
from weighbridge.engine.training.step.stages import first_tensor, is_in_backward, on_gradient
from weighbridge.engine.training.traces import Category, Relay

from .fake_model import FakeModel
from .tracer import Tracer

_MLP_NAMES = ("mlp", "feed_forward", "ffn", "block_sparse_moe")


@contextmanager
def labelling_categories(fake: FakeModel, tracer: Tracer) -> Iterator[None]:
    """Switch the tracer's category as the model enters and leaves its MLPs and its head, in forward and backward."""
    outer: list[Category] = []  # A submodule restores the category that it found: backward may be recomputing it.

    def switch(category: Category, *_: Any) -> None:
        tracer.category = category

    def enter(category: Category, _module: Any, args: Any) -> None:
        outer.append(tracer.category)
        switch(category)
        if category == "mlp":
            on_gradient(args, partial(switch, "activations"))

    def leave(category: Category, _module: Any, _args: Any, output: Any) -> None:
        switch(outer.pop())
        if category == "mlp":
            on_gradient(output, partial(switch, "mlp"))

    def after_backbone(_module: Any, _args: Any, output: Any) -> None:
        switch("logits")
        on_gradient(output, partial(switch, "activations"))

    with ExitStack() as hooks:
        hooks.enter_context(fake.backbone.register_forward_pre_hook(partial(switch, "activations")))
        hooks.enter_context(fake.backbone.register_forward_hook(after_backbone))
        for parameter in trained_parameters(fake.model):
            hooks.enter_context(parameter.register_post_accumulate_grad_hook(tracer.record_gradient))
        for layer in fake.traced_layers:
            for name, submodule in layer.named_children():
                category: Category = "mlp" if name in _MLP_NAMES else "activations"
                hooks.enter_context(submodule.register_forward_pre_hook(partial(enter, category)))
                hooks.enter_context(submodule.register_forward_hook(partial(leave, category), always_call=True))
        yield


@contextmanager
def labelling_relays(fake: FakeModel, tracer: Tracer) -> Iterator[None]:
    """Inside the block, give a `Relay` to each traced layer's outputs and to their gradients.

    That marks them as tensors that pass from one layer to its neighbour.
    """
    sweeps = 0

    def count_sweep(*_: Any) -> None:
        nonlocal sweeps
        sweeps += 1

    def mark_gradient(relay: Relay, layer: int | None, gradient: Tensor) -> None:
        if (allocation := tracer.allocation_of(gradient)) and allocation.layer != layer:
            allocation.relay = relay

    def after_layer(_layer: Any, _args: Any, output: Any) -> None:
        if is_in_backward():
            return
        for position, value in enumerate(output if isinstance(output, tuple | list) else [output]):
            allocation = tracer.allocation_of(tensor := first_tensor(value))
            if allocation and allocation.layer == tracer.stage[1] and not allocation.relay:
                allocation.relay = Relay(+1, sweeps, position)
                on_gradient(tensor, partial(mark_gradient, Relay(-1, sweeps, position), allocation.layer))

    with ExitStack() as hooks:
        hooks.enter_context(fake.backbone.register_forward_pre_hook(count_sweep))
        for layer in fake.traced_layers if fake.skipped else ():
            hooks.enter_context(layer.register_forward_hook(after_layer))
        yield
