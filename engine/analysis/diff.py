"""Compares two checkpoints tensor by tensor, whatever their formats and shardings."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from weighbridge.engine.api.events import Job, TensorsCompared
from weighbridge.engine.api.results.analysis import Difference, TensorChange
from weighbridge.engine.checkpoints import llama
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor
from weighbridge.engine.checkpoints.convert.conversion import with_transformers_names
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.values import decode_values, is_decodable, raw_blocks
from weighbridge.engine.runtime.progress import ShardProgress

from .layers import by_layer
from .listing import TENSORS_PER_EVENT
from .statistics import finite_values, safe_norm

Tensors = dict[str, JoinedTensor]


def diff_checkpoints(a_name: str, a_checkpoint: Checkpoint, b_name: str, b_checkpoint: Checkpoint) -> Job[Difference]:
    """Send each tensor's change in `TensorsCompared` events, and return the totals and the changes by layer."""
    for checkpoint in (a_checkpoint, b_checkpoint):
        checkpoint.require_values()
    a, b = _align_names(a_checkpoint, b_checkpoint)

    changes = [TensorChange(name, "removed", tensor.shape, None) for name, tensor in a.items() if name not in b]
    changes += [TensorChange(name, "added", None, tensor.shape) for name, tensor in b.items() if name not in a]
    by_file: dict[str, list[str]] = {}
    for name in (name for name in a if name in b):
        if a[name].shape == b[name].shape:
            by_file.setdefault(a[name].file, []).append(name)
        else:
            changes.append(TensorChange(name, "reshaped", a[name].shape, b[name].shape))
    progress = ShardProgress(
        "Comparing", [(file, sum(a[name].size_bytes for name in names)) for file, names in by_file.items()]
    )
    yield progress.plan
    for names in by_file.values():
        yield progress.start()
        for name in names:
            changes.append((yield from _compare_tensors(name, a[name], b[name], progress)))
        yield from progress.finish()

    changes.sort(key=lambda change: natural_key(change.name))
    for start in range(0, len(changes), TENSORS_PER_EVENT):
        yield TensorsCompared(tuple(changes[start : start + TENSORS_PER_EVENT]))
    measured = {change.name: change.relative_change for change in changes if change.relative_change is not None}
    return Difference(a_name, b_name, dict(Counter(change.status for change in changes)), by_layer(measured))


def _align_names(a_checkpoint: Checkpoint, b_checkpoint: Checkpoint) -> tuple[Tensors, Tensors]:
    """Return both checkpoints' tensors under matching names, allowing for formats, prefixes and tied heads."""
    pair = (_borrow_head_counts(a_checkpoint, b_checkpoint), _borrow_head_counts(b_checkpoint, a_checkpoint))
    have_same_naming = (a_checkpoint.naming, a_checkpoint.format) == (b_checkpoint.naming, b_checkpoint.format)
    a, b = (dict((each if have_same_naming else with_transformers_names(each)).by_name) for each in pair)
    for own, other, checkpoint in ((a, b, a_checkpoint), (b, a, b_checkpoint)):
        _add_base_prefix(own, other)
        if checkpoint.config.get("tie_word_embeddings") and llama.HEAD in other and llama.EMBEDDING in own:
            own.setdefault(llama.HEAD, own[llama.EMBEDDING])
    return a, b


def _borrow_head_counts(own: Checkpoint, other: Checkpoint) -> Checkpoint:
    """Return `own` with the numbers of attention heads from `other`, if `own` guessed them and `other` states them.

    Converting the query and key weights to transformers' row order depends on the number of heads, so a wrong guess
    would make equal weights look different.
    """
    keys = ("num_attention_heads", "num_key_value_heads")
    if keys[0] not in own.assumed or keys[0] in other.assumed or not (heads := other.config.get(keys[0])):
        return own
    return replace(own, config=own.config | {key: other.config.get(key) or heads for key in keys})


def _add_base_prefix(own: Tensors, other: Tensors) -> None:
    """Rename tensors in `own` to add a prefix that only `other` has, such as GPT-2's `transformer.`.

    A model that was saved without its head lacks that prefix.
    """
    if other and len(own.keys() & other.keys()) <= 1:
        ((prefix, _),) = Counter(name.partition(".")[0] for name in other).most_common(1)
        if 2 * sum(f"{prefix}.{name}" in other for name in own) > len(own):
            for name in [name for name in own if name not in other]:
                own[f"{prefix}.{name}"] = own.pop(name)


def _compare_tensors(name: str, a: JoinedTensor, b: JoinedTensor, progress: ShardProgress) -> Job[TensorChange]:
    """Compare two tensors of one shape, and measure ‖b − a‖ / ‖a‖ if they differ."""
    are_numbers = is_decodable(a.dtype) and is_decodable(b.dtype)
    norm = distance = 0.0
    equal_blocks, is_same, is_measurable = [], True, are_numbers
    for index, (raw_a, raw_b) in enumerate(zip(raw_blocks(a), raw_blocks(b), strict=True)):
        if a.dtype == b.dtype and np.array_equal(raw_a, raw_b):
            equal_blocks.append(index)  # Its norm is needed only if another block differs.
        elif are_numbers:
            x, y = decode_values(raw_a, a.dtype).astype(np.float64), decode_values(raw_b, b.dtype)
            if not (finite := np.isfinite(x) & np.isfinite(y)).all():
                is_measurable &= np.array_equal(x[~finite], y[~finite], equal_nan=True)
                x, y = x[finite], y[finite]
            norm, distance = math.hypot(norm, safe_norm(x)), math.hypot(distance, 2 * safe_norm(x / 2 - y / 2))
            is_same &= is_measurable and not distance
        else:
            is_same = False
        yield progress.advance(raw_a.nbytes)
    if is_same:
        return TensorChange(name, "same", a.shape, b.shape, 0.0)
    for index, raw in enumerate(raw_blocks(a) if equal_blocks and is_measurable else ()):
        if index in equal_blocks:
            norm = math.hypot(norm, safe_norm(finite_values(decode_values(raw, a.dtype))))
        yield None
    relative = distance / norm if is_measurable and norm else math.inf
    return TensorChange(name, "changed", a.shape, b.shape, relative if math.isfinite(relative) else None)
