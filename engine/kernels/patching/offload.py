"""Keeps the inputs of checkpointed layers in the host's memory until backward needs them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.ops.host_copy import HostCopy, pinned_bytes
from weighbridge.engine.util.host_memory import available_bytes
from weighbridge.engine.util.units import format_size

from .overrides import temporary_attribute
from .reporting import Reporter


class Offloader:
    """Offloads one model's layer inputs, and checks beforehand that the host has room for them."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._checked_bytes = 0
        """The most that a pass has been allowed. torch keeps pinned memory for reuse, so only growth is checked."""

    @contextmanager
    def offloading(self, model: nn.Module) -> Iterator[None]:
        """Offload the input of each of the model's checkpointed layers that runs inside the block."""
        groups = [layers for parent in model.modules() if (layers := list(_checkpointed_children(parent)))]
        if not groups:
            message = "Nothing is offloaded: offload=True needs gradient checkpointing, which is off. Turn it on."
            self._reporter.note(message, logging.WARNING)
        with ExitStack() as stack:
            for layers in groups:
                for layer, attribute in layers:
                    wrapped = partial(self._checkpoint, getattr(layer, attribute), len(layers))
                    stack.enter_context(temporary_attribute(layer, attribute, wrapped))
            yield

    def _checkpoint(self, stock: Callable[..., Any], layers: int, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Checkpoint one of `layers` similar layers with the `stock` function, and offload its first argument."""
        if not args or not isinstance(args[0], Tensor):
            message = "Nothing is offloaded from layers that get their hidden states as a keyword argument."
            self._reporter.note(message, logging.WARNING)
            return stock(function, *args, **kwargs)
        self._check_room(layers * pinned_bytes(args[0].nbytes))
        caveat = ", which saves nothing on a CPU or a Mac" if args[0].device.type in ("cpu", "mps") else ""
        self._reporter.note(f"The checkpointed layers' inputs wait in the host's memory{caveat}.")
        # Autograd keeps the hooks until backward, so they must not refer to the tensor itself.
        with saved_tensors_hooks(partial(_pack, id(args[0])), _unpack):
            return stock(function, *args, **kwargs)

    def _check_room(self, needed_bytes: int) -> None:
        if needed_bytes <= self._checked_bytes or dry_run.is_active():
            return
        if (free_bytes := available_bytes()) is not None and needed_bytes > free_bytes + self._checked_bytes:
            raise MemoryError(
                f"offload=True needs {format_size(needed_bytes)} of the host's RAM for this batch's layer inputs, and "
                f"only {format_size(free_bytes + self._checked_bytes)} is available. Shorten the sequences, use a "
                "smaller batch, or free some RAM. `weighbridge fit --offload` predicts how much a run takes."
            )
        self._checked_bytes = needed_bytes


def _checkpointed_children(parent: nn.Module) -> Iterator[tuple[nn.Module, str]]:
    """Yield each child that transformers or torch's `checkpoint_wrapper` checkpoints, and its function's attribute."""
    for child in parent.children():
        if "checkpoint_fn" in vars(child):
            yield child, "checkpoint_fn"
        elif "_gradient_checkpointing_func" in vars(child) and getattr(child, "gradient_checkpointing", False):
            yield child, "_gradient_checkpointing_func"


def _pack(offloaded_id: int, tensor: Tensor) -> HostCopy | Tensor:
    return HostCopy(tensor) if id(tensor) == offloaded_id else tensor.detach()


def _unpack(packed: HostCopy | Tensor) -> Tensor:
    return packed.restore() if isinstance(packed, HostCopy) else packed
