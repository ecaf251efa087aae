"""The functions that the recorder observes. A library's are wrapped when the script imports it, and never before."""

import weakref
from collections.abc import Callable, Iterator, Mapping, MutableSet
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from .import_hooks import when_imported
from .interception import Call, Interceptor
from .models import live_instances
from .recorder import Recorder


def _saved_state_path(call: Call) -> Any:
    """Return the path that `torch.save` was given, if what it saves could be a checkpoint."""
    target = call.argument(1, "f")
    if isinstance(call.argument(0, "obj"), Mapping | nn.Module):
        return target if isinstance(target, str | Path) else getattr(target, "name", None)
    return None


def _trainer_checkpoint_path(call: Call) -> Path:
    trainer = call.args[0]
    return Path(trainer._get_output_dir(trial=call.argument(2, "trial")), f"checkpoint-{trainer.state.global_step}")


def _trainer_model_path(call: Call) -> Any:
    return call.argument(1, "output_dir") or call.args[0].args.output_dir


_LOADERS = (
    (nn.Module, "register_parameter"),
    (nn.Module, "_apply"),
    (nn.Linear, "__init__"),  # An error that is seen here still finds the layers built so far alive.
    (nn.Embedding, "__init__"),
    (torch, "load"),
)
_SAVERS: tuple[tuple[str, str | None, str, Callable[[Call], Any]], ...] = (
    ("torch", None, "save", _saved_state_path),
    ("torch.distributed.checkpoint", None, "save", lambda call: call.kwargs.get("checkpoint_id")),
    ("safetensors.torch", None, "save_file", lambda call: call.argument(1, "filename")),
    ("accelerate.accelerator", "Accelerator", "save_state", lambda call: call.argument(1, "output_dir")),
    ("peft.peft_model", "PeftModel", "save_pretrained", lambda call: call.argument(1, "save_directory")),
    (
        "transformers.modeling_utils",
        "PreTrainedModel",
        "save_pretrained",
        lambda call: call.argument(1, "save_directory"),
    ),
    ("transformers.trainer", "Trainer", "_save_checkpoint", _trainer_checkpoint_path),
    ("transformers.trainer", "Trainer", "save_model", _trainer_model_path),
)
"""The functions that save a checkpoint: the module, the class, the name, and how to find the path in a call."""


def install(interceptor: Interceptor, recorder: Callable[[], Recorder], optimizers: MutableSet[Optimizer]) -> None:
    """Wrap every observed function for whichever recorder is current, and keep `optimizers` up to date."""
    wrap = interceptor.wrap
    wrap(nn.Module, "__call__", lambda call: recorder().module_call(call))
    for owner, name in _LOADERS:
        wrap(owner, name, lambda call: recorder().loading(call))
    wrap(torch.autograd, "backward", lambda call: recorder().backward(call), trains=True)
    wrap(torch.amp.GradScaler, "scale", lambda call: recorder().training.scale_loss(call))
    wrap(torch.amp.GradScaler, "step", lambda call: recorder().training.scaler_step(call), hides_inner=False)
    wrap(nn.utils.clip_grad, "_get_total_norm", lambda call: recorder().clipping.total_norm(call))
    for owner, name in (
        (nn.utils.clip_grad, "_clip_grads_with_norm_"),  # What clip_grad_norm_ calls, however it was imported.
        (nn.utils, "clip_grads_with_norm_"),
        (nn.utils, "clip_grad_value_"),
    ):
        wrap(owner, name, lambda call: recorder().clipping.clip(call))

    def step(call: Call) -> Iterator[None]:
        return recorder().training.optimizer_step(call)

    def adopt(optimizer: Optimizer) -> None:
        optimizers.add(optimizer)
        kind, reference = type(optimizer), weakref.ref(optimizer)
        breaks_graph = kind.__module__.startswith("torch.optim.") and "differentiable" in optimizer.defaults
        wrap(kind, "step", step, hides_inner=False, breaks_graph=breaks_graph)
        if "step" in vars(optimizer):  # A scheduler that was made before `record` calls the unwrapped method.
            wrap(optimizer, "step", lambda call: step(Call((reference(), *call.args), call.kwargs)), hides_inner=False)

    def optimizer_created(call: Call) -> Iterator[None]:
        yield
        adopt(call.args[0])

    wrap(Optimizer, "__init__", optimizer_created, trains=True)
    wrap(Optimizer, "__setstate__", optimizer_created)
    for optimizer in live_instances(Optimizer):
        if "param_groups" in vars(optimizer):  # accelerate's wrapper has none of its own.
            adopt(optimizer)

    def wrap_trainer(module: ModuleType) -> None:
        wrap(module.Trainer, "training_step", lambda call: recorder().training.trainer_step(call), hides_inner=False)

    def wrap_saver(module_name: str, class_name: str | None, name: str, path_of: Callable[[Call], Any]) -> None:
        def on_import(module: ModuleType) -> None:
            owner = getattr(module, class_name) if class_name else module
            wrap(owner, name, lambda call: recorder().saving(call, path_of))

        when_imported(module_name, on_import)

    when_imported("transformers.trainer", wrap_trainer)
    for saver in _SAVERS:
        wrap_saver(*saver)
