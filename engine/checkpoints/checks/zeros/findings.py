"""Decides which zero tensors are damage, by comparing them with the rest of the model, and words the findings."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.stored import StoredTensor
from weighbridge.engine.util.units import abbreviated_list, format_size, plural

from .holes import ShardZeros
from .roles import Role, is_layer_weight, role_of
from .search import PAGE_BYTES, Stretch

_LAYER_NUMBER = re.compile(r"(?<=\.)[0-9]+(?=\.)")
# These multiply by 1 + weight, so a norm that was never trained is zero.
_ZERO_CENTRED_NORMS = re.compile(r"gemma|nemotron$|qwen3_next|qwen3_5|qwen4")
_WORDING: dict[Severity, tuple[str, str]] = {
    "error": (
        "No healthy model has zeros there: a download, copy or save left a part of the file unwritten.",
        "Download or copy the file again. If the original is the same, go back to an earlier checkpoint.",
    ),
    "warning": (
        "Unless it was pruned or initialised that way, a part of the file was never written.",
        "Verify the file with --checksums, or download or copy it again.",
    ),
}


def zero_findings(checkpoint: Checkpoint, shards: Sequence[ShardZeros]) -> Iterator[Finding]:
    """Yield one finding for each shard that has zeros where it should have weights."""
    model = _Model(checkpoint, shards)
    for zeros in shards:
        severities = {stretch: model.severity_of(stretch) for stretch in zeros.stretches.values()}
        errors = [*zeros.holes, *(stretch for stretch, severity in severities.items() if severity == "error")]
        suspects = [*errors, *(stretch for stretch, severity in severities.items() if severity)]
        if suspects:
            yield _finding("error" if errors else "warning", zeros.shard.name, suspects)


class _Model:
    """A checkpoint's tensors, and which of them are all zeros."""

    def __init__(self, checkpoint: Checkpoint, shards: Sequence[ShardZeros]) -> None:
        self._model_type, self._shards = str(checkpoint.config.get("model_type")), shards

    def severity_of(self, stretch: Stretch) -> Severity | None:
        """Judge a stretch that covers whole rows or a whole tensor. Return None if a healthy model may have it."""
        tensor, role = stretch.tensor, role_of(stretch.tensor)
        if role in (None, Role.LORA_FACTOR) or (role is not Role.NORM and tensor.size_bytes < PAGE_BYTES):
            return None
        if tensor.name in self._non_zero:  # If it is split across shards, one piece may be all padding.
            is_projection = role in (Role.INPUT_PROJECTION, Role.OUTPUT_PROJECTION)
            return "warning" if is_projection and 2 * stretch.size_bytes > tensor.size_bytes else None
        if role is Role.NORM:
            return "error" if self._has_plain_norms else None
        if role is Role.OTHER_MATRIX:
            return "warning" if is_layer_weight(tensor) and _kind(tensor) in self._non_zero_kinds else None
        if role is Role.OUTPUT_PROJECTION and (
            _kind(tensor) not in self._non_zero_kinds or _layer(tensor) in self._pass_through_layers
        ):
            return None
        return "warning" if ".experts." in tensor.name else "error"  # An expert can be pruned as a whole.

    @cached_property
    def _tensors(self) -> list[StoredTensor]:
        return [tensor for zeros in self._shards for tensor in zeros.shard.tensors]

    @cached_property
    def _non_zero(self) -> set[str]:
        return {tensor.name for zeros in self._shards for tensor in zeros.shard.tensors if not zeros.is_zero(tensor)}

    @cached_property
    def _non_zero_kinds(self) -> set[tuple[str, tuple[int, ...]]]:
        """Return the kinds of tensor that have values in some layer. One that is zero in all was initialised so."""
        return {_kind(tensor) for tensor in self._tensors if tensor.name in self._non_zero}

    @cached_property
    def _has_plain_norms(self) -> bool:
        """Return whether a norm of zeros would silence its layer, as far as the model's type and other norms show."""
        have_values = [tensor.name in self._non_zero for tensor in self._tensors if role_of(tensor) is Role.NORM]
        return not _ZERO_CENTRED_NORMS.search(self._model_type) and 2 * sum(have_values) > len(have_values)

    @cached_property
    def _pass_through_layers(self) -> set[str]:
        """Return the layers in which attention and the MLP both end in zeros, as those added to deepen a model do."""
        outputs = defaultdict(list)
        for tensor in self._tensors:
            if role_of(tensor) is Role.OUTPUT_PROJECTION:
                outputs[_layer(tensor)].append(tensor.name)
        return {layer for layer, names in outputs.items() if len(names) > 1 and self._non_zero.isdisjoint(names)}


def _kind(tensor: StoredTensor) -> tuple[str, tuple[int, ...]]:
    """Return what the tensor shares with its counterparts in the other layers."""
    return _LAYER_NUMBER.sub("*", tensor.name, count=1), tensor.shape


def _layer(tensor: StoredTensor) -> str:
    number = _LAYER_NUMBER.search(tensor.name)
    return tensor.name[: number.end()] if number else tensor.name


def _finding(severity: Severity, file: str, suspects: Sequence[Stretch]) -> Finding:
    one_per_tensor = {stretch.tensor.name: stretch for stretch in reversed(suspects)}
    stretches = sorted(one_per_tensor.values(), key=lambda each: each.tensor.offset_bytes)
    first = stretches[0]
    names = abbreviated_list([f"{'all' if each.is_whole else 'part'} of {each.tensor.name}" for each in stretches])
    cause, remedy = _WORDING[severity]
    message = (
        f"{file} has {format_size(sum(each.size_bytes for each in stretches))} of zeros in "
        f"{plural(len(stretches), 'tensor')}, starting at byte {first.tensor.offset_bytes + first.start:,}: "
        f"{names}. {cause}"
    )
    return Finding(severity, Code.ZERO_VALUES, file, message, remedy, first.tensor.name)
