"""A base model as an adapter meets it: the weights that PEFT would see, and the stored tensors behind each."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from weighbridge.engine.adapters.adapter import Adapter, Features
from weighbridge.engine.adapters.arrays import Array, Floats, Shape
from weighbridge.engine.adapters.formats.recognition import recognise
from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.events import Job
from weighbridge.engine.checkpoints import hyperparameters, llama
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.checks import against_config
from weighbridge.engine.checkpoints.convert.conversion import renamed
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.values import has_numbers
from weighbridge.engine.runtime import helper_processes
from weighbridge.engine.sources.locate import Source, Want, open_source
from weighbridge.engine.util.units import DTYPES

from . import four_bit

_ROW_WISE = (
    "",
    "Force16BytesAlignment",
    "Concatenate 0",
    "MergeModulelist 0",
    "MergeModulelist 0, Concatenate 1",
    "Transpose",
)
_OUT_OF_THE_ORDINARY = re.compile(r"expert|c_attn|language_model")
_EMBEDDING = re.compile(r"(embed_tokens|embeddings?|embd|wte|wpe|shared)\.weight$")


@dataclass(frozen=True, slots=True)
class Weight:
    """The rows of its `sources`, in order, are its own; it has none if they cannot be read so.

    `kind` is linear, head, conv1d, embedding, conv, transposed or other. Weights that are tied have one `owner`.
    """

    name: str
    shape: Shape
    kind: str
    owner: str
    sources: tuple[Array, ...] = ()

    @property
    def path(self) -> str:
        return self.name.removesuffix(".weight")

    @property
    def is_transposed(self) -> bool:
        return self.kind in ("conv1d", "embedding", "transposed")

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:] if self.kind == "conv" else self.shape[-1:])

    @property
    def features(self) -> Features:
        experts = self.shape[0] if len(self.shape) == 3 and self.kind != "conv" else 1
        height = math.prod(self.shape) // max(experts * self.width, 1)
        return Features(experts, *((self.width, height) if self.is_transposed else (height, self.width)))

    def rows(self, source: Array) -> Iterator[Floats]:
        for block in [source.read()] if self.kind == "conv" else source.blocks():
            yield block.reshape(-1, self.width)


@dataclass(frozen=True)
class Base:
    """`aliases` are other names under which PEFT finds a weight. Unless `is_exact`, a name that is absent proves
    nothing, since the adapter and the base name things differently."""

    source: Source
    checkpoint: Checkpoint
    arrays: dict[str, Array]
    weights: dict[str, Weight]
    aliases: dict[str, Weight] = field(default_factory=dict)
    class_name: str | None = None
    is_exact: bool = True
    unstored: frozenset[str] = frozenset()

    @cached_property
    def dtype(self) -> str | None:
        floats = (array for array in self.arrays.values() if array.dtype.name in DTYPES)
        largest = max(floats, key=lambda array: array.elements, default=None)
        return largest.dtype.name if largest else None

    @property
    def is_four_bit(self) -> bool:
        return any(".quant_state.bitsandbytes" in name and name not in self.arrays for name in self.checkpoint.by_name)

    @property
    def vocabulary(self) -> int | None:
        return hyperparameters.from_config(self.checkpoint.config).vocabulary


def open_base(text: str, adapter: Adapter, want: Want) -> Job[Base]:
    source, checkpoint = yield from open_source(text, want)
    if recognise(checkpoint).kind == "adapter":
        message = f"{source.name} is an adapter, not a base model."
        raise BadRequest(message, file=source.path, remedy="Give the model that the adapter was trained on.")
    checkpoint.require_readable()
    is_described = against_config.applies(checkpoint)
    stored = (checkpoint if adapter.format == "gguf" else renamed(checkpoint)).by_name
    is_four_bit = not source.remote and any(".quant_state.bitsandbytes" in name for name in stored)
    arrays = four_bit.dequantised(stored) if is_four_bit else {name: Array.of(each) for name, each in stored.items()}
    is_packed = against_config.is_quantised(checkpoint.config) and not is_four_bit
    base = Base(source, checkpoint, arrays, _as_stored(arrays, adapter), is_exact=not is_packed)
    if is_described and (is_packed or _needs_transformers(base, adapter)):
        base = yield from _as_live(base, adapter, is_packed=is_packed)
    if is_packed and base.class_name is None:  # Packed shapes are not the layers'.
        base = replace(base, weights={})
    if is_packed or source.remote:
        base = replace(base, weights=_without_values(base.weights), aliases=_without_values(base.aliases))
    if adapter.format == "gguf" and checkpoint.naming != "gguf":
        named = ((name, llama.transformers_name(name, "gguf")) for name in adapter.weight_names())
        base = replace(base, aliases={name: base.weights[own] for name, own in named if own in base.weights})
    is_native = checkpoint.naming == "gguf" if adapter.format == "gguf" else adapter.format == "peft" and is_described
    return replace(base, is_exact=base.is_exact and is_native)


def _without_values(weights: dict[str, Weight]) -> dict[str, Weight]:
    return {name: replace(weight, sources=()) for name, weight in weights.items()}


def _as_stored(arrays: dict[str, Array], adapter: Adapter) -> dict[str, Weight]:
    convolutions = {module.weight_name for module in adapter.modules if module.a and len(module.a.shape) > 2}

    def kind(array: Array) -> str:
        if len(array.shape) > 3 or array.name in convolutions:
            return "conv"
        if len(array.shape) != 2 or not array.name.endswith(".weight"):
            return "other"
        if array.name == llama.HEAD:
            return "head"
        is_conv1d = adapter.settings.get("fan_in_fan_out")
        return "embedding" if _EMBEDDING.search(array.name) else "conv1d" if is_conv1d else "linear"

    return {
        name: Weight(name, array.shape, kind(array), name, (array,) if has_numbers(array.dtype) else ())
        for name, array in arrays.items()
    }


def _needs_transformers(base: Base, adapter: Adapter) -> bool:
    """Asking takes seconds, and the files are enough for an adapter on the plain linear layers of a text model."""
    if not adapter.is_peft_lora and adapter.format != "mlx":
        return False
    targets, leaves = adapter.settings.get("target_modules"), {w.path.rpartition(".")[2] for w in base.weights.values()}
    return (
        any(name not in base.weights or base.weights[name].kind != "linear" for name in adapter.weight_names())
        or bool(adapter.settings.get("modules_to_save"))
        or any(map(_OUT_OF_THE_ORDINARY.search, base.weights))
        or (isinstance(targets, list) and not leaves.issuperset(each.rpartition(".")[2] for each in targets))
    )


def _as_live(base: Base, adapter: Adapter, *, is_packed: bool) -> Job[Base]:
    mapping = adapter.config.get("auto_mapping")
    trained_on = mapping.get("base_model_class") if isinstance(mapping, dict) else None
    config = against_config.untuned(base.checkpoint.config)
    question = (config, list(base.arrays), list(adapter.weight_names()), str(adapter.config.get("task_type")))
    with helper_processes.asking(
        "adapters.base.anatomy", (*question, str(trained_on)), "Matching modules with the base"
    ) as wait:
        answer = yield from wait()
    if "weights" not in answer:
        return replace(base, is_exact=False)

    joins: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
    for name, (live, steps, place) in answer["sources"].items():
        joins[live].append((natural_key(re.sub(r"[^.0-9]", "", name.rpartition("experts")[2])), place, name, steps))
    weights = {}
    for name, (shape, kind, owner) in answer["weights"].items():
        own = sorted(joins.get(name, ()))
        sources = tuple(base.arrays[each[2]] for each in own if ", ".join(each[3]) in _ROW_WISE and not is_packed)
        weights[name] = _with_sources(Weight(name, tuple(shape), kind, owner), sources)
    stored = {weight.owner: weight.sources for weight in weights.values() if weight.sources}
    weights = {
        name: replace(each, sources=each.sources or stored.get(each.owner, ())) for name, each in weights.items()
    }

    aliases = {name: weights[live] for name, live in answer["renamed"].items() if live in weights}
    for name, (live, steps, _) in answer["sources"].items():
        if "MergeModulelist 0" in steps and live in weights and not is_packed:  # As adapters had experts before fusion.
            aliases[name] = base.weights[name]
    arrays = base.arrays | {each.name: each for weight in weights.values() for each in weight.sources}
    is_exact = not (is_packed and any("experts" in name for name in answer["renamed"]))
    return replace(
        base,
        arrays=arrays,
        weights=weights,
        aliases=aliases,
        class_name=answer["class"],
        is_exact=is_exact,
        unstored=frozenset(weights.keys() - joins.keys()),
    )


def _with_sources(weight: Weight, sources: tuple[Array, ...]) -> Weight:
    if sum(each.elements for each in sources) != math.prod(weight.shape) or not sources:
        return weight
    first = sources[0]
    if weight.kind == "conv1d" and not first.stored:
        return replace(weight, sources=(four_bit.as_conv1d(first),))
    if len(sources) == 1 and len(first.shape) == 3 and first.shape != weight.shape:  # Experts, stored the other way.
        return replace(
            weight, shape=first.shape, kind="other" if weight.is_transposed else "transposed", sources=sources
        )
    return replace(weight, sources=sources)
