"""Installs the fused loss in a transformers causal LM, by intercepting the calls to its head and its loss function."""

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
from weighbridge.engine.kernels.common.logs import log_once
from weighbridge.engine.kernels.introspection import projections
from weighbridge.engine.kernels.introspection.projections import Projection
from weighbridge.engine.kernels.introspection.snapshot import ModuleSnapshot
from weighbridge.engine.kernels.ops.loss import cross_entropy, head_loss
from weighbridge.engine.kernels.ops.objective import Objective

from . import overrides
from .deferred_logits import DeferredLogits

_CALLED_BY_THE_MODEL = "_weighbridge_called_by_the_model"
_REASON_NO_LABELS = (
    "the model is trained without labels, so its caller computes the loss from the logits. Trainer does that when "
    "label_smoothing_factor or compute_loss_func is set. Leave those unset, and use patch(model, label_smoothing=…)."
)
_REASON_BYPASSED = (
    "the trainer calls the model's backbone and computes its own loss, as TRL's SFTTrainer does. The MLPs are still "
    "tiled. For the fused loss too, use transformers' Trainer, or the loss of model(input_ids, labels=labels)."
)
_REASON_CUSTOM_LOSS = "the model has a loss_function of its own. Call linear_cross_entropy from your training loop."


def _warn_not_fused(reason: str, bypassed: Objective | None = None) -> None:
    """Log once why the loss is not fused. Pass `bypassed` if the label smoothing given to `patch` is lost too."""
    smoothing_note = (
        ", and the label_smoothing given to patch is not applied" if bypassed and bypassed.label_smoothing else ""
    )
    log_once(logging.WARNING, f"The loss is not fused{smoothing_note}: {reason}")


def _is_training(module: nn.Module) -> bool:
    return module.training and torch.is_grad_enabled()


@contextmanager
def _temporary_attribute(module: nn.Module, name: str, value: object) -> Iterator[None]:
    """Set an instance attribute of the module inside the block, and restore the previous one afterwards."""
    attributes = vars(module)
    previous = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        attributes.pop(name, None)
        attributes.update(previous)


class BypassWarning(overrides.Override):
    """An override for the backbone. It warns when a trainer calls the backbone directly, bypassing the fused loss."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    def __call__(self, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if _is_training(module) and _CALLED_BY_THE_MODEL not in vars(module):
            _warn_not_fused(_REASON_BYPASSED, self._objective)
        return self.original(module)(*args, **kwargs)


class FusedForward(overrides.Override):
    """An override for a causal LM's `forward` that fuses its output layer with its loss.

    The model's own `forward` still runs. In training with labels, its head returns `DeferredLogits`, and its loss
    function is replaced by one that computes the loss from the hidden states.
    """

    def __init__(self, objective: Objective, policy: ChunkPolicy) -> None:
        self._objective, self._policy = objective, policy

    def __call__(self, module: Any, *args: Any, **kwargs: Any) -> Any:
        has_labels = _has_labels(module, args, kwargs)
        if not has_labels and not _is_training(module):
            return self.original(module)(*args, **kwargs)
        head = module.get_output_embeddings()
        with ExitStack() as stack:
            if not kwargs.get("fused_lm_head"):  # TRL sets this flag when it bypasses the head.
                stack.enter_context(_temporary_attribute(module.base_model, _CALLED_BY_THE_MODEL, True))
            if not has_labels:
                _warn_not_fused(_REASON_NO_LABELS, self._objective)
            elif getattr(stock_loss := module.loss_function, "__name__", None) != "ForCausalLMLoss":
                _warn_not_fused(_REASON_CUSTOM_LOSS, self._objective)
            else:
                stack.enter_context(_temporary_attribute(module, "_loss_function", partial(self._loss, stock_loss)))
                if _is_training(module) and (classes := _fusable_classes(head)):
                    # This replaces the hooks too, so that FSDP gathers the head's weight only when it is used.
                    stack.enter_context(_temporary_attribute(head, "_call_impl", partial(_defer, head, classes)))
            output = self.original(module)(*args, **kwargs)
        return _without_deferred(output) if getattr(module, "_is_replica", False) else output

    def _loss(
        self, stock_loss: Callable[..., Tensor], logits: Any, labels: Tensor, vocab_size: int, **options: Any
    ) -> Tensor:
        """Compute the same loss as transformers' `ForCausalLMLoss`, from real or deferred logits."""
        scale_and_softcap = logits.scale_and_softcap() if isinstance(logits, DeferredLogits) else None
        if scale_and_softcap is None:
            logits = logits.tensor() if isinstance(logits, DeferredLogits) else logits
            if not self._objective.label_smoothing:
                return stock_loss(logits, labels, vocab_size, **options)

        ignore_index, count = options.get("ignore_index", -100), options.get("num_items_in_batch")
        if (targets := options.get("shift_labels")) is None:
            targets = nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
        objective = replace(self._objective, ignore_index=ignore_index, reduction="mean" if count is None else "sum")
        if scale_and_softcap is None:
            smoothing = (objective.label_smoothing, objective.smoothing)
            loss, _ = cross_entropy(logits, targets.flatten(), ignore_index, *smoothing, objective.reduction)
        else:
            objective = replace(objective, logit_scale=scale_and_softcap[0], softcap=scale_and_softcap[1])
            loss = self._fused_loss(logits.head, logits.hidden, targets.flatten(), objective)
        return loss if count is None else loss / (count.to(loss.device) if isinstance(count, Tensor) else count)

    def _fused_loss(self, head: Any, hidden: Tensor, targets: Tensor, objective: Objective) -> Tensor:
        log_once(logging.INFO, "The loss is fused: in training with labels, the logits are not computed in full.")

        def loss_of(projection: Projection, hidden: Tensor) -> Tensor:
            return head_loss(hidden.to(projection.weight.device), projection, targets, objective, self._policy)[0]

        if projection := projections.read(head):
            return loss_of(projection, hidden)
        with _temporary_attribute(head, "forward", lambda hidden: loss_of(Projection(head.weight, head.bias), hidden)):
            loss: Tensor = head(hidden)  # Calling the module lets FSDP's hooks gather its weight.
            return loss


def _has_labels(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if len(args) > 1:
        kwargs = kwargs | dict(zip(list(inspect.signature(type(model).forward).parameters)[1:], args, strict=False))
    return kwargs.get("labels") is not None


def _fusable_classes(head: Any) -> int | None:
    """Return the head's number of output classes if it can be fused. Otherwise warn and return None."""
    if projection := projections.read(head):
        return projection.shape[0]
    is_fsdp_unit = any(cls.__name__ == "FSDPModule" for cls in type(head).__mro__)
    if is_fsdp_unit and type(head).forward is nn.Linear.forward and len(head._forward_hooks) == 1:
        return int(head.out_features)
    _warn_not_fused("the output layer is offloaded, has hooks, or is not a plain, 4-bit or LoRA linear layer.")
    return None


def _defer(head: nn.Module, classes: int, hidden: Tensor) -> DeferredLogits:
    """Stand in for the first call of the head, and return `DeferredLogits` without computing them."""
    del vars(head)["_call_impl"]  # Any later call is a real one.
    return DeferredLogits(head, hidden, classes, ModuleSnapshot(head) if projections.read(head) else None)


def _without_deferred(output: Any) -> Any:
    """Remove deferred logits from a model's output, because `nn.DataParallel` can gather only tensors."""
    if isinstance(output, dict):
        return type(output)(**{name: value for name, value in output.items() if not isinstance(value, DeferredLogits)})
    return tuple(None if isinstance(value, DeferredLogits) else value for value in output)
