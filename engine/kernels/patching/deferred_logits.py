"""A lazy placeholder for a model's logits, which lets the fused loss avoid computing them.

A model's own `forward` runs with the placeholder instead of its logits. It records the scaling and soft-capping that
the model applies, so no table of architectures is needed. Any other use computes the real logits.
"""

import builtins
import logging
import operator
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._pytree import tree_map_only

from weighbridge.engine.kernels.common.logs import log_once
from weighbridge.engine.kernels.common.precision import autocast_dtype
from weighbridge.engine.kernels.introspection.snapshot import ModuleSnapshot

_Operation = tuple[str, tuple[Any, ...]]
"""A recorded operation: the name of a `Tensor` method, and its arguments."""


@cache
def _optimizer_steps() -> Counter[None]:
    """Return a counter of all the optimizer steps in this process, starting it on the first call.

    It is needed to detect stale logits, because a fused optimizer changes weights without raising their `_version`.
    """
    steps: Counter[None] = Counter()
    register_optimizer_step_post_hook(lambda *_: steps.update([None]))
    return steps


class DeferredLogits:
    """Logits that are computed only if something reads them.

    This is deliberately not a `Tensor`, so that DDP and FSDP ignore it when they search a model's outputs.
    """

    def __init__(self, head: nn.Module, hidden: Tensor, classes: int, snapshot: ModuleSnapshot | None) -> None:
        """Defer `head(hidden)`. With a `snapshot` of the head, switching adapters later does not change the logits."""
        self.head, self.hidden = head, hidden
        self.shape, self.device = torch.Size((*hidden.shape[:-1], classes)), hidden.device
        self._autocast = autocast_dtype(hidden.device.type)
        self.dtype = self._autocast or hidden.dtype
        self._operations: tuple[_Operation, ...] = ()
        self._versions = [(parameter, parameter._version) for parameter in head.parameters()]
        self._snapshot, self._optimizer_steps = snapshot, _optimizer_steps().total()
        self._tensor: Tensor | None = None

    def scale_and_softcap(self) -> tuple[builtins.float, builtins.float | None] | None:
        """Return the recorded operations as the loss's `logit_scale` and `softcap`, or None if they do not fit that."""
        factors = [1.0]
        for name, arguments in self._operations:
            if name == "tanh":
                factors.append(1.0)
            elif name in ("mul", "div"):
                factors[-1] *= arguments[0] if name == "mul" else 1 / arguments[0]
        if self._tensor is not None:  # The real logits exist, and may have been modified in place.
            return None
        match factors:
            case [scale]:
                return scale, None
            case [inner, softcap] if softcap > 0:
                return inner * softcap, softcap
        return None

    def tensor(self) -> Tensor:
        """Compute the real logits, once. Raise `RuntimeError` if the head's weights have changed since forward."""
        if self._tensor is not None:
            return self._tensor
        has_stepped = _optimizer_steps().total() != self._optimizer_steps
        if any(each._version != version or (has_stepped and each.requires_grad) for each, version in self._versions):
            raise RuntimeError(
                "The fused loss skipped these logits, and they can no longer be computed because the output layer's "
                "weights have changed. Read output.logits before optimizer.step()."
            )
        log_once(
            logging.WARNING,
            "The logits were needed, so they are computed in full and the fused loss saves no memory. To save it, "
            "use only the loss that the model returns in training, and compute metrics in evaluation.",
        )
        # Gradients are enabled even under no_grad, because the result is cached and may later be used in a loss.
        autocast = torch.autocast(self.device.type, self._autocast, self._autocast is not None)
        with torch.enable_grad(), autocast, self._snapshot.restored({}) if self._snapshot else nullcontext():
            logits: Tensor = self.head(self.hidden)
            for name, arguments in self._operations:
                logits = getattr(logits, name)(*arguments)
        self._tensor = logits
        return logits

    def _record(self, name: str, *arguments: Any) -> "DeferredLogits | Tensor":
        """Return a copy with one more operation recorded, or apply it to the real logits if it cannot be deferred."""
        if self._tensor is not None or not all(
            isinstance(each, int | builtins.float | torch.device) for each in arguments
        ):
            result: Tensor = getattr(self.tensor(), name)(*arguments)
            return result
        deferred = object.__new__(DeferredLogits)
        vars(deferred).update(vars(self), _operations=(*self._operations, (name, arguments)))
        deferred.dtype = torch.float32 if name == "float" else self.dtype
        return deferred

    def __mul__(self, factor: Any) -> "DeferredLogits | Tensor":
        return self._record("mul", factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> "DeferredLogits | Tensor":
        return self._record("div", divisor)

    def float(self) -> "DeferredLogits | Tensor":
        return self._record("float")

    def tanh(self) -> "DeferredLogits | Tensor":
        return self._record("tanh")

    def contiguous(self) -> "DeferredLogits | Tensor":
        return self._record("contiguous")

    def to(self, *args: Any, **kwargs: Any) -> "DeferredLogits | Tensor":
        """Defer a move to another device, which accelerate applies to every output under a `device_map`."""
        if len(args) == 1 and isinstance(args[0], torch.device | str | int) and kwargs.keys() <= {"non_blocking"}:
            return self._record("to", torch.device(args[0]))
        return self.tensor().to(*args, **kwargs)

    def size(self, dim: int | None = None) -> torch.Size | int:
        return self.shape if dim is None else self.shape[dim]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func is torch.tanh and not kwargs:
            return args[0].tanh()
        args, kwargs = tree_map_only(cls, cls.tensor, (args, kwargs or {}))
        return func(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        return getattr(self.tensor(), name)

    def __repr__(self) -> str:
        return f"DeferredLogits({list(self.shape)})"


def _delegate_to_tensor(name: str) -> Callable[..., Any]:
    """Return a method that computes the real logits and calls their method `name`."""
    return lambda self, *arguments: operator.methodcaller(name, *arguments)(self.tensor())


# Python looks for operators on the class, never through `__getattr__`.
_OPERATORS = "getitem setitem len iter neg abs add radd sub rsub rtruediv pow matmul lt le gt ge eq ne"
for _name in _OPERATORS.split():
    setattr(DeferredLogits, f"__{_name}__", _delegate_to_tensor(f"__{_name}__"))
