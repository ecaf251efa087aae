"""Runs a fake model's forward pass on a few tokens, to learn how it uses its layers and its weights."""

from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from weighbridge.engine.training.run import Run
from weighbridge.engine.training.step import recipe
from weighbridge.engine.training.step.stages import reporting_stages
from weighbridge.engine.training.traces import Change, Section

from . import token_loops
from .fake_model import FakeModel
from .tracer import Tracer, tensors_in

_TOKENS = 8


class _Call(NamedTuple):
    layer: int
    input_shapes: list[torch.Size]


def survey(fake: FakeModel, run: Run, tracer: Tracer) -> bool:
    """Run a short forward pass, and return whether the model's traced layers can represent its skipped ones.

    Also record on `fake` which parameters get gradients, and the lengths of its Python loops.
    """
    calls: list[_Call] = []

    def record_call(number: int, _layer: Any, args: Any, kwargs: Any) -> None:
        calls.append(
            _Call(number, [each.shape for each in tensors_in([*args, *kwargs.values()]) if each.requires_grad])
        )

    with ExitStack() as stack:
        stack.enter_context(torch.enable_grad())
        stack.enter_context(token_loops.recording_lengths(fake.code, fake.short_loops))
        stack.enter_context(reporting_stages(fake.backbone, fake.layers, tracer.begin_stage, fake.skipped))
        for number, layer in enumerate(fake.layers):
            stack.enter_context(layer.register_forward_pre_hook(partial(record_call, number), with_kwargs=True))
        batch = recipe.batch_of(torch.zeros(1, _TOKENS, dtype=torch.int64), run)
        loss = recipe.forward(fake.model.train(), batch, run).loss
    fake.train_only(_parameters_behind(loss))
    return _are_regular(calls, fake) and not _computes_between(tracer.sections, calls, fake) and not _keeps_graph(fake)


def _parameters_behind(loss: Tensor) -> set[Tensor]:
    """Return the parameters to which the loss's backward would give a gradient."""
    seen: set[Any] = set()
    waiting: list[Any] = [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += (each for each, _ in node.next_functions)
    return {node.variable for node in seen if hasattr(node, "variable")}


def _are_regular(calls: list[_Call], fake: FakeModel) -> bool:
    """Return whether the layers run once at most, in order, and each as its representative does."""
    shapes = dict(calls)
    is_in_order = [call.layer for call in calls] == sorted(shapes)
    pairs = enumerate(fake.inventory.representatives)
    return is_in_order and all(shapes.get(layer) == shapes.get(representative) for layer, representative in pairs)


def _keeps_graph(fake: FakeModel) -> bool:
    """Return whether a layer stores a result on itself, which keeps earlier layers' tensors alive after backward."""
    values = (value for layer in fake.traced_layers for module in layer.modules() for value in vars(module).values())
    return any(isinstance(value, Tensor) and value.grad_fn is not None for value in values)


def _computes_between(sections: list[Section], calls: list[_Call], fake: FakeModel) -> bool:
    """Return whether the model allocates per-token tensors between its layers, outside any of them.

    If layers were skipped, the simulation would count those allocations twice.
    """
    skipped = fake.skipped & {call.layer for call in calls[:-1]}
    changes = (each for section in sections if section.stage[1] in skipped for each in section.changes)
    return any(change is Change.ALLOCATE and allocation.size_bytes >= _TOKENS * 2 for change, allocation in changes)
