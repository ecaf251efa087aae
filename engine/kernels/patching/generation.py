"""Recognises generation by a model in training mode, so that its steps skip the kernels as in evaluation mode.

A module cannot tell that by itself: reentrant checkpointing also runs it in training mode without gradients, and that
pass has to draw the same dropout masks as the one that backward repeats.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn

_CACHE_KEYWORDS = ("cache", "past_key_values", "cache_params")
"""What models call their cache, depending on their kind and on the version of transformers."""
_is_generating = ContextVar("is_generating", default=False)


@contextmanager
def recognising_generation(kwargs: dict[str, Any]) -> Iterator[None]:
    """Inside the block, record whether the model's call with these keywords extends a cache without gradients."""
    extends_cache = bool(kwargs.get("use_cache")) and any(kwargs.get(name) is not None for name in _CACHE_KEYWORDS)
    token = _is_generating.set(extends_cache and not torch.is_grad_enabled())
    try:
        yield
    finally:
        _is_generating.reset(token)


def is_inference(module: nn.Module) -> bool:
    """Return whether no backward pass can follow from the module's current call."""
    return not torch.is_grad_enabled() and (not module.training or _is_generating.get())
