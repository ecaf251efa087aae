"""Tests, on a few random tokens, whether a module can be run one chunk at a time and recomputed in backward."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.common.precision import autocast_dtype
from weighbridge.engine.kernels.common.random_state import RandomState

from .snapshot import ModuleSnapshot

Forward = Callable[..., Tensor]
"""Computes a module's output from its hidden states, and from any other inputs that have one vector for each token."""


class CannotTile(Exception):
    """Raised for a module that cannot be tiled safely. The message completes the sentence “X is not tiled: …”."""


class NotTokenwise(CannotTile):
    """Raised for a module that does not map each token's vectors to one vector, whatever its name suggests."""


@dataclass(frozen=True, slots=True)
class MemoryProfile:
    """An upper estimate of the memory that recomputing a module takes, and the size of its largest weight."""

    weight_elements: int
    fixed_bytes: int
    bytes_per_token: int

    def working_bytes(self, chunk_tokens: int) -> int:
        """Return the estimated working set for a chunk of this many tokens."""
        return self.fixed_bytes + chunk_tokens * self.bytes_per_token


def probe_module(module: nn.Module, forward: Forward, inputs: Sequence[Tensor]) -> MemoryProfile:
    """Check that the module treats each token independently, and estimate its memory. Raise `CannotTile` if not.

    The module and the random state are left unchanged, but the module's hooks do see the random test tokens.
    """
    x = inputs[0]
    if dry_run.is_active():  # Fake tensors have no values to test.
        return estimate_memory(module, x)
    _refuse_sharded(module)
    replacements = {id(p): p.detach().requires_grad_() for p in module.parameters() if p.requires_grad}
    replacements |= {id(buffer): buffer.clone() for buffer in module.buffers()}
    snapshot = ModuleSnapshot(module)
    with probing(x.device):
        probes = [_probe_like(each) for each in inputs]
        with snapshot.restored(replacements):
            before = _tensor_versions(module)
            _refuse_mixing_and_leaks(forward, probes)
            if _tensor_versions(module) != before:
                raise CannotTile("the module updates its own buffers during forward")
            saved = [_saved_bytes(forward, _tokens(probes, slice(count))) for count in (2, 4)]
        with snapshot.restored(replacements, training=False):
            _refuse_dependence_on_position(forward, probes)
    return estimate_memory(module, x, (saved[1] - saved[0]) // 2)


@contextmanager
def probing(device: torch.device) -> Iterator[None]:
    """Run a test of a module without disturbing the step around it. An error in the block becomes `CannotTile`."""
    # Activation checkpointing counts the tensors that are saved, so the probe's must not reach its hooks.
    own_saving_hooks = saved_tensors_hooks(Tensor.detach, _identity)
    dtype = autocast_dtype(device.type)  # Autocast's cache would keep the probe alive, which looks like a leak.
    uncached_autocast = torch.autocast(device.type, dtype, dtype is not None, cache_enabled=False)
    with RandomState(device).replayed(), torch.enable_grad(), own_saving_hooks, uncached_autocast:
        try:
            yield
        except (CannotTile, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise CannotTile(f"the module failed on a test input of a few tokens ({error})") from error


def _probe_like(real: Tensor) -> Tensor:
    """Return a few random tokens with the width of `real`. Integers, such as the choice of experts, are its own."""
    shape = (*(2,) * (real.dim() - 2), 4, real.shape[-1])
    if real.is_floating_point():
        return torch.randn(shape, device=real.device).to(real.dtype)
    rows = real.flatten(0, -2)
    return rows[torch.randint(len(rows), shape[:-1], device=real.device)]


def _tokens(probes: Sequence[Tensor], rows: slice) -> list[Tensor]:
    """Return some tokens of each probe, as a batch of one sequence."""
    return [as_sequence(each.flatten(0, -2)[rows], each) for each in probes]


def _leaves(probes: Sequence[Tensor]) -> list[Tensor]:
    return [each.clone().requires_grad_(each.is_floating_point()) for each in probes]


def as_sequence(rows: Tensor, like: Tensor) -> Tensor:
    """Reshape [tokens, width] into a batch of one sequence, with as many dimensions as `like`."""
    return rows[(None,) * (like.dim() - 2)]


def _identity(tensor: Tensor) -> Tensor:
    return tensor


def _refuse_sharded(module: nn.Module) -> None:
    """Raise `CannotTile` if the module's weights are sharded or offloaded.

    Each chunk would gather the weights again, and ranks with different numbers of chunks would deadlock.
    """
    inner_classes = {cls.__name__ for each in module.modules() if each is not module for cls in type(each).__mro__}
    if inner_classes & {"FSDPModule", "FullyShardedDataParallel"} or any(
        type(p).__name__ == "DTensor" or hasattr(p, "ds_id") or p.is_meta for p in module.parameters()
    ):
        raise CannotTile("the module's weights are sharded or offloaded layer by layer")


def _tensor_versions(module: nn.Module) -> list[tuple[int, int]]:
    """Return the identity and version of each buffer and tensor attribute, to detect any that change."""
    attributes = (value for each in module.modules() for value in vars(each).values() if isinstance(value, Tensor))
    return [(id(tensor), tensor._version) for tensor in (*module.buffers(), *attributes)]


def _refuse_mixing_and_leaks(forward: Forward, probes: Sequence[Tensor]) -> None:
    """Raise `CannotTile` if one token's output has a gradient for other tokens, or if activations outlive a call."""
    leaves = _leaves(probes)
    y = forward(*leaves)
    if not isinstance(y, Tensor) or y.shape[:-1] != probes[0].shape[:-1]:
        raise NotTokenwise("the module does not return one vector for each token")
    token = y.flatten(0, -2)[1]
    grads = torch.autograd.grad(token, [each for each in leaves if each.requires_grad], torch.randn_like(token))
    if any(grad.flatten(0, -2)[0].any() or grad.flatten(0, -2)[2:].any() for grad in grads):
        raise CannotTile("the module mixes tokens, so one token's output depends on other tokens")
    # If the leaf stays alive, something kept a part of the graph, perhaps for an auxiliary loss.
    leaf_reference = weakref.ref(leaves[0])
    del leaves, y, token
    if leaf_reference() is not None:
        raise CannotTile("the module, or a hook on it, keeps activations after forward returns")


def _refuse_dependence_on_position(forward: Forward, probes: Sequence[Tensor]) -> None:
    """Raise `CannotTile` if the last two tokens give a different output when they are run without the others."""
    leaves = _leaves(probes)  # Gradients stay on, because bitsandbytes repacks a weight for inference without them.
    together = forward(*leaves).flatten(0, -2)[-2:]
    alone = forward(*_tokens(leaves, slice(-2, None))).flatten(0, -2)
    if not agree_within_rounding(together, alone, probes[0]):
        raise CannotTile("a token's output depends on its position or on other tokens")


def agree_within_rounding(expected: Tensor, actual: Tensor, probe: Tensor) -> bool:
    """Return whether two outputs that were computed from `probe` differ by no more than rounding explains."""
    tolerance = 4 * max(torch.finfo(probe.dtype).eps, _rounding_tolerance(probe))
    return bool((expected.float() - actual.float()).norm() <= tolerance * expected.float().norm())


def _rounding_tolerance(probe: Tensor) -> float:
    """Return the rounding error to tolerate between two runs of the module.

    Matmuls of different sizes round differently, and TF32 on a GPU or autocast lowers the precision further.
    """
    has_reduced_precision = not probe.is_cpu or torch.is_autocast_enabled("cpu")
    return torch.finfo(torch.bfloat16).eps if has_reduced_precision else 1e-4


def _saved_bytes(forward: Forward, probes: Sequence[Tensor]) -> int:
    """Return the size of the tensors that autograd saves in one forward pass on `probes`."""
    sizes = []

    def pack(tensor: Tensor) -> Tensor:
        sizes.append(tensor.numel() * tensor.element_size())
        return tensor.detach()

    with saved_tensors_hooks(pack, _identity):
        forward(*_leaves(probes))
    return sum(sizes)


def estimate_memory(module: nn.Module, x: Tensor, saved_bytes_per_token: int = 0) -> MemoryProfile:
    """Estimate the module's working set, erring high because its temporaries are unknown."""
    layers = [(getattr(each, "in_features", 0), getattr(each, "out_features", 0)) for each in module.modules()]
    weight_elements = max([1, *(p.numel() for p in module.parameters()), *(n * m for n, m in layers)])
    widest = max([x.shape[-1], *(max(layer) for layer in layers)])
    trained_bytes = sum(p.numel() * (4 + p.element_size()) for p in module.parameters() if p.requires_grad)
    # Fixed: the gradient sums, one chunk's gradients, and two float32 copies of a weight (dequantised and merged).
    # Per token: the saved activations, as much again for their gradients, and three float32 rows of the widest layer.
    return MemoryProfile(weight_elements, trained_bytes + 8 * weight_elements, 2 * saved_bytes_per_token + 12 * widest)
