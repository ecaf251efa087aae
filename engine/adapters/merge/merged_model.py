"""Describes the tensors and the config of a merged model. The merged values are computed only as they are written."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from weighbridge.engine.adapters.adapter import LoraModule
from weighbridge.engine.adapters.arrays import Floats, LazyArray
from weighbridge.engine.adapters.base.base_model import BaseModel, BaseWeight
from weighbridge.engine.adapters.base.update import WeightUpdate
from weighbridge.engine.adapters.checks.context import AdapterContext
from weighbridge.engine.adapters.checks.rules.vocabulary import resized_weights
from weighbridge.engine.adapters.settings import in_task_head
from weighbridge.engine.api.errors import Unsupported
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.checkpoints.dtypes import BY_NAME
from weighbridge.engine.checkpoints.quantisation import without_quantisation

Weights = dict[str, BaseWeight]
TieGroups = dict[str, list[str]]
"""For each tie owner, the names of all the weights that share its values, its own included."""
RowTransform = Callable[[Callable[[], Iterator[Floats]], int], Iterator[Floats]]
"""Takes a function that reads a stored tensor's row blocks, and the index of its first row. Yields the new blocks."""

_LOGITS_BIAS = "final_logits_bias"  # BART and related models have this vocabulary-sized buffer. PEFT does not save it.


@dataclass(frozen=True, slots=True)
class MergedModel:
    """A merged model's lazy tensors, grouped into the base model's shards, and its config."""

    shards: list[list[LazyArray]]
    config: dict[str, Any]
    changed_names: frozenset[str]
    """The names of the tensors that differ from the base model's."""

    @property
    def tensor_count(self) -> int:
        return sum(map(len, self.shards))

    def size_bytes(self, dtype: str | None) -> int:
        """Return the size of the weights when written in `dtype`, or in their own dtypes if it is None."""
        return sum(array.for_writing(dtype).size_bytes for shard in self.shards for array in shard)


def _cannot_merge(message: str) -> Unsupported:
    return Unsupported(message, remedy="Serve the adapter unmerged, or merge it with PEFT.")


def build_merged_model(context: AdapterContext, *, only_vocabulary: bool = False) -> Job[MergedModel]:
    """Describe the base model with the adapter merged in, or, with `only_vocabulary`, just its resized embeddings."""
    base, resized = context.base, resized_weights(context)
    assert base
    weights = base.weights | {weight.name: weight for weight in context.matched_weights.values()}
    ties: TieGroups = defaultdict(list)
    for weight in weights.values():
        ties[weight.tie_owner].append(weight.name)
    changed = _replaced_by_full_weights(context, weights, ties, only=set(resized) if only_vocabulary else None)
    if not only_vocabulary:
        _insert_token_rows(context, weights, ties, changed)
        for module, weight in context.with_base_weights(context.adapter.modules):
            _apply_update(module, changed.get(weight.name, weight), weights, changed)

    config, arrays = copy.deepcopy(base.checkpoint.config), dict(base.arrays)
    current, stays_tied = weights | changed, True
    owners = dict.fromkeys(weights[name].tie_owner for name in changed)
    for owner in owners:
        stays_tied = stays_tied and (yield from _have_equal_values([current[name] for name in ties[owner]]))
    if not stays_tied:  # That unties all the weights, so the files must also hold those that the adapter leaves alone.
        _set_config_field(config, "tie_word_embeddings", False)
        owners |= {owner: None for owner, names in ties.items() if len(names) > 1 and weights[owner].sources}
    for name in (name for owner in owners for name in ties[owner]):
        is_stored = stays_tied or name not in base.missing_from_files
        _replace_stored_tensors(arrays, current[name], weights[name].sources if is_stored else ())
    for size in set(resized.values()):
        _set_config_field(config, "vocab_size", size)
        if bias := arrays.get(_LOGITS_BIAS):
            resized_bias = bias.transformed(partial(_pad_or_truncate, size=size), (1, size))
            arrays[_LOGITS_BIAS] = replace(resized_bias, dtype=bias.dtype)
    _configure_task_head(config, base, changed)
    if base.is_four_bit:
        config = without_quantisation(config)
    changed_names = frozenset(name for name, array in arrays.items() if array is not base.arrays.get(name))
    return MergedModel(_in_base_shards(arrays, base), config, changed_names)


def _in_base_shards(arrays: dict[str, LazyArray], base: BaseModel) -> list[list[LazyArray]]:
    """Put each tensor in the shard that held it in the base model, and new tensors in the last shard."""
    shards: dict[str, list[LazyArray]] = {shard.name: [] for shard in base.checkpoint.shards}
    for name, array in arrays.items():
        stored = base.checkpoint.by_name.get(name)
        shards[stored.file if stored else base.checkpoint.shards[-1].name].append(array)
    return [shard for shard in shards.values() if shard]


def _replace_stored_tensors(arrays: dict[str, LazyArray], weight: BaseWeight, stored: Sequence[LazyArray]) -> None:
    """Put a changed weight's tensors into `arrays`, in place of those in which the base model's files have it `stored`.

    The weight's own name is used instead if the files did not store the weight, or if they stored it in several tensors
    and it is now one.
    """
    stored_names = [source.name for source in stored]
    if len(weight.sources) not in (1, len(stored_names)):
        raise _cannot_merge(f"{weight.name} is tied to a weight that is stored in pieces, and cannot be untied.")
    names = stored_names if len(stored_names) == len(weight.sources) else [weight.name]
    for name in set(stored_names) - set(names):
        del arrays[name]
    arrays |= {name: replace(source, name=name) for name, source in zip(names, weight.sources, strict=True)}


def _pad_or_truncate(row: Floats, size: int) -> Floats:
    return np.pad(row[:, :size], ((0, 0), (0, max(size - row.shape[1], 0))))


def _set_config_field(config: dict[str, Any], key: str, value: Any) -> None:
    """Set a field in a multimodal config's `text_config`, and at the top level if it belongs there."""
    text_config = config.get("text_config")
    if isinstance(text_config, dict):
        text_config[key] = value
    if key in config or not isinstance(text_config, dict) or key == "tie_word_embeddings":
        config[key] = value


def _configure_task_head(config: dict[str, Any], base: BaseModel, changed: Weights) -> None:
    """If the adapter brings a task head, set the config's architecture, and one label per row of the last layer."""
    heads = (changed[name] for name in base.weights if name in changed and in_task_head(name))
    if base.class_name and (matrices := [weight for weight in heads if len(weight.shape) == 2]):
        config["architectures"] = [base.class_name]
        if len(config.get("id2label") or ()) != (label_count := matrices[-1].shape[0]):
            config["id2label"] = {str(number): f"LABEL_{number}" for number in range(label_count)}
            config["label2id"] = {f"LABEL_{number}": number for number in range(label_count)}


def _replaced_by_full_weights(
    context: AdapterContext, weights: Weights, ties: TieGroups, only: set[str] | None
) -> Weights:
    """Return the base weights that the adapter's full weights replace, limited to the names in `only` if given.

    PEFT copies a module in `modules_to_save`, which unties it. Any other weight is loaded in place, and so also
    replaces the weights that are tied to it.
    """
    assert context.base
    replaced, is_copy = {}, context.adapter.settings.is_in_modules_to_save
    for name, array in sorted(context.adapter.full_weights.items(), key=lambda item: is_copy(item[0])):
        if (weight := context.matched_weights.get(name)) and (only is None or weight.name in only):
            if not weight.sources and context.base.class_name and weight.name not in context.base.missing_from_files:
                raise _cannot_merge(f"The base model stores {weight.name} in a way that Weighbridge cannot write.")
            dtype = weight.sources[0].dtype if weight.sources else BY_NAME[context.base.dtype or "float32"]
            needs_cast = array.dtype != dtype and array.dtype.inf_pattern  # Only floating-point tensors are cast.
            source = replace(array, dtype=dtype, stored=None) if needs_cast else array
            for target in [weight.name] if is_copy(name) else ties[weight.tie_owner]:
                replaced[target] = replace(weights[target], shape=array.shape, sources=(source,))
    return replaced


def _insert_token_rows(context: AdapterContext, weights: Weights, ties: TieGroups, changed: Weights) -> None:
    """Add to `changed` the embeddings, and the weights tied to them, with the trainable tokens' rows replaced."""
    for name, rows in context.adapter.token_rows.items():
        if ids := context.adapter.settings.trainable_token_ids(name):
            for target in ties[context.matched_weights[name].tie_owner]:
                weight = changed.get(target, weights[target])
                changed[target] = _with_rows_transformed(weight, partial(_replace_rows, np.array(ids), rows))


def _replace_rows(
    ids: Floats, new_rows: LazyArray, read_blocks: Callable[[], Iterator[Floats]], start: int
) -> Iterator[Floats]:
    values = new_rows.read()
    for block in map(np.array, read_blocks()):
        in_block = (start <= ids) & (ids < start + len(block))
        block[ids[in_block] - start] = values[in_block]
        start += len(block)
        yield block


def _apply_update(module: LoraModule, weight: BaseWeight, weights: Weights, changed: Weights) -> None:
    """Add to `changed` the weight with the module's update merged in, and its bias if the module has one."""
    if 0 in weight.shape:
        return
    if not module.can_multiply or module.layer_shape != weight.layer_shape:
        raise _cannot_merge(f"{module.path} is a grouped convolution, which Weighbridge cannot merge.")
    changed[weight.name] = _with_rows_transformed(
        weight, lambda read_blocks, start: WeightUpdate(module, weight).merged_blocks(read_blocks, start)
    )
    if bias := module.bias:
        name = f"{weight.path}.bias"
        if not (base_bias := changed.get(name) or weights.get(name)):
            raise _cannot_merge(f"The adapter adds a bias to {module.path}, but the base model's layer has no bias.")
        changed[name] = _with_rows_transformed(
            base_bias, lambda read_blocks, _: (rows + (module.scale or 0) * bias.read() for rows in read_blocks())
        )


def _with_rows_transformed(weight: BaseWeight, transform: RowTransform) -> BaseWeight:
    """Return the weight with `transform` applied lazily to each of the tensors that store it."""
    if not weight.sources:
        raise _cannot_merge(f"The base model lacks {weight.name}, or stores it in a way that Weighbridge cannot write.")

    def transformed(source: LazyArray, start: int) -> LazyArray:
        def blocks() -> Iterator[Floats]:
            return transform(lambda: weight.row_blocks(source), start)

        return LazyArray(source.name, source.shape, source.dtype, blocks)

    starts = np.cumsum([0, *(source.elements // weight.row_length for source in weight.sources)]).tolist()
    return replace(weight, sources=tuple(map(transformed, weight.sources, starts)))


def _have_equal_values(weights: list[BaseWeight]) -> Job[bool]:
    first, *others = (weight.sources[0] for weight in weights)
    for other in others:
        if other.shape != first.shape:
            return False
        for first_block, other_block in zip(first.blocks(), other.blocks(), strict=True):
            yield Status("Comparing the tied embeddings")
            if not np.allclose(first_block.reshape(-1), other_block.reshape(-1), rtol=1e-6, atol=1e-8):
                return False
    return True
