"""Observes the calls that make up a training step, and tells the timeline which phase each one begins."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from .batches import Batch, find_batch, named_inputs
from .interception import Call
from .step import Step
from .tensors import HostCopy
from .timeline import Timeline

PADDING_CHECKS = 32
"""The number of steps in which attention masks are checked for padding."""


class TrainingObserver:
    """Each public method observes one function. None of them keeps a model, an optimizer or a batch alive."""

    def __init__(self, timeline: Timeline, optimizers: Iterable[Optimizer]) -> None:
        self._timeline, self._optimizers = timeline, optimizers
        self._in_train_mode: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        """The modules that have been trained in train mode, by id. A module need not be hashable."""
        self._trains_in_eval_mode = False
        self._trainer: weakref.ref[Any] | None = None
        self._is_described = False
        self._is_trainer_step = False
        self._has_updated = self._scales_loss = False
        self._batch: Batch | None = None
        self._batch_module = 0
        """The id of the module that took the batch. What other modules then take is derived from it."""
        self._unscaled_loss: Tensor | None = None
        self._updating: Optimizer | None = None
        self._padding_checks = 0

    def module_call(self, call: Call) -> Iterator[None]:
        """Observe an outermost module. One without parameters, such as a loss or a transform, changes nothing."""
        module, timeline = call.args[0], self._timeline
        if (parameter := next(module.parameters(), None)) is None or parameter.device.type == "meta":
            return
        if "compile_subgraph_reason" in vars(module._modules.get("_orig_mod", module)):
            return  # This is a graph that torch.compile cut from a function, such as the optimizer's.
        batch = find_batch(call.args[1:], call.kwargs)
        timeline.finish_step()
        timeline.use_device(parameter.device, batch.device)
        if self._is_evaluation(module):
            self._batch, self._batch_module = batch if torch.is_grad_enabled() else None, 0
            timeline.evaluate(batch.shape)
            if batch.shape and timeline.finished_steps and self._trainer is None:
                timeline.settings.note_at_least("eval_batch", batch.shape[0])
            yield
            timeline.extend_interlude()
        else:
            self._begin_forward(module, batch, named_inputs(call.args[1:], call.kwargs).get("attention_mask"))
            yield

    def scale_loss(self, call: Call) -> Iterator[None]:
        if call.args[0].is_enabled() and isinstance(loss := call.argument(1, "outputs"), Tensor):
            self._unscaled_loss, self._scales_loss = loss, True
        yield

    def backward(self, call: Call) -> Iterator[None]:
        timeline, batch, self._batch = self._timeline, self._batch, None
        losses = call.argument(0, "tensors") if self._unscaled_loss is None else self._unscaled_loss
        losses = [
            each for each in (losses if isinstance(losses, list | tuple) else [losses]) if isinstance(each, Tensor)
        ]
        self._unscaled_loss = None
        self._trains_in_eval_mode |= batch is not None and timeline.phase == "evaluation"
        timeline.use_device(*(loss.device for loss in losses))
        timeline.enter("backward", batch.shape if batch else timeline.batch)
        if batch or not timeline.step.batch_count:
            timeline.step.add_batch(batch or Batch())
        timeline.step.forget_gradients()
        for loss in losses:
            timeline.step.add_loss(loss)
        yield
        if self._updating is not None:  # The optimizer ran this pass itself, through a closure.
            self._begin_update(self._updating)

    def optimizer_step(self, call: Call) -> Iterator[None]:
        yield from self._update(call.args[0], has_closure=callable(call.argument(1, "closure")))

    def scaler_step(self, call: Call) -> Iterator[None]:
        """Observe GradScaler's step, which counts even if it never calls the optimizer's."""
        scaler, optimizer = call.args[0], call.argument(1, "optimizer")
        if scaler.is_enabled():
            yield from self._update(optimizer, scaler=scaler)

    def trainer_step(self, call: Call) -> Iterator[None]:
        """Observe one batch of transformers' Trainer, whose count of steps survives a resume."""
        trainer, timeline = call.args[0], self._timeline
        timeline.finish_step()
        timeline.finished_steps = trainer.state.global_step
        if self._trainer is None or self._trainer() is not trainer:
            self._trainer, self._is_described = weakref.ref(trainer), False
            timeline.settings.note_trainer(trainer)
        try:
            self._is_trainer_step = True
            yield
        finally:
            self._is_trainer_step = False

    def abandon_step(self) -> None:
        self._batch = self._unscaled_loss = None
        self._timeline.abandon_step()

    def check_all_weights(self) -> None:
        """Check every trained weight on the CPU, as at a save, since a step may have checked only a share of them."""
        timeline = self._timeline
        if self._has_updated and not timeline.queue.has_seen_not_finite:
            check = Step()
            for optimizer in self._optimizers:
                check.check_updated_weights([each for each in _trained_parameters(optimizer) if each.is_cpu])
            check.finish(timeline.finished_steps)
            timeline.queue.add(check)

    def check_unfinished_step(self, bad_loss: Tensor | None) -> None:
        """Look for NaN or Inf in the step in which the run failed, since that may be why the script stopped it."""
        timeline, step = self._timeline, self._timeline.step
        if timeline.queue.has_seen_not_finite or not step.has_begun:
            return
        if bad_loss is not None:
            step.add_loss(bad_loss)
        if step.batch_count and not self._scales_loss:  # Scaled gradients overflow in a healthy run too.
            for optimizer in self._optimizers:
                step.measure_gradients(_parameters(optimizer))
        step.check_weights_before_update(is_first_step=bad_loss is not None)
        step.finish(timeline.finished_steps + 1)
        timeline.queue.add(step)

    def _is_evaluation(self, module: nn.Module) -> bool:
        """Tell an evaluation from a training pass, and from a teacher's or a reference model's within a step."""
        if self._is_trainer_step:
            return False
        was_switched_to_eval = id(module) in self._in_train_mode and not module.training
        if torch.is_grad_enabled():  # A script may forget `no_grad`, but it may also train in eval mode.
            return was_switched_to_eval and not self._trains_in_eval_mode
        if was_switched_to_eval or self._timeline.phase in ("setup", "evaluation"):
            return True
        return not self._timeline.step.has_begun and any(each.requires_grad for each in module.parameters())

    def _begin_forward(self, module: nn.Module, batch: Batch, mask: object) -> None:
        timeline = self._timeline
        if timeline.phase != "forward":
            self._batch = None
        if not torch.is_grad_enabled():
            if self._batch is None:
                timeline.enter("forward", batch.shape)
            return
        if module.training:
            self._in_train_mode[id(module)] = module
        if not self._is_described and any(each.requires_grad for each in module.parameters()):
            self._is_described = True
            timeline.settings.note_model(module, timeline.meter.device, self._optimizers)
        if self._batch is None or id(module) == self._batch_module:
            timeline.enter("forward", batch.shape)
            if self._batch and self._batch.tokens and batch.tokens:  # Two passes share one loss.
                batch = batch._replace(tokens=self._batch.tokens + batch.tokens)
            self._batch, self._batch_module = batch, id(module)
        if self._padding_checks < PADDING_CHECKS and isinstance(mask, Tensor) and mask.ndim == 2 and mask.numel():
            self._padding_checks += 1
            timeline.step.mask_minimum = HostCopy(mask.min())

    def _update(self, optimizer: Optimizer, *, has_closure: bool = False, scaler: Any = None) -> Iterator[None]:
        timeline = self._timeline
        if self._updating is not None:  # GradScaler or a wrapper is calling the real optimizer.
            if not has_closure:
                self._measure_gradients(optimizer)
            return
        if not has_closure:
            self._begin_update(optimizer, measures=scaler is None)
        try:
            self._updating = optimizer
            yield
        finally:
            self._updating = None
        step = timeline.step
        if not step.has_begun:
            return
        if scaler is not None:
            found = scaler._per_optimizer_states[id(optimizer)]["found_inf_per_device"]
            step.overflows += map(HostCopy, found.values())
            self._measure_gradients(optimizer)
        if not timeline.queue.has_seen_not_finite:
            step.check_updated_weights(_trained_parameters(optimizer), turn=timeline.finished_steps)
        timeline.end_update(optimizer)
        if not any(id(each) not in step.optimizer_ids and _has_gradients(each, optimizer) for each in self._optimizers):
            timeline.finish_step()

    def _begin_update(self, optimizer: Optimizer, *, measures: bool = True) -> None:
        timeline = self._timeline
        if not timeline.step.has_begun:  # There has been no pass since the last step, so this is no new one.
            return
        if timeline.phase != "optimizer":
            timeline.enter("optimizer", timeline.step.batch)
        if not timeline.queue.has_seen_not_finite:
            timeline.step.check_weights_before_update(is_first_step=not self._has_updated)
        self._has_updated = True
        if measures:
            self._measure_gradients(optimizer)

    def _measure_gradients(self, optimizer: Optimizer) -> None:
        # GradScaler leaves a fused optimizer to unscale the gradients, and hands it the factor in `grad_scale`.
        if self._timeline.phase == "optimizer":
            self._timeline.step.measure_gradients(_parameters(optimizer), getattr(optimizer, "grad_scale", None))


def _parameters(optimizer: Optimizer) -> Iterator[Tensor]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def _trained_parameters(optimizer: Optimizer) -> list[Tensor]:
    return [each for each in _parameters(optimizer) if each.requires_grad and not nn.parameter.is_lazy(each)]


def _has_gradients(optimizer: Optimizer, finished: Optimizer) -> bool:
    """Return whether `optimizer` has work left in this step, and is not just what `finished` wraps."""
    is_wrapped = optimizer.param_groups is finished.param_groups
    return not is_wrapped and any(each.grad is not None for each in _parameters(optimizer))
