"""Compares the shapes of a GGUF model's tensors with the sizes in its metadata."""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import NamedTuple

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import JoinedTensor
from weighbridge.engine.util.units import format_shape, plural

from .architectures import Architecture
from .architectures.architecture import SHAPES
from .model import CONVERT_AGAIN, GgufModel

_STATED_SIZES = {
    "width": "embedding_length",
    "context": "context_length",
    "feed_forward": "feed_forward_length",
    "heads": "attention.head_count",
    "query_rank": "attention.q_lora_rank",
    "latent_rank": "attention.kv_lora_rank",
    "experts": "expert_count",
    "expert": "expert_feed_forward_length",
    "inner": "ssm.inner_size",
    "kernel": "ssm.conv_kernel",
}
_FULLY_ROTATED = ("llama", "llama-embed", "deci", "falcon")


class Size(NamedTuple):
    """A size that the metadata implies, and the keys that it follows from, each with its value."""

    value: int
    sources: tuple[str, ...]


def _product(first: Size | None, second: Size | None) -> Size | None:
    return first and second and Size(first.value * second.value, first.sources + second.sources)


def _sizes(model: GgufModel, block: int) -> dict[str, Size | None]:
    """Return the sizes that shapes are written in, for one block. A size is None if the metadata does not give it."""

    def stated(key: str, number: int = block) -> Size | None:
        value = model.stated(key, number)
        return None if value is None else Size(value, (f"{model.key(key)} = {value}",))

    def head(kind: str) -> Size | None:
        key = f"attention.{kind}_length"
        if (sliding := stated(f"{key}_swa")) and model.stated("attention.sliding_window_pattern", block):
            is_per_block = model.metadata.types[model.key("attention.sliding_window_pattern")].endswith("[]")
            return sliding if is_per_block or sliding.value == model.stated(key) else None
        width, heads = sizes["width"], stated("attention.head_count", 0)
        implied = Size(width.value // heads.value, heads.sources) if width and heads and heads.value else None
        return stated(f"{key}_mla") or stated(key) or implied

    sizes = {name: stated(key) for name, key in _STATED_SIZES.items()}
    heads, kv_heads = sizes["heads"], stated("attention.head_count_kv")
    if model.key("attention.head_count_kv") not in model.metadata:
        kv_heads = heads and Size(heads.value, (*heads.sources, f"no {model.key('attention.head_count_kv')}"))
    key_head, value_head = head("key"), head("value")
    queries, keys, values = _product(heads, key_head), _product(kv_heads, key_head), _product(kv_heads, value_head)
    embedding, feed_forward = model.embedding, sizes["feed_forward"]
    rows = Size(embedding.shape[0], (f"the {embedding.shape[0]} rows of {embedding.name}",)) if embedding else None
    shared_expert = stated("expert_shared_feed_forward_length")
    if model.architecture and "expert_shared_count" in model.architecture.keys:
        shared_expert = _product(sizes["expert"], stated("expert_shared_count"))
    return sizes | {
        "halved": feed_forward and feed_forward._replace(value=feed_forward.value // 2),
        "kv_heads": kv_heads,
        "head": key_head,
        "queries": queries,
        "keys": keys,
        "values": values,
        "attended": _product(heads, value_head),
        "qkv": queries
        and keys
        and values
        and Size(queries.value + keys.value + values.value, queries.sources + keys.sources + values.sources),
        "shared_expert": shared_expert,
        "vocabulary": rows,
    }


def _expected_shape(name: str, architecture: Architecture, sizes: dict[str, Size | None]) -> list[Size | None] | None:
    module = name.removesuffix(".bias")
    if not (shape := architecture.shapes.get(module) or SHAPES.get(module)):
        return None
    expected = [
        _product(Size(int(factor or 1), ()), sizes.get(size)) for factor, size in re.findall(r"(?:(\d)\*)?(\S+)", shape)
    ]
    return expected if module == name or "norm" in module else expected[:-1]


def _fits(shape: Sequence[int], expected: Sequence[Size | None]) -> bool:
    """Return whether the shape is the expected one. ggml pads every shape with leading ones, so they do not count."""
    significant = list(dropwhile(lambda size: size == 1, shape))
    padded = [1] * (len(expected) - len(significant)) + significant
    return len(padded) == len(expected) and all(
        not size or size.value == actual for size, actual in zip(expected, padded, strict=True)
    )


def _mismatch(tensor: JoinedTensor, expected: list[Size | None], more: int) -> Finding:
    known = [size for size in expected if size]
    pairs = zip(reversed(expected), reversed(tensor.shape), strict=False)
    wrong = [size for size, actual in pairs if size and size.value != actual] or known
    sources = " and ".join(dict.fromkeys(source for size in wrong for source in size.sources))
    implied = ", ".join(str(size.value) if size else "any" for size in expected)
    message = f"{tensor.name} has the shape {format_shape(tensor.shape)}, but llama.cpp expects [{implied}]"
    message += f", from {sources}." if sources else "."
    message += f" The shape is also wrong in {plural(more, 'more tensor')}." if more else ""
    return Finding("error", Code.SHAPE_MISMATCH, tensor.file, message, CONVERT_AGAIN, tensor.name)


def shape_findings(model: GgufModel, architecture: Architecture) -> Iterator[Finding]:
    """Yield one error for all the tensors whose shapes contradict the metadata, or else one for a wrong rotary size."""
    wrong = []
    for block, tensors in sorted(model.blocks.items()):
        if block.stack and (block.number >= model.block_count(block.stack) or model.is_mtp(block)):
            continue
        sizes = _sizes(model, block.number)
        for name, tensor in tensors.items():
            if (expected := _expected_shape(name, architecture, sizes)) and not _fits(tensor.shape, expected):
                wrong.append((tensor, expected))
    head, rotated = _sizes(model, 0)["head"], model.stated("rope.dimension_count")
    if wrong:
        yield _mismatch(*wrong[0], more=len(wrong) - 1)
    elif model.architecture_name in _FULLY_ROTATED and head and rotated not in (None, head.value):
        message = (
            f"{model.key('rope.dimension_count')} is {rotated}, but llama.cpp needs it to be a head's size, "
            f"{head.value}."
        )
        yield Finding("error", Code.BAD_METADATA, model.file, message, CONVERT_AGAIN)
