"""Opens a base model, and works out which of its weights an adapter's names refer to."""

import math
import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.adapters.arrays import LazyArray
from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.events import Job
from weighbridge.engine.checkpoints import llama
from weighbridge.engine.checkpoints.adapter_detection import with_detected_kind
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.checks import against_config
from weighbridge.engine.checkpoints.convert.conversion import with_transformers_names
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.quantisation import is_quantised
from weighbridge.engine.checkpoints.values import is_decodable
from weighbridge.engine.runtime import helper_processes
from weighbridge.engine.sources.address import DownloadScope
from weighbridge.engine.sources.locate import Source, open_source

from . import four_bit
from .base_model import BaseModel, BaseWeight, WeightKind

_TRANSPOSE_EXPERTS = "Transpose 1 2"
_READABLE_CONVERSIONS = (
    "",
    "Force16BytesAlignment",
    "Concatenate 0",
    "MergeModulelist 0",
    "MergeModulelist 0, Concatenate 1",
    _TRANSPOSE_EXPERTS,
    f"{_TRANSPOSE_EXPERTS} if needed",
)
"""The conversions that transformers applies on loading, after which a weight can still be read from its stored rows."""
_UNUSUAL_WEIGHT = re.compile(r"expert|c_attn|c_fc|language_model")
"""Matches the weights of MoE, GPT-2 and multimodal models, whose stored names or layouts need transformers."""
_EMBEDDING = re.compile(r"(embed_tokens|embeddings?|embd|wte|wpe|shared)\.weight$")


def open_base(address: str, adapter: Adapter, want: DownloadScope) -> Job[BaseModel]:
    """Open the base model at a path or Hub address. `want` says how much of a Hub model to download."""
    source, checkpoint = yield from open_source(address, want)
    return (yield from base_from_checkpoint(source, checkpoint, adapter))


def base_from_checkpoint(
    source: Source, checkpoint: Checkpoint, adapter: Adapter, *, whole: bool = False
) -> Job[BaseModel]:
    """Describe a checkpoint that is already open as the base model of `adapter`.

    With `whole`, a multimodal model is described in full, even if the adapter was made for its language model alone.
    """
    if with_detected_kind(checkpoint).kind == "adapter":
        message = f"{source.name} is an adapter, not a base model."
        raise BadRequest(message, file=source.path, remedy="Give the model that the adapter was trained on.")
    checkpoint.require_readable()
    is_transformers_model = against_config.applies(checkpoint)
    stored = (checkpoint if adapter.format == "gguf" else with_transformers_names(checkpoint)).by_name
    is_four_bit = not source.remote and any(".quant_state.bitsandbytes" in name for name in stored)
    if is_four_bit:
        arrays = four_bit.dequantised(stored)
    else:
        arrays = {name: LazyArray.from_stored(tensor) for name, tensor in stored.items()}
    is_packed = is_quantised(checkpoint) and not is_four_bit  # Quantised, and left that way.
    base = BaseModel(source, checkpoint, arrays, _weights_from_files(arrays, adapter), has_exact_names=not is_packed)
    if is_transformers_model and (is_packed or _needs_transformers(base, adapter)):
        base = yield from _with_loaded_weights(base, adapter, is_packed=is_packed, whole=whole)
    if is_packed and base.class_name is None:  # A packed tensor's shape is not its layer's shape.
        base = replace(base, weights={})
    if is_packed or source.remote:
        base = replace(base, weights=_without_sources(base.weights), aliases=_without_sources(base.aliases))
    if adapter.format == "gguf" and checkpoint.naming != "gguf":
        names = ((name, llama.transformers_name(name, "gguf")) for name in adapter.weight_names())
        base = replace(base, aliases={name: base.weights[loaded] for name, loaded in names if loaded in base.weights})
    if adapter.format == "gguf":
        has_same_naming = checkpoint.naming == "gguf"
    else:
        has_same_naming = adapter.format == "peft" and is_transformers_model
    return replace(base, has_exact_names=base.has_exact_names and has_same_naming)


def _without_sources(weights: dict[str, BaseWeight]) -> dict[str, BaseWeight]:
    return {name: replace(weight, sources=()) for name, weight in weights.items()}


def _weights_from_files(arrays: dict[str, LazyArray], adapter: Adapter) -> dict[str, BaseWeight]:
    """Treat each stored tensor as one weight, and infer its kind from its name and shape."""
    convolutions = {module.weight_name for module in adapter.modules if module.a and len(module.a.shape) > 2}

    def kind(array: LazyArray) -> WeightKind:
        if len(array.shape) > 3 or array.name in convolutions:
            return "conv"
        if len(array.shape) != 2 or not array.name.endswith(".weight"):
            return "other"
        if array.name == llama.HEAD:
            return "head"
        if _EMBEDDING.search(array.name):
            return "embedding"
        return "conv1d" if adapter.settings.get("fan_in_fan_out") else "linear"

    return {
        name: BaseWeight(name, array.shape, kind(array), name, (array,) if is_decodable(array.dtype) else ())
        for name, array in arrays.items()
    }


def _needs_transformers(base: BaseModel, adapter: Adapter) -> bool:
    """Return whether transformers must build the base model before the adapter's names can be matched to its weights.

    Importing transformers takes seconds. It is not needed for an adapter on the ordinary linear layers of a text model,
    where the tensor names in the base model's files are enough.
    """
    if not adapter.is_peft_lora and adapter.format != "mlx":
        return False
    targets = adapter.settings.get("target_modules")
    module_names = {weight.path.rpartition(".")[2] for weight in base.weights.values()}
    return (
        any(name not in base.weights or base.weights[name].kind != "linear" for name in adapter.weight_names())
        or any(each.layer_shape != base.weights[each.weight_name].layer_shape for each in adapter.valid_modules)
        or bool(
            adapter.settings.get("modules_to_save") or adapter.settings.get("fan_in_fan_out") or adapter.extra_files
        )
        or any(map(_UNUSUAL_WEIGHT.search, base.weights))
        or (isinstance(targets, list) and not module_names.issuperset(each.rpartition(".")[2] for each in targets))
    )


def _with_loaded_weights(base: BaseModel, adapter: Adapter, *, is_packed: bool, whole: bool) -> Job[BaseModel]:
    """Replace the weights inferred from the files with those of the model that transformers would load."""
    structure = yield from _ask_for_structure(base, adapter, whole=whole)
    if "weights" not in structure:
        return replace(base, has_exact_names=False)

    stored_by_weight: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
    for stored_name, (name, steps, position) in structure["sources"].items():
        expert_order = natural_key(re.sub(r"[^.0-9]", "", stored_name.rpartition("experts")[2]))
        stored_by_weight[name].append((expert_order, position, stored_name, ", ".join(steps)))
    weights = {}
    for name, (shape, kind, tie_owner) in structure["weights"].items():
        sources = tuple(
            base.arrays[stored_name]
            for _, _, stored_name, conversion in sorted(stored_by_weight.get(name, ()))
            if conversion in _READABLE_CONVERSIONS and not is_packed
        )
        is_transposed = any(conversion == _TRANSPOSE_EXPERTS for *_, conversion in stored_by_weight.get(name, ()))
        weight = BaseWeight(name, tuple(shape), kind, tie_owner)
        weights[name] = _with_sources(weight, sources, is_transposed=is_transposed)
    tied_sources = {weight.tie_owner: weight.sources for weight in weights.values() if weight.sources}
    weights = {
        name: replace(weight, sources=weight.sources or tied_sources.get(weight.tie_owner, ()))
        for name, weight in weights.items()
    }

    aliases = {old_name: weights[name] for old_name, name in structure["renamed"].items() if name in weights}
    for stored_name, (name, steps, _) in structure["sources"].items():
        # Adapters from before transformers fused the experts name each expert's weight as it is stored.
        if "MergeModulelist 0" in steps and name in weights and not is_packed:
            aliases[stored_name] = base.weights[stored_name]
    return replace(
        base,
        arrays=base.arrays | {source.name: source for weight in weights.values() for source in weight.sources},
        weights=weights,
        aliases=aliases,
        class_name=structure["class"],
        has_exact_names=not (is_packed and any("experts" in name for name in structure["renamed"])),
        missing_from_files=frozenset(weights.keys() - stored_by_weight.keys()),
        is_text_part=structure["is_text_part"],
    )


def _ask_for_structure(base: BaseModel, adapter: Adapter, *, whole: bool) -> Job[dict[str, Any]]:
    """Run `model_structure` in a helper process. The answer has no "weights" if transformers cannot build the model."""
    auto_mapping = adapter.config.get("auto_mapping")
    trained_class = auto_mapping.get("base_model_class") if isinstance(auto_mapping, dict) else None
    config, task = against_config.buildable_config(base.checkpoint.config), adapter.config.get("task_type")
    names = [*adapter.weight_names(), *(name for file in adapter.extra_files for name in file.weights)]
    arguments = (config, list(base.arrays), names, str(task), str(trained_class), not whole)
    status = "Matching the adapter's modules to the base model"
    with helper_processes.ask_helper("adapters.base.model_structure", arguments, status) as wait:
        return (yield from wait())


def _with_sources(weight: BaseWeight, sources: tuple[LazyArray, ...], *, is_transposed: bool) -> BaseWeight:
    """Return `weight` with `sources` recorded as the stored tensors that hold its values.

    The weight is returned unchanged if the tensors' total number of values differs from the weight's.
    `is_transposed` says that the experts are stored transposed, which their shape does not show if they are square.
    """
    if sum(source.elements for source in sources) != math.prod(weight.shape) or not sources:
        return weight
    first = sources[0]
    if weight.kind == "conv1d" and not first.stored:
        return replace(weight, sources=(four_bit.as_conv1d(first),))
    if len(sources) == 1 and len(first.shape) == 3 and (is_transposed or first.shape != weight.shape):
        kind: WeightKind = "other" if weight.is_transposed else "transposed"
        return replace(weight, shape=first.shape, kind=kind, sources=sources)
    return replace(weight, sources=sources)
