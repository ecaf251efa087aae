"""Checks that a GGUF model has the keys that llama.cpp reads, with the types and the ranges that it insists on."""

from collections.abc import Iterator

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.util.units import abbreviated_list

from .architectures import Architecture
from .architectures.architecture import LAYER_NORM, RMS_NORM
from .model import CONVERT_AGAIN, GgufModel

_MAX_BLOCKS = 512  # LLAMA_MAX_LAYERS
_ALWAYS_NEEDED = ("context_length", "embedding_length", "block_count")
# llama.cpp takes these for zero if they are absent, and then refuses the tensors that they measure.
_NEEDED_FOR_TENSOR = {
    "ffn_down": ("feed_forward_length",),
    "attn_output": ("attention.head_count",),
    "attn_o": ("attention.head_count",),
    "ffn_down_exps": ("expert_count", "expert_used_count"),
}
_PER_BLOCK = ("feed_forward_length", "attention.head_count", "attention.head_count_kv", "expert_used_count")
_COUNTS = (
    *_ALWAYS_NEEDED,
    "expert_count",
    "pooling_type",
    "attention.key_length",
    "attention.value_length",
    "rope.dimension_count",
    "rope.scaling.original_context_length",
)
_TYPES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_COUNTS, ("u32",)),
    **dict.fromkeys(_PER_BLOCK, ("u32", "u32[]", "i32[]")),
    **dict.fromkeys(("rope.freq_base", "rope.scaling.factor", "rope.scaling.attn_factor"), ("f32",)),
    **dict.fromkeys(("attention.causal", "rope.scaling.finetuned"), ("bool",)),
    "rope.scaling.type": ("string",),
}
_FILE_TYPES = {"general.name": ("string",), "split.count": ("u16",)}


def bad_metadata(model: GgufModel, message: str) -> Finding:
    return Finding("error", Code.BAD_METADATA, model.file, message, CONVERT_AGAIN)


def wrong_types(model: GgufModel, accepted: dict[str, tuple[str, ...]]) -> Iterator[Finding]:
    """Yield one error for all the keys that are present with a type other than those accepted."""
    types = model.metadata.types
    wrong = [
        f"{key} is {types[key]} and not {names[0]}"
        for key, names in accepted.items()
        if types.get(key, names[0]) not in names
    ]
    if wrong:
        yield bad_metadata(model, f"llama.cpp refuses a key of the wrong type: {abbreviated_list(wrong)}.")


def _bad_values(model: GgufModel) -> Iterator[str]:
    """Describe each value that llama.cpp refuses whatever the tensors are."""
    blocks, experts = model.stated("block_count"), model.stated("expert_count")
    if blocks is not None and not 0 < blocks <= _MAX_BLOCKS:
        yield f"{model.key('block_count')} is {blocks:,}, but llama.cpp needs from 1 to {_MAX_BLOCKS} blocks."
    elif blocks:
        lists = [model.key(key) for key in _PER_BLOCK if model.metadata.types.get(model.key(key), "").endswith("[]")]
        if uneven := [key for key in lists if model.metadata[key].count != blocks]:
            count = model.metadata[uneven[0]].count
            yield f"{uneven[0]} has {count:,} entries, but llama.cpp needs one for each of the {blocks} blocks."
    if experts and model.stated("expert_used_count") is not None:
        used = max(model.stated("expert_used_count", block) or 0 for block in range(model.block_count() or 1))
        if not 0 < used <= experts:
            yield f"{model.key('expert_used_count')} is {used:,}, but it must be from 1 to the {experts:,} experts."
    scaling = model.metadata.get(model.key("rope.scaling.type"))
    if isinstance(scaling, str) and scaling not in ("none", "linear", "yarn", "longrope"):
        yield f"{model.key('rope.scaling.type')} is {scaling[:40]!r}, which llama.cpp does not know."


def key_findings(model: GgufModel, architecture: Architecture) -> Iterator[Finding]:
    """Yield errors for the architecture's keys that are absent, have the wrong type, or have an impossible value."""
    stored = {name for tensors in model.blocks.values() for name in tensors}
    implied = [key for name, keys in _NEEDED_FOR_TENSOR.items() if name in stored for key in keys]
    needed = dict.fromkeys((*_ALWAYS_NEEDED, *architecture.keys.split(), *implied))
    if missing := [model.key(key) for key in needed if model.key(key) not in model.metadata]:
        yield bad_metadata(model, f"The metadata lacks {abbreviated_list(missing)}, so llama.cpp refuses the model.")
    types = _TYPES | {key: ("f32",) for key in (RMS_NORM, LAYER_NORM, "logit_scale") if key in needed}
    types |= {key: ("u32",) for key in needed if key.startswith("ssm.")}
    yield from wrong_types(model, {model.key(key): names for key, names in types.items()} | _FILE_TYPES)
    yield from (bad_metadata(model, message) for message in _bad_values(model))
