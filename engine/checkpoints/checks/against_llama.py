"""Compares a GGUF, ggml or Meta set with the Llama that its header or its params.json describes."""

from collections.abc import Iterator

from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import limits, llama
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.hyperparameters import positive
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.util.units import format_shape, plural, some_of

_IN_GGUF = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_key_value_heads": "attention.head_count_kv",
}
_REMEDY = "Get the model again from its publisher, or convert it again."


def _implied(checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
    sizes = checkpoint.config | {
        key: stated for key, own in _IN_GGUF.items() if (stated := positive(checkpoint.metadata, f"llama.{own}"))
    }
    width, inner, tokens = sizes["hidden_size"], sizes["intermediate_size"], sizes["vocab_size"]
    queries, keys = (sizes["head_dim"] * sizes[key] for key in ("num_attention_heads", "num_key_value_heads"))
    layer = {
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
    }
    layers = range(int(sizes["num_hidden_layers"]))
    head = {} if sizes["tie_word_embeddings"] else {llama.HEAD: (tokens, width)}
    outer = {llama.EMBEDDING: (tokens, width), "model.norm.weight": (width,), **head}
    return outer | {f"model.layers.{n}.{name}.weight": shape for n in layers for name, shape in layer.items()}


def findings(checkpoint: Checkpoint) -> Iterator[Finding]:
    is_whole = checkpoint.tensors and not any(part.fault for part in checkpoint.parts)
    if checkpoint.kind != "model" or checkpoint.naming not in ("meta", "gguf") or not is_whole:
        return
    if any(each.has(Trait.INCONSISTENT_SHAPES) for each in checkpoint.findings):
        return
    file, config = checkpoint.parts[0].name, checkpoint.config
    stored = {llama.transformers_name(tensor.name, checkpoint.naming): tensor for tensor in checkpoint.tensors}
    is_plain = all(llama.transformers_name(name, checkpoint.naming) or "rope" in name for name in checkpoint.by_name)
    if not (is_plain and config.get("model_type") in ("llama", "mistral") and positive(config, "num_attention_heads")):
        message = "Names and shapes were not compared with the stated sizes: in this format, that takes a plain Llama."
        yield Finding("note", Code.CONFIG_UNCHECKED, file, message, "Load it once in the program that it is for.")
        return
    limits.require_buildable(config, file)
    implied = _implied(checkpoint)
    if missing := sorted(implied.keys() - stored.keys(), key=natural_key):
        own = [llama.own_name(name, checkpoint.naming) for name in missing]
        code = Code.OUTPUT_LAYER_MISSING if missing == [llama.HEAD] else Code.TENSORS_MISSING
        message = f"It lacks {plural(len(own), 'tensor')} that a Llama of its size has: {some_of(own)}."
        yield Finding("error", code, file, message, _REMEDY, own[0])
    # A size that only a missing tensor could have told is zero.
    if wrong := [
        name for name, shape in implied.items() if name in stored and stored[name].shape != shape and all(shape)
    ]:
        tensor, more = stored[wrong[0]], f" So do {len(wrong) - 1:,} more." * (len(wrong) > 1)
        message = (
            f"{tensor.name} is {format_shape(tensor.shape)}, and differs from the {format_shape(implied[wrong[0]])} "
            f"that the stated sizes imply.{more}"
        )
        yield Finding("error", Code.SHAPE_MISMATCH, tensor.file, message, _REMEDY, tensor.name)
