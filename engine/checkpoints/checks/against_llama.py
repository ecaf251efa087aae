"""Compares the tensors of a GGUF, ggml or Meta checkpoint with the model that its header or params.json describes."""

from collections.abc import Iterator
from typing import Any

from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import limits, llama
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.hyperparameters import positive_number
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.util.units import abbreviated_list, format_shape, plural

from . import llama_cpp

_GGML_HEADER = {"vocab_size": "n_vocab", "hidden_size": "n_embd", "num_hidden_layers": "n_layer"}
_REMEDY = "Get the model again from its publisher, or convert it again."


def _implied_shapes(sizes: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """Return the shape of every tensor that a Llama of these sizes has, by transformers' names."""
    width, intermediate, vocabulary = sizes["hidden_size"], sizes["intermediate_size"], sizes["vocab_size"]
    queries, keys = (sizes["head_dim"] * sizes[key] for key in ("num_attention_heads", "num_key_value_heads"))
    layer = {
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "mlp.gate_proj": (intermediate, width),
        "mlp.up_proj": (intermediate, width),
        "mlp.down_proj": (width, intermediate),
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
    }
    layers = range(int(sizes["num_hidden_layers"]))
    head = {} if sizes["tie_word_embeddings"] else {llama.HEAD: (vocabulary, width)}
    outer = {llama.EMBEDDING: (vocabulary, width), "model.norm.weight": (width,), **head}
    return outer | {f"model.layers.{n}.{name}.weight": shape for n in layers for name, shape in layer.items()}


def findings(checkpoint: Checkpoint) -> Iterator[Finding]:
    """Yield findings for missing, unused and misshapen tensors. Other layouts, and broken checkpoints, yield none."""
    yield from llama_cpp.compare_tensors(checkpoint) if checkpoint.naming == "gguf" else _against_llama(checkpoint)


def _against_llama(checkpoint: Checkpoint) -> Iterator[Finding]:
    is_complete = checkpoint.tensors and not any(shard.fault for shard in checkpoint.shards)
    if checkpoint.kind != "model" or checkpoint.naming != "meta" or not is_complete:
        return
    if any(each.has(Trait.INCONSISTENT_SHAPES) for each in checkpoint.findings):
        return
    file, config = checkpoint.shards[0].name, checkpoint.config
    stored = {llama.transformers_name(tensor.name, checkpoint.naming): tensor for tensor in checkpoint.tensors}
    has_only_llama_tensors = all(
        llama.transformers_name(name, checkpoint.naming) or "rope" in name for name in checkpoint.by_name
    )
    if not (
        has_only_llama_tensors
        and config.get("model_type") in ("llama", "mistral")
        and positive_number(config, "num_attention_heads")
    ):
        message = (
            "Names and shapes were not compared with the model's stated sizes. "
            "In this format, Weighbridge can do that only for a standard Llama."
        )
        yield Finding(
            "note",
            Code.CONFIG_UNCHECKED,
            file,
            message,
            "To check it, load it once in the program that it was made for.",
        )
        return
    limits.require_buildable(config, file)
    header = {key: checkpoint.metadata[field] for key, field in _GGML_HEADER.items() if field in checkpoint.metadata}
    implied = _implied_shapes(config | header)
    if header and (unused := [tensor for name, tensor in stored.items() if name and name not in implied]):
        message = (
            f"The header states {plural(header['num_hidden_layers'], 'layer')}, which have no place for "
            f"{abbreviated_list([tensor.name for tensor in unused])}."
        )
        yield Finding("error", Code.TENSORS_UNUSED, file, message, _REMEDY, unused[0].name)
    if missing := sorted(implied.keys() - stored.keys(), key=natural_key):
        names = [llama.native_name(name, checkpoint.naming) for name in missing]
        code = Code.OUTPUT_LAYER_MISSING if missing == [llama.HEAD] else Code.TENSORS_MISSING
        message = (
            f"The checkpoint lacks {plural(len(names), 'tensor')} that a Llama of its size has: "
            f"{abbreviated_list(names)}."
        )
        yield Finding("error", code, file, message, _REMEDY, names[0])
    # A size is zero if it had to be inferred from a tensor that is missing, and such shapes are skipped.
    if wrong := [
        name for name, shape in implied.items() if name in stored and stored[name].shape != shape and all(shape)
    ]:
        tensor = stored[wrong[0]]
        more = f" The shape is also wrong in {plural(len(wrong) - 1, 'more tensor')}." if len(wrong) > 1 else ""
        message = (
            f"{tensor.name} has the shape {format_shape(tensor.shape)}, "
            f"but the model's stated sizes imply {format_shape(implied[wrong[0]])}.{more}"
        )
        yield Finding("error", Code.SHAPE_MISMATCH, tensor.file, message, _REMEDY, tensor.name)
