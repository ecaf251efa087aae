"""Installs the fused loss in a transformers causal LM, by intercepting the calls to its head and its loss function."""

import inspect
import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from weighbridge.engine.kernels.common.chunks import ChunkPolicy
from weighbridge.engine.kernels.introspection import projections
from weighbridge.engine.kernels.introspection.projections import Projection
from weighbridge.engine.kernels.introspection.snapshot import ModuleSnapshot
from weighbridge.engine.kernels.ops.loss import cross_entropy, head_loss
from weighbridge.engine.kernels.ops.objective import Objective

from . import overrides
from .deferred_logits import DeferredLogits
from .evaluation import trainer_discards_logits
from .layers import LayerTiling, is_training
from .overrides import temporary_attribute

_CALLED_BY_THE_MODEL = "_weighbridge_called_by_the_model"
_REASON_NO_LABELS = (
    "the model is trained without labels, so its caller computes the loss from the logits. Trainer does that when "
    "label_smoothing_factor or compute_loss_func is set. Leave those unset, and use patch(model, label_smoothing=…)."
)
_REASON_BYPASSED = "the trainer calls the backbone and computes its own loss, as TRL's SFTTrainer and DPOTrainer do."
_REASON_EVALUATION_MODE = "the model is in evaluation mode. To train it, call model.train() first."
_REASON_CUSTOM_LOSS = "the model has a loss_function of its own. Call linear_cross_entropy from your training loop."
_REASON_UNKNOWN_HEAD = "the output layer is offloaded, has hooks, or is not a plain, 4-bit or LoRA linear layer."


class _ModelOverride(overrides.Override):
    """What the overrides of a language model and of its backbone share."""

    def __init__(self, objective: Objective, layers: LayerTiling) -> None:
        self._objective, self._layers = objective, layers

    def _note_not_fused(self, reason: str, level: int = logging.WARNING) -> None:
        """Report that something else computes the loss, and so leaves out the label smoothing given to `patch`."""
        if self._objective.label_smoothing:
            reason, level = f"{reason} The label_smoothing given to patch is not applied.", logging.WARNING
        self._layers.summary.note(f"The loss is not fused: {reason}", level)


class BackboneForward(_ModelOverride):
    """An override for the backbone, which a trainer may call directly, bypassing the fused loss."""

    def __call__(self, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if is_training(module) and _CALLED_BY_THE_MODEL not in vars(module):
            self._note_not_fused(_REASON_BYPASSED, logging.INFO)
        with self._layers.forward_pass(module, kwargs):
            return self.original(module)(*args, **kwargs)


class FusedForward(_ModelOverride):
    """An override for a causal LM's `forward` that fuses its output layer with its loss.

    The model's own `forward` still runs. If it is given labels, in training or in an evaluation that needs only the
    loss, its head returns `DeferredLogits`, and its loss function is replaced by one that works from the hidden states.
    """

    def __init__(self, objective: Objective, layers: LayerTiling, policy: ChunkPolicy) -> None:
        super().__init__(objective, layers)
        self._policy = policy

    def __call__(self, module: Any, *args: Any, **kwargs: Any) -> Any:
        has_labels, skip_logits = _has_labels(module, args, kwargs), kwargs.pop("skip_logits", False)
        with self._layers.forward_pass(module, kwargs), ExitStack() as stack:
            if kwargs.get("fused_lm_head"):  # TRL sets this flag when it bypasses the head.
                return self.original(module)(*args, **kwargs)
            stack.enter_context(temporary_attribute(module.base_model, _CALLED_BY_THE_MODEL, True))
            if not has_labels:
                if is_training(module):
                    self._note_not_fused(_REASON_NO_LABELS)
            elif getattr(stock_loss := module.loss_function, "__name__", None) != "ForCausalLMLoss":
                self._note_not_fused(_REASON_CUSTOM_LOSS)
            else:
                stack.enter_context(temporary_attribute(module, "_loss_function", partial(self._loss, stock_loss)))
                if is_training(module) or skip_logits or trainer_discards_logits():
                    self._defer_logits(module.get_output_embeddings(), stack)
                elif torch.is_grad_enabled():
                    self._layers.summary.note(f"The loss is not fused: {_REASON_EVALUATION_MODE}")
            output = self.original(module)(*args, **kwargs)
        return _without_deferred(output) if getattr(module, "_is_replica", False) else output

    def _defer_logits(self, head: nn.Module, stack: ExitStack) -> None:
        """Make the head return `DeferredLogits` until `stack` is closed, if it can be fused."""
        if classes := _fusable_classes(head):
            # This replaces the hooks too, so that FSDP gathers the head's weight only when it is used.
            stack.enter_context(temporary_attribute(head, "_call_impl", partial(_defer, head, classes)))
        else:
            self._layers.summary.note(f"The loss is not fused: {_REASON_UNKNOWN_HEAD}", logging.WARNING)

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
        self._layers.summary.note("The loss is fused, so the logits are not computed in full.")

        def loss_of(projection: Projection, hidden: Tensor) -> Tensor:
            return head_loss(hidden.to(projection.weight.device), projection, targets, objective, self._policy)[0]

        if projection := projections.read(head):
            return loss_of(projection, hidden)
        with temporary_attribute(head, "forward", lambda hidden: loss_of(Projection(head.weight, head.bias), hidden)):
            loss: Tensor = head(hidden)  # Calling the module lets FSDP's hooks gather its weight.
            return loss


def _has_labels(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if len(args) > 1:
        kwargs = kwargs | dict(zip(list(inspect.signature(type(model).forward).parameters)[1:], args, strict=False))
    return kwargs.get("labels") is not None


def _fusable_classes(head: Any) -> int | None:
    """Return the head's number of output classes if it can be fused, and otherwise None."""
    if projection := projections.read(head):
        return projection.shape[0]
    is_fsdp_unit = any(cls.__name__ == "FSDPModule" for cls in type(head).__mro__)
    if is_fsdp_unit and type(head).forward is nn.Linear.forward and len(head._forward_hooks) == 1:
        return int(head.out_features)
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
