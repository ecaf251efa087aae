"""Detects hooks and replaced `forward` methods, which a kernel would skip if it used a module's weights directly."""

from functools import partial
from types import MethodType
from typing import Any

from torch import nn

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def is_intercepted(module: object) -> bool:
    """Return whether calling the module runs more than its class's `forward`: a hook, or a replaced `forward`."""
    if not isinstance(module, nn.Module):
        return False
    return is_replaced(module, vars(module).get("forward")) or any(getattr(module, name) for name in HOOKS)


def is_replaced(module: nn.Module, forward: Any) -> bool:
    """Return whether `forward`, which was set on the module instance, may change what the module computes.

    The one that accelerate sets for a `device_map` without offloading does not: it only moves the input to the weights.
    """
    if forward in (None, MethodType(type(module).forward, module)):  # Unpickling a patched module leaves the latter.
        return False
    hook, inner = vars(module).get("_hf_hook"), getattr(vars(module).get("_old_forward"), "__func__", None)
    if type(hook).__name__ != "AlignDevicesHook" or getattr(hook, "offload", True) or inner is not type(module).forward:
        return True
    return not isinstance(forward, partial) or forward.func.__module__ != "accelerate.hooks"
