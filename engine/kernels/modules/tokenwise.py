"""Finds out, on a few made-up tokens, whether a module can be run a chunk at a time and then again in backward."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.common.precision import autocast_dtype
from weighbridge.engine.kernels.common.randomness import RandomState

from .snapshot import Snapshot

Forward = Callable[[Tensor], Tensor]


class CannotTile(Exception):
    """Its message completes “X is not tiled: …”."""


@dataclass(frozen=True, slots=True)
class Profile:
    weight_elements: int
    fixed_bytes: int
    bytes_per_token: int

    def working_bytes(self, chunk_tokens: int) -> int:
        return self.fixed_bytes + chunk_tokens * self.bytes_per_token


def examine(module: nn.Module, forward: Forward, x: Tensor) -> Profile:
    """Raises `CannotTile`. The module and the random state are left as they were; hooks do see the made-up tokens."""
    if dry_run.is_on():  # There are no values to look at.
        return _profile(module, x, 0)
    _refuse_sharded(module)
    stand_ins = {id(p): p.detach().requires_grad_() for p in module.parameters() if p.requires_grad}
    stand_ins |= {id(buffer): buffer.clone() for buffer in module.buffers()}
    snapshot = Snapshot(module)
    unseen = saved_tensors_hooks(Tensor.detach, _same)  # Activation checkpointing counts what is saved.
    dtype = autocast_dtype(x.device.type)  # Autocast's cache would hold on to the probe, and look like a leak.
    uncached = torch.autocast(x.device.type, dtype, dtype is not None, cache_enabled=False)
    with RandomState(x.device).replayed(), torch.enable_grad(), unseen, uncached:
        probe = torch.randn(*(2,) * (x.dim() - 2), 4, x.shape[-1], device=x.device).to(x.dtype)
        try:
            with snapshot.restored(stand_ins):
                before = _state(module)
                _refuse_mixing_and_leaks(forward, probe)
                if _state(module) != before:
                    raise CannotTile("it updates its own state as it runs")
                saved = [_saved_bytes(forward, as_sequence(probe.flatten(0, -2)[:n], x)) for n in (2, 4)]
            with snapshot.restored(stand_ins, training=False):
                _refuse_dependence_on_position(forward, probe)
        except (CannotTile, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise CannotTile(f"it fails on a few tokens alone ({error})") from error
    return _profile(module, x, (saved[1] - saved[0]) // 2)


def as_sequence(rows: Tensor, like: Tensor) -> Tensor:
    """[tokens, width] as a batch of one, with as many dimensions as `like`."""
    return rows[(None,) * (like.dim() - 2)]


def _same(tensor: Tensor) -> Tensor:
    return tensor


def _refuse_sharded(module: nn.Module) -> None:
    """Each call would gather weights, and ranks with different numbers of chunks would wait for each other for ever."""
    inner_classes = {kind.__name__ for each in module.modules() if each is not module for kind in type(each).__mro__}
    if inner_classes & {"FSDPModule", "FullyShardedDataParallel"} or any(
        type(p).__name__ == "DTensor" or hasattr(p, "ds_id") or p.is_meta for p in module.parameters()
    ):
        raise CannotTile("its weights are sharded or offloaded layer by layer")


def _state(module: nn.Module) -> list[tuple[int, int]]:
    attributes = (value for each in module.modules() for value in vars(each).values() if isinstance(value, Tensor))
    return [(id(tensor), tensor._version) for tensor in (*module.buffers(), *attributes)]


def _refuse_mixing_and_leaks(forward: Forward, probe: Tensor) -> None:
    leaf = probe.clone().requires_grad_()
    y = forward(leaf)
    if not isinstance(y, Tensor) or y.shape[:-1] != probe.shape[:-1]:
        raise CannotTile("it does not return one vector for each token")
    token = y.flatten(0, -2)[1]
    (grad,) = torch.autograd.grad(token, leaf, torch.randn_like(token))
    if grad.flatten(0, -2)[0].any() or grad.flatten(0, -2)[2:].any():
        raise CannotTile("it mixes tokens")
    # Whatever still holds a piece of the graph holds the leaf. It may be meant for an auxiliary loss.
    watch = weakref.ref(leaf)
    del leaf, y, token
    if watch() is not None:
        raise CannotTile("it, or a hook on it, keeps activations for later")


def _refuse_dependence_on_position(forward: Forward, probe: Tensor) -> None:
    # Gradients stay on, because bitsandbytes repacks a weight for inference when they are off.
    leaf = probe.clone().requires_grad_()
    together = forward(leaf).flatten(0, -2)[-2:].float()
    alone = forward(as_sequence(leaf.flatten(0, -2)[-2:], probe)).flatten(0, -2).float()
    if not (together - alone).norm() <= 4 * max(torch.finfo(probe.dtype).eps, _coarsest_eps(probe)) * together.norm():
        raise CannotTile("a token's result depends on its position or on the others")


def _coarsest_eps(probe: Tensor) -> float:
    """Products of other sizes round differently, and a GPU may be using TF32 or autocast."""
    reduced = not probe.is_cpu or torch.is_autocast_enabled("cpu")
    return torch.finfo(torch.bfloat16).eps if reduced else 1e-4


def _saved_bytes(forward: Forward, probe: Tensor) -> int:
    sizes = []

    def pack(tensor: Tensor) -> Tensor:
        sizes.append(tensor.numel() * tensor.element_size())
        return tensor.detach()

    with saved_tensors_hooks(pack, _same):
        forward(probe.clone().requires_grad_())
    return sum(sizes)


def _profile(module: nn.Module, x: Tensor, saved_bytes_per_token: int) -> Profile:
    """An upper estimate: we cannot know what temporaries the module makes."""
    layers = [(getattr(each, "in_features", 0), getattr(each, "out_features", 0)) for each in module.modules()]
    weight_elements = max([1, *(p.numel() for p in module.parameters()), *(n * m for n, m in layers)])
    widest = max([x.shape[-1], *(max(layer) for layer in layers)])
    trained_bytes = sum(p.numel() * (4 + p.element_size()) for p in module.parameters() if p.requires_grad)
    # The sums and one chunk's gradients; a weight unpacked and one merged. Then what is saved, and as much again.
    return Profile(weight_elements, trained_bytes + 8 * weight_elements, 2 * saved_bytes_per_token + 12 * widest)
