"""Logits that have not been computed.

A model's own `forward` runs with one of these in place of its logits. It notes the scaling and capping that the model
applies, so we need no table of architectures; and if anyone wants more from it than that, it becomes the real thing.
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

from weighbridge.engine.kernels.common.logs import say_once
from weighbridge.engine.kernels.common.precision import autocast_dtype
from weighbridge.engine.kernels.modules.snapshot import Snapshot

_Step = tuple[str, tuple[Any, ...]]
"""The name of a tensor's method, and its arguments."""


@cache
def _optimizer_steps() -> Counter[None]:
    """A fused optimizer changes weights without raising their versions, so its steps are counted."""
    steps: Counter[None] = Counter()
    register_optimizer_step_post_hook(lambda *_: steps.update([None]))
    return steps


class DeferredLogits:
    """Not a `Tensor`, so that DDP and FSDP, which look through a model's outputs, pass it by."""

    def __init__(self, head: nn.Module, hidden: Tensor, classes: int, snapshot: Snapshot | None) -> None:
        """With a `snapshot` of the head, adapters that are switched meanwhile make no difference."""
        self.head, self.hidden = head, hidden
        self.shape, self.device = torch.Size((*hidden.shape[:-1], classes)), hidden.device
        self._autocast = autocast_dtype(hidden.device.type)
        self.dtype = self._autocast or hidden.dtype
        self._steps: tuple[_Step, ...] = ()
        self._versions = [(parameter, parameter._version) for parameter in head.parameters()]
        self._snapshot, self._optimizer_steps = snapshot, _optimizer_steps().total()
        self._tensor: Tensor | None = None

    def scale_and_softcap(self) -> tuple[builtins.float, builtins.float | None] | None:
        """The steps so far as the loss's arguments, if they can be put that way."""
        factors = [1.0]
        for name, arguments in self._steps:
            if name == "tanh":
                factors.append(1.0)
            elif name in ("mul", "div"):
                factors[-1] *= arguments[0] if name == "mul" else 1 / arguments[0]
        if self._tensor is not None:  # It may have been changed in place since.
            return None
        match factors:
            case [scale]:
                return scale, None
            case [inner, softcap] if softcap > 0:
                return inner * softcap, softcap
        return None

    def tensor(self) -> Tensor:
        if self._tensor is not None:
            return self._tensor
        stepped = _optimizer_steps().total() != self._optimizer_steps
        if any(each._version != version or (stepped and each.requires_grad) for each, version in self._versions):
            raise RuntimeError("These logits were skipped, and the head has changed since. Read them before the step.")
        say_once(
            logging.WARNING,
            "The logits were needed, so they are computed in full and the fused loss saves no memory. To save it, "
            "use only the loss that the model returns in training, and compute metrics in evaluation.",
        )
        # With a graph even under no_grad: the next reader may be a loss.
        autocast = torch.autocast(self.device.type, self._autocast, self._autocast is not None)
        with torch.enable_grad(), autocast, self._snapshot.restored({}) if self._snapshot else nullcontext():
            logits: Tensor = self.head(self.hidden)
            for name, arguments in self._steps:
                logits = getattr(logits, name)(*arguments)
        self._tensor = logits
        return logits

    def _then(self, name: str, *arguments: Any) -> "DeferredLogits | Tensor":
        if self._tensor is not None or not all(
            isinstance(each, int | builtins.float | torch.device) for each in arguments
        ):
            result: Tensor = getattr(self.tensor(), name)(*arguments)
            return result
        later = object.__new__(DeferredLogits)
        vars(later).update(vars(self), _steps=(*self._steps, (name, arguments)))
        later.dtype = torch.float32 if name == "float" else self.dtype
        return later

    def __mul__(self, factor: Any) -> "DeferredLogits | Tensor":
        return self._then("mul", factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> "DeferredLogits | Tensor":
        return self._then("div", divisor)

    def float(self) -> "DeferredLogits | Tensor":
        return self._then("float")

    def contiguous(self) -> "DeferredLogits | Tensor":
        return self._then("contiguous")

    def to(self, *args: Any, **kwargs: Any) -> "DeferredLogits | Tensor":
        """Under a `device_map`, accelerate sends every output to the first device."""
        if len(args) == 1 and isinstance(args[0], torch.device | str | int) and kwargs.keys() <= {"non_blocking"}:
            return self._then("to", torch.device(args[0]))
        return self.tensor().to(*args, **kwargs)

    def size(self, dim: int | None = None) -> torch.Size | int:
        return self.shape if dim is None else self.shape[dim]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func is torch.tanh and not kwargs:
            return args[0]._then("tanh")
        args, kwargs = tree_map_only(cls, cls.tensor, (args, kwargs or {}))
        return func(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        return getattr(self.tensor(), name)

    def __repr__(self) -> str:
        return f"DeferredLogits({list(self.shape)})"


def _on_the_tensor(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: operator.methodcaller(name, *arguments)(self.tensor())


# Python looks for operators on the class, never through `__getattr__`.
_OPERATORS = "getitem setitem len iter neg abs add radd sub rsub rtruediv pow matmul lt le gt ge eq ne"
for _name in _OPERATORS.split():
    setattr(DeferredLogits, f"__{_name}__", _on_the_tensor(f"__{_name}__"))
