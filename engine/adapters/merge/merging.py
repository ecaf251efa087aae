"""The tensors and the config of a base with an adapter merged in. Nothing is computed until it is written."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from weighbridge.engine.adapters.adapter import Module
from weighbridge.engine.adapters.arrays import Array, Floats
from weighbridge.engine.adapters.base.base_model import Base, Weight
from weighbridge.engine.adapters.base.update import Update
from weighbridge.engine.adapters.checks.case import Case
from weighbridge.engine.adapters.checks.rules.vocabulary import resized
from weighbridge.engine.adapters.settings import TASK_HEADS
from weighbridge.engine.api.errors import Unsupported
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.checkpoints.dtypes import BY_NAME

_LOGITS_BIAS = "final_logits_bias"  # BART and its kin have one, which PEFT does not save.


@dataclass(frozen=True, slots=True)
class Merged:
    """`arrays` are by the base's part that each belongs in."""

    arrays: list[list[Array]]
    config: dict[str, Any]
    changed: frozenset[str]


def _refusal(message: str, remedy: str = "Serve it unmerged, or merge it with PEFT.") -> Unsupported:
    return Unsupported(message, remedy=remedy)


def merge(case: Case, base: Base, *, only_vocabulary: bool = False) -> Job[Merged]:
    """With `only_vocabulary`, the base just takes the adapter's resized embeddings."""
    weights = base.weights | {weight.name: weight for weight in case.matched.values()}
    ties = defaultdict(list)
    for weight in weights.values():
        ties[weight.owner].append(weight.name)
    new = _with_saved(case, weights, ties, only=set(resized(case)) if only_vocabulary else None)
    if not only_vocabulary:
        _put_token_rows(case, weights, ties, new)
        for module, weight in case.fitted(case.adapter.modules):
            new |= _updated(module, new.get(weight.name, weight), new, weights)

    config, arrays = copy.deepcopy(base.checkpoint.config), dict(base.arrays)
    for owner in dict.fromkeys(weights[name].owner for name in new):
        group = [new.get(name, weights[name]) for name in ties[owner]]
        if not (stays_tied := (yield from _are_equal(group))):
            _set(config, "tie_word_embeddings", False)
        for weight in group:
            _store(weight, weights, arrays, stays_tied=stays_tied)
    for size in set(resized(case).values()):
        _set(config, "vocab_size", size)
        if bias := arrays.get(_LOGITS_BIAS):
            arrays[_LOGITS_BIAS] = replace(bias.changed(partial(_resized, size=size), (1, size)), dtype=bias.dtype)
    _name_the_head(config, base, new)
    if base.is_four_bit:
        config.pop("quantization_config", None)

    parts: dict[str, list[Array]] = {part.name: [] for part in base.checkpoint.parts}
    for name, array in arrays.items():
        stored_tensor = base.checkpoint.by_name.get(name)
        parts[stored_tensor.file if stored_tensor else base.checkpoint.parts[-1].name].append(array)
    changed = frozenset(name for name, array in arrays.items() if array is not base.arrays.get(name))
    return Merged([own for own in parts.values() if own], config, changed)


def _store(weight: Weight, before: dict[str, Weight], arrays: dict[str, Array], *, stays_tied: bool) -> None:
    """Under the names that it was stored by, or its own if it had none or is now in one piece."""
    stored, owners = ([each.name for each in before[name].sources] for name in (weight.name, weight.owner))
    if not stays_tied and weight.name != weight.owner and stored == owners:
        stored = []  # It was left out for being tied.
    names = stored if len(stored) == len(weight.sources) else [weight.name]
    for name in set(stored) - set(names):
        del arrays[name]
    arrays |= {name: replace(each, name=name) for name, each in zip(names, weight.sources, strict=True)}


def _resized(row: Floats, size: int) -> Floats:
    return np.pad(row[:, :size], ((0, 0), (0, max(size - row.shape[1], 0))))


def _set(config: dict[str, Any], key: str, value: Any) -> None:
    inner = config.get("text_config")
    if isinstance(inner, dict):
        inner[key] = value
    if key in config or not isinstance(inner, dict) or key == "tie_word_embeddings":
        config[key] = value


def _name_the_head(config: dict[str, Any], base: Base, new: dict[str, Weight]) -> None:
    """An adapter for classification brings a head, whose last layer has a row for each label."""
    named = (new[name] for name in base.weights if name in new and not TASK_HEADS.isdisjoint(name.split(".")))
    if base.class_name and (heads := [weight for weight in named if len(weight.shape) == 2]):
        config["architectures"] = [base.class_name]
        if len(config.get("id2label") or ()) != (labels := heads[-1].shape[0]):
            config["id2label"] = {str(number): f"LABEL_{number}" for number in range(labels)}
            config["label2id"] = {f"LABEL_{number}": number for number in range(labels)}


def _with_saved(
    case: Case, weights: dict[str, Weight], ties: dict[str, list[str]], only: set[str] | None
) -> dict[str, Weight]:
    """A module in modules_to_save is a copy. Any other is loaded over the base's, and so over what is tied to it."""
    assert case.base
    new, settings = {}, case.adapter.settings
    for name, array in sorted(case.adapter.saved.items(), key=lambda item: settings.saves(item[0])):
        if (weight := case.matched.get(name)) and (only is None or weight.name in only):
            dtype = weight.sources[0].dtype if weight.sources else BY_NAME[case.base.dtype or "float32"]
            saved = (
                array if array.dtype == dtype or not array.dtype.inf_bits else replace(array, dtype=dtype, stored=None)
            )
            for each in [weight.name] if settings.saves(name) else ties[weight.owner]:
                new[each] = replace(weights[each], shape=array.shape, sources=(saved,))
    return new


def _put_token_rows(case: Case, weights: dict[str, Weight], ties: dict[str, list[str]], new: dict[str, Weight]) -> None:
    for name, rows in case.adapter.token_rows.items():
        if ids := case.adapter.settings.token_ids(name.removesuffix(".weight")):
            for each in ties[case.matched[name].owner]:
                weight = new.get(each, weights[each])
                new[each] = _mapped(weight, _replacing(np.array(ids), rows))


RowMap = Callable[[Callable[[], Iterator[Floats]], int], Iterator[Floats]]
"""From a way to read a source's rows, and the number of its first, to the new rows."""


def _replacing(ids: Floats, rows: Array) -> RowMap:
    def replaced(blocks: Callable[[], Iterator[Floats]], start: int) -> Iterator[Floats]:
        values = rows.read()
        for block in map(np.array, blocks()):
            here = (start <= ids) & (ids < start + len(block))
            block[ids[here] - start] = values[here]
            start += len(block)
            yield block

    return replaced


def _updated(module: Module, weight: Weight, new: dict[str, Weight], weights: dict[str, Weight]) -> dict[str, Weight]:
    if not module.can_multiply or module.features != weight.features:
        raise _refusal(f"{module.path} is a grouped convolution, which Weighbridge cannot merge.")
    changed = {weight.name: _mapped(weight, lambda blocks, start: Update(module, weight).applied(blocks, start))}
    if bias := module.bias:
        if not (own := new.get(name := f"{weight.path}.bias") or weights.get(name)):
            raise _refusal(f"The adapter adds a bias to {module.path}, and the base has none there to take it.")
        changed[name] = _mapped(own, lambda blocks, _: (rows + (module.scale or 0) * bias.read() for rows in blocks()))
    return changed


def _mapped(weight: Weight, change: RowMap) -> Weight:
    if not weight.sources:
        raise _refusal(f"The base lacks {weight.name}, or stores it in a layout that Weighbridge cannot write back.")

    def mapped(source: Array, start: int) -> Array:
        def blocks() -> Iterator[Floats]:
            return change(lambda: weight.rows(source), start)

        return Array(source.name, source.shape, source.dtype, blocks)

    starts = np.cumsum([0, *(source.elements // weight.width for source in weight.sources)]).tolist()
    return replace(weight, sources=tuple(map(mapped, weight.sources, starts)))


def _are_equal(group: list[Weight]) -> Job[bool]:
    first, *others = (weight.sources[0] for weight in group)
    for other in others:
        if other.shape != first.shape:
            return False
        for ours, theirs in zip(first.blocks(), other.blocks(), strict=True):
            yield Status("Comparing the tied embeddings")
            if not np.allclose(ours.reshape(-1), theirs.reshape(-1), rtol=1e-6, atol=1e-8):
                return False
    return True
