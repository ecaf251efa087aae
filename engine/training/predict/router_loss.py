"""Makes the routers' load-balancing loss allocate for every layer, when only a few layers are traced."""

from collections import Counter
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from torch import Tensor

from weighbridge.engine.training.step.stages import on_gradient

from .fake_model import FakeModel
from .tracer import Tracer


def counting_every_router(fake: FakeModel, tracer: Tracer) -> AbstractContextManager[Any]:
    """Return a context in which the backbone outputs `router_logits` for the skipped layers too.

    Each traced layer's logits are repeated once for every layer that it represents.
    """
    layers_represented: Counter[int | None] = Counter(fake.inventory.representatives)

    def enlarge(layers: int, gradient: Tensor) -> None:
        """Count the gradient of repeated router logits `layers` times.

        Autograd has summed the repeats' gradients into one, but the whole model keeps each until its layer's backward.
        """
        if allocation := tracer.allocation_of(gradient):
            allocation.size_bytes *= layers

    def repeated(logits: Tensor) -> list[Tensor]:
        allocation = tracer.allocation_of(logits)
        if (layers := layers_represented[allocation.layer] if allocation else 1) < 2:
            return [logits]
        on_gradient(view := logits.view_as(logits), partial(enlarge, layers))
        return [view] * layers

    def after_backbone(_module: Any, _args: Any, output: Any) -> None:
        if isinstance(traced := getattr(output, "router_logits", None), tuple):
            output.router_logits = tuple(each for logits in traced for each in repeated(logits))

    hook: AbstractContextManager[Any] = fake.backbone.register_forward_hook(after_backbone)
    return hook
