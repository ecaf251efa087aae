"""Compares the tensors that a GGUF model holds with those that llama.cpp asks for."""

import re
from collections.abc import Collection, Iterator

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.util.units import abbreviated_list, plural

from .architectures import Architecture
from .architectures.architecture import Part, parts_of
from .model import CONVERT_AGAIN, OUTSIDE, Block, GgufModel

_FUSED = {"attn_qkv": {"attn_q", "attn_k", "attn_v"}, "ffn_gate_up_exps": {"ffn_gate_exps", "ffn_up_exps"}}
_ALWAYS_ACCEPTED = {*_FUSED, "rope_freqs", "rope_factors_long", "rope_factors_short", "cls", "cls.output", "cls.norm"}
_MTP_PARTS = parts_of("nextn.eh_proj nextn.enorm nextn.hnorm")
_NEVER_WITHOUT_MTP = ("glm4", "exaone4", "exaone-moe", "bailingmoe2")
_SUFFIX = re.compile(r"\.(bias|scales?|input_scale)$")


def _has_experts(model: GgufModel, block: Block) -> bool | None:
    """Return whether the metadata gives the block experts, or None if it does not say."""
    is_interleaved = model.stated("interleave_moe_layer_step") or model.stated("moe_every_n_layers")
    if is_interleaved or model.is_mtp(block) or not model.stated("expert_count"):
        return None
    return block.number >= (model.stated("leading_dense_block_count") or 0)


def _lacking(parts: list[Part], stored: Collection[str], *, has_experts: bool | None = None) -> set[str]:
    """Return the names that are needed and not stored. Of each part's choices, the closest to what is stored counts."""
    present = set(stored).union(*(names for fused, names in _FUSED.items() if fused in stored))
    lacking: set[str] = set()
    for choices in parts:
        allowed = [choice for choice in choices if ("ffn_down_exps" in choice) == has_experts] or choices
        lacking |= min(allowed, key=lambda choice: (-len(choice.intersection(stored)), len(choice - present))) - present
    return lacking


def _expected_blocks(model: GgufModel, architecture: Architecture) -> dict[Block, list[Part]]:
    stacks = {"blk": architecture.block}
    if architecture.encoder_block:
        stacks = {"enc.blk": architecture.encoder_block, "dec.blk": architecture.block}
    parsed = {stack: parts_of(tensors) for stack, tensors in stacks.items() if tensors}
    blocks = {Block(stack, n): parts for stack, parts in parsed.items() for n in range(model.block_count(stack))}
    if (stored := model.blocks.keys() - {OUTSIDE}) and all(map(model.is_mtp, stored)):  # A draft model, stored apart.
        blocks = {block: parts for block, parts in blocks.items() if model.is_mtp(block)}
    return {block: parts + _MTP_PARTS if model.is_mtp(block) else parts for block, parts in blocks.items()}


def _unused_tensors(model: GgufModel, architecture: Architecture, expected: Collection[Block]) -> list[str]:
    """Return the tensors for which the architecture has no place, apart from those in surplus blocks."""
    lists = (architecture.block, architecture.encoder_block, architecture.outside, architecture.optional)
    names = (name for part in parts_of(" ".join(filter(None, lists))) for choice in part for name in choice)
    accepted = {_SUFFIX.sub("", name) for name in names} | _ALWAYS_ACCEPTED
    accepted |= set() if architecture.is_always_tied else {"output"}
    return [
        tensor.name
        for block in (OUTSIDE, *expected)
        for name, tensor in model.blocks.get(block, {}).items()
        if _SUFFIX.sub("", name) not in accepted and not name.startswith("nextn.")
    ]


def _absent_blocks(model: GgufModel, absent: list[Block]) -> Finding:
    count, names = model.block_count(absent[0].stack), abbreviated_list([*map(str, absent)])
    message = f"{model.key('block_count')} is {count}, but the model has no tensors for {names}."
    if not all(map(model.is_mtp, absent)):
        return Finding(
            "error", Code.TENSORS_MISSING, model.file, message, CONVERT_AGAIN, absent[0].tensor_name("attn_norm")
        )
    is_fatal = model.architecture_name in _NEVER_WITHOUT_MTP
    message += " The metadata promises layers for multi-token prediction (MTP) that were not saved. "
    message += "llama.cpp refuses the model." if is_fatal else "Only recent versions of llama.cpp load it without them."
    remedy = (
        f"Set {model.key('block_count')} to {absent[0].number} and {model.key('nextn_predict_layers')} to 0, with "
        "gguf-set-metadata."
    )
    return Finding("error" if is_fatal else "warning", Code.LAYERS_PROMISED, model.file, message, remedy)


def _surplus_blocks(model: GgufModel, surplus: list[Block]) -> Finding:
    count, names = model.block_count(surplus[0].stack), abbreviated_list([*map(str, surplus)])
    message = (
        f"{model.key('block_count')} is {count}, but the model also has tensors for {names}, so llama.cpp refuses it."
    )
    first = next(iter(model.blocks[surplus[0]].values()))
    return Finding("error", Code.TENSORS_UNUSED, first.file, message, CONVERT_AGAIN, first.name)


def _dropped_biases(model: GgufModel) -> Iterator[str]:
    """Yield the attention biases that a minority of the blocks lack. llama.cpp would silently run without them."""
    for name in ("attn_q", "attn_k", "attn_v"):
        blocks = [block for block, stored in model.blocks.items() if name in stored and not model.is_mtp(block)]
        without = [block for block in blocks if f"{name}.bias" not in model.blocks[block]]
        if 2 * len(without) <= len(blocks):
            yield from (block.tensor_name(f"{name}.bias") for block in without)


def tensor_findings(model: GgufModel, architecture: Architecture) -> Iterator[Finding]:
    """Yield findings for blocks and tensors that are absent, and for those that llama.cpp would not use."""
    expected = _expected_blocks(model, architecture)
    lacking = {OUTSIDE: _lacking(parts_of(architecture.outside), model.blocks[OUTSIDE])}
    for block, parts in expected.items():
        has_experts = None if architecture.has_irregular_experts else _has_experts(model, block)
        lacking[block] = _lacking(parts, model.blocks.get(block, {}), has_experts=has_experts)
    absent = [block for block in expected if lacking[block] and block not in model.blocks]
    missing = {block.tensor_name(name) for block in lacking.keys() - absent for name in lacking[block]}
    unused = _unused_tensors(model, architecture, expected)

    if absent:
        yield _absent_blocks(model, absent)
    elif surplus := sorted(model.blocks.keys() - {OUTSIDE, *expected}):
        yield _surplus_blocks(model, surplus)
    if names := sorted(missing.union(_dropped_biases(model)), key=natural_key):
        message = (
            f"The model lacks {plural(len(names), 'tensor')} that the architecture {model.architecture_name} needs: "
            f"{abbreviated_list(names)}."
        )
        message += f" It holds others that llama.cpp would not use: {abbreviated_list(unused)}." if unused else ""
        code = Code.OUTPUT_LAYER_MISSING if names == ["output.weight"] else Code.TENSORS_MISSING
        yield Finding("error", code, model.file, message, CONVERT_AGAIN, names[0])
    elif unused and not absent:
        message = (
            f"The architecture {model.architecture_name} has no place for {abbreviated_list(unused)}, and llama.cpp "
            "refuses a model with tensors to spare."
        )
        remedy = f"{CONVERT_AGAIN} If it was made for a fork or a later version, load it once in that."
        yield Finding(
            "error", Code.TENSORS_UNUSED, model.checkpoint.by_name[unused[0]].file, message, remedy, unused[0]
        )


def block_warnings(model: GgufModel) -> Iterator[Finding]:
    """Yield a warning if the blocks differ from the stated count, for an architecture whose rules are unknown."""
    stored, count = {block.number for block in model.blocks if block.stack == "blk"}, model.block_count()
    needed = {number for number in range(count) if not model.is_mtp(Block("blk", number))}
    if stored & needed and model.stated("block_count") and (needed - stored or max(stored) >= count):
        message = (
            f"{model.key('block_count')} is {model.stated('block_count')}, but the model has tensors for "
            f"{plural(len(stored), 'block')}, from blk.{min(stored)} to blk.{max(stored)}."
        )
        code = Code.TENSORS_MISSING if needed - stored else Code.TENSORS_UNUSED
        yield Finding("warning", code, model.file, message, "If it does not load, get or convert it again.")
