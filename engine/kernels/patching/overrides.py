"""Replaces one module's `forward` in a way that survives wrapping, copying and pickling by training libraries."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import MethodType
from typing import Any, Self

from torch import nn

_OVERRIDE_ATTRIBUTE = "_weighbridge"


class Override:
    """A callable that runs in place of a module's `forward`. This base class just calls the original."""

    replaced: Callable[..., Any] | None = None
    """The `forward` that another library had already set on the module instance, if any."""
    is_from_patch = False
    """Whether `patch` installed it, and so may move it when the model's modules are wrapped or replaced."""

    def __call__(self, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return self.original(module)(*args, **kwargs)

    def original(self, module: nn.Module) -> Callable[..., Any]:
        """Return the `forward` that the module would run without this override."""
        return self.replaced or MethodType(type(module).forward, module)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), replaced=copy.deepcopy(self.replaced, memo))
        return duplicate

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as None, so that a pickled module loads unpatched and without Weighbridge.

        The module's `forward` needs no such care, because a bound method unpickles as the class's own method.
        """
        return type(None), ()


def installed(module: nn.Module) -> Override | None:
    """Return the module's override, or None if it has none."""
    return vars(module).get(_OVERRIDE_ATTRIBUTE)


def install(module: nn.Module, override: Override) -> None:
    """Make `override` run in place of the module's `forward`, replacing any earlier override."""
    attributes = vars(module)
    if (earlier := installed(module)) and not _is_displaced(module):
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
    attributes[_OVERRIDE_ATTRIBUTE] = override


def reinstall_if_displaced(module: nn.Module) -> None:
    """Install the module's override again if its `forward` has been reset.

    With Hub kernels on, transformers resets the `forward` of norms and other layers in each `train()` and `eval()`.
    """
    if (override := installed(module)) and _is_displaced(module):
        install(module, override)


def _is_displaced(module: nn.Module) -> bool:
    """Return whether the module runs its class's `forward` or a Hub kernel's, and so certainly not ours."""
    attributes = vars(module)
    forward = attributes.get("forward")
    if isinstance(forward, partial):  # Perhaps accelerate's, which calls the one that it found.
        forward = attributes.get("_old_forward", forward)
    if not isinstance(forward, MethodType):
        return forward is None
    return forward.__func__ is type(module).forward or ("_kernel_repo" in attributes and forward.__module__ != __name__)


def remove(module: nn.Module) -> None:
    """Remove the module's override, if it has one."""
    reinstall_if_displaced(module)
    attributes, override = vars(module), installed(module)
    if override is None:
        return
    if getattr(attributes.get("forward"), "__module__", None) != __name__ or hasattr(module, "_original_forward"):
        # Another library has since wrapped our `forward`, so it has to stay. Make it call the original.
        install(module, Override())
        return
    del attributes["forward"], attributes["_replicate_for_data_parallel"], attributes[_OVERRIDE_ATTRIBUTE]
    if override.replaced:
        attributes["forward"] = override.replaced


@contextmanager
def temporary_attribute(module: nn.Module, name: str, value: object) -> Iterator[None]:
    """Set an instance attribute of the module inside the block, and restore the previous one afterwards."""
    attributes = vars(module)
    previous = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        attributes.pop(name, None)
        attributes.update(previous)


def _replicate_for_data_parallel(module: nn.Module) -> nn.Module:
    """Make a replica for `nn.DataParallel`, and rebind `forward`, which would otherwise run the original module."""
    replica: nn.Module = type(module)._replicate_for_data_parallel(module)
    if isinstance(module.forward, MethodType):
        replica.forward = MethodType(module.forward.__func__, replica)
    return replica
