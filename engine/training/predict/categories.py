"""Tells a tracer what the memory that it sees is for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from weighbridge.engine.training.step.stages import first_tensor, on_gradient

from .fake_model import StandIn
from .tracer import Category, Tracer

_MLP_NAMES = ("mlp", "feed_forward", "ffn", "block_sparse_moe")


@contextmanager
def sorting(stand_in: StandIn, tracer: Tracer) -> Iterator[None]:
    """Each part of a layer restores the category that it found, since backward may be recomputing it."""
    outer: list[Category] = []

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

    def hand_on(value: Any) -> None:
        if allocation := tracer.allocation_of(first_tensor(value)):
            allocation.is_handed_on = True

    def after_layer(_module: Any, _args: Any, output: Any) -> None:
        hand_on(output)
        on_gradient(output, hand_on)

    def after_backbone(_module: Any, _args: Any, output: Any) -> None:
        switch("logits")
        on_gradient(output, partial(switch, "activations"))

    with ExitStack() as hooks:
        hooks.enter_context(stand_in.backbone.register_forward_hook(after_backbone))
        for layer in (stand_in.layers[number] for number in stand_in.counts):
            hooks.enter_context(layer.register_forward_hook(after_layer))
            for name, part in layer.named_children():
                category: Category = "mlp" if name in _MLP_NAMES else "activations"
                hooks.enter_context(part.register_forward_pre_hook(partial(enter, category)))
                hooks.enter_context(part.register_forward_hook(partial(leave, category), always_call=True))
        yield
