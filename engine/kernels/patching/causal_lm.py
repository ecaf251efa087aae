"""Puts the fused loss into the `forward` of a transformers causal LM, between its head and its loss function."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from weighbridge.engine.kernels.common.chunks import ChunkPolicy
from weighbridge.engine.kernels.common.logs import say_once
from weighbridge.engine.kernels.modules import projections
from weighbridge.engine.kernels.modules.projections import Projection
from weighbridge.engine.kernels.modules.snapshot import Snapshot
from weighbridge.engine.kernels.ops.loss import cross_entropy, head_loss
from weighbridge.engine.kernels.ops.objective import Objective

from . import overrides
from .deferred import DeferredLogits

_CALLED_BY_THE_MODEL = "_weighbridge_called_by_the_model"
_NO_LABELS = (
    "the model is trained without labels, so its caller computes the loss from the logits. Trainer does that when "
    "label_smoothing_factor or compute_loss_func is set. Leave those unset, and use patch(model, label_smoothing=…)."
)
_BYPASSED = (
    "the trainer calls the model's backbone and computes its own loss, as TRL's SFTTrainer does. The MLPs are still "
    "tiled. For the fused loss too, use transformers' Trainer, or the loss of model(input_ids, labels=labels)."
)
_OWN_LOSS = "the model has a loss_function of its own. Call linear_cross_entropy from your training loop."


def _not_fused(reason: str, bypassed: Objective | None = None) -> None:
    lost = ", and the label_smoothing given to patch is not applied" if bypassed and bypassed.label_smoothing else ""
    say_once(logging.WARNING, f"The loss is not fused{lost}: {reason}")


def _is_training(module: nn.Module) -> bool:
    return module.training and torch.is_grad_enabled()


@contextmanager
def _shadowed(module: nn.Module, name: str, value: object) -> Iterator[None]:
    attributes = vars(module)
    earlier = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        attributes.pop(name, None)
        attributes.update(earlier)


class BackboneWatch(overrides.Override):
    """Says so when training goes round the model's own `forward`."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    def __call__(self, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if _is_training(module) and _CALLED_BY_THE_MODEL not in vars(module):
            _not_fused(_BYPASSED, self._objective)
        return self.original(module)(*args, **kwargs)


class FusedForward(overrides.Override):
    def __init__(self, objective: Objective, policy: ChunkPolicy) -> None:
        self._objective, self._policy = objective, policy

    def __call__(self, module: Any, *args: Any, **kwargs: Any) -> Any:
        has_labels = _has_labels(module, args, kwargs)
        if not has_labels and not _is_training(module):
            return self.original(module)(*args, **kwargs)
        head = module.get_output_embeddings()
        with ExitStack() as stack:
            if not kwargs.get("fused_lm_head"):  # TRL's flag for going round the head.
                stack.enter_context(_shadowed(module.base_model, _CALLED_BY_THE_MODEL, True))
            if not has_labels:
                _not_fused(_NO_LABELS, self._objective)
            elif getattr(stock_loss := module.loss_function, "__name__", None) != "ForCausalLMLoss":
                _not_fused(_OWN_LOSS, self._objective)
            else:
                stack.enter_context(_shadowed(module, "_loss_function", partial(self._loss, stock_loss)))
                if _is_training(module) and (classes := _fusable_classes(head)):
                    # In place of the whole call, hooks and all, so that FSDP gathers the head only when it is used.
                    stack.enter_context(_shadowed(head, "_call_impl", partial(_defer, head, classes)))
            output = self.original(module)(*args, **kwargs)
        return _without_deferred(output) if getattr(module, "_is_replica", False) else output

    def _loss(
        self, stock_loss: Callable[..., Tensor], logits: Any, labels: Tensor, vocab_size: int, **options: Any
    ) -> Tensor:
        """transformers' `ForCausalLMLoss`, for logits that may be deferred."""
        shaping = logits.scale_and_softcap() if isinstance(logits, DeferredLogits) else None
        if shaping is None:
            logits = logits.tensor() if isinstance(logits, DeferredLogits) else logits
            if not self._objective.label_smoothing:
                return stock_loss(logits, labels, vocab_size, **options)

        ignore_index, count = options.get("ignore_index", -100), options.get("num_items_in_batch")
        if (targets := options.get("shift_labels")) is None:
            targets = nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
        objective = replace(self._objective, ignore_index=ignore_index, reduction="mean" if count is None else "sum")
        if shaping is None:
            smoothing = (objective.label_smoothing, objective.smoothing)
            loss, _ = cross_entropy(logits, targets.flatten(), ignore_index, *smoothing, objective.reduction)
        else:
            objective = replace(objective, logit_scale=shaping[0], softcap=shaping[1])
            loss = self._fused(logits.head, logits.hidden, targets.flatten(), objective)
        return loss if count is None else loss / (count.to(loss.device) if isinstance(count, Tensor) else count)

    def _fused(self, head: Any, hidden: Tensor, targets: Tensor, objective: Objective) -> Tensor:
        say_once(logging.INFO, "The loss is fused: in training with labels, the logits are not computed in full.")

        def loss_of(projection: Projection, hidden: Tensor) -> Tensor:
            return head_loss(hidden.to(projection.weight.device), projection, targets, objective, self._policy)[0]

        if projection := projections.read(head):
            return loss_of(projection, hidden)
        with _shadowed(head, "forward", lambda hidden: loss_of(Projection(head.weight, head.bias), hidden)):
            loss: Tensor = head(hidden)  # FSDP's hooks gather the weight around this.
            return loss


def _has_labels(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if len(args) > 1:
        kwargs = kwargs | dict(zip(list(inspect.signature(type(model).forward).parameters)[1:], args, strict=False))
    return kwargs.get("labels") is not None


def _fusable_classes(head: Any) -> int | None:
    if projection := projections.read(head):
        return projection.shape[0]
    is_fsdp_unit = any(kind.__name__ == "FSDPModule" for kind in type(head).__mro__)
    if is_fsdp_unit and type(head).forward is nn.Linear.forward and len(head._forward_hooks) == 1:
        return int(head.out_features)
    _not_fused("the output layer is offloaded, has hooks, or is not a plain, 4-bit or LoRA linear layer.")
    return None


def _defer(head: nn.Module, classes: int, hidden: Tensor) -> DeferredLogits:
    del vars(head)["_call_impl"]  # Any later call is a real one.
    return DeferredLogits(head, hidden, classes, Snapshot(head) if projections.read(head) else None)


def _without_deferred(output: Any) -> Any:
    """`nn.DataParallel` gathers every output, and can gather only tensors."""
    if isinstance(output, dict):
        return type(output)(**{name: value for name, value in output.items() if not isinstance(value, DeferredLogits)})
    return tuple(None if isinstance(value, DeferredLogits) else value for value in output)
