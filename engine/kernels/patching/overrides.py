"""Replaces one module's `forward`, in a way that survives what training libraries then do to the module."""

import copy
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any, Self

from torch import nn

_SLOT = "_weighbridge"


class Override:
    """Runs in place of `forward`. This base class changes nothing."""

    replaced: Callable[..., Any] | None = None
    """A `forward` that another library had put on the instance."""

    def __call__(self, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return self.original(module)(*args, **kwargs)

    def original(self, module: nn.Module) -> Callable[..., Any]:
        return self.replaced or MethodType(type(module).forward, module)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), replaced=copy.deepcopy(self.replaced, memo))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """A bound method pickles as the class's own, so a pickled module comes back plain, and without needing us."""
        return type(None), ()


def installed(module: nn.Module) -> Override | None:
    return vars(module).get(_SLOT)


def install(module: nn.Module, override: Override) -> None:
    attributes = vars(module)
    if earlier := installed(module):
        override.replaced = earlier.replaced
    else:
        # A bound method with the class's signature: accelerate rebinds it, and Trainer and `generate` inspect it.
        def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
            return (installed(self) or Override())(self, *args, **kwargs)

        # Not `functools.wraps`: accelerate unwraps a model by following `__wrapped__` to its end.
        vars(forward)["__signature__"] = inspect.signature(type(module).forward)
        override.replaced = attributes.get("forward")
        attributes["forward"] = MethodType(forward, module)
        attributes["_replicate_for_data_parallel"] = MethodType(_replicate_for_data_parallel, module)
    attributes[_SLOT] = override


def remove(module: nn.Module) -> None:
    attributes, override = vars(module), installed(module)
    if override is None:
        return
    if getattr(attributes.get("forward"), "__module__", None) != __name__ or hasattr(module, "_original_forward"):
        install(module, Override())  # Another library has wrapped ours since, so ours stays, and does nothing.
        return
    del attributes["forward"], attributes["_replicate_for_data_parallel"], attributes[_SLOT]
    if override.replaced:
        attributes["forward"] = override.replaced


def _replicate_for_data_parallel(module: nn.Module) -> nn.Module:
    """`nn.DataParallel` copies attributes, and its replicas would call the original's `forward`."""
    replica: nn.Module = type(module)._replicate_for_data_parallel(module)
    if isinstance(module.forward, MethodType):
        replica.forward = MethodType(module.forward.__func__, replica)
    return replica
