"""Generates the sample's model: a small Llama with random weights, its tokenizer, and a text to score."""

from itertools import chain, islice, product
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save
from tokenizers.pre_tokenizers import ByteLevel

from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.checkpoints.convert.vocabulary import Vocabulary
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.writing.shards import shard_names, write_json
from weighbridge.engine.writing.tokenizer import write_tokenizer

Tensors = dict[str, NDArray[Any]]

TEXT_FILE = "sample.txt"
_TEXT = """\
A weighbridge is a scale set into the road. A lorry drives on, stops, and is weighed with all that it carries. It is
weighed again when it leaves empty, and the difference is the load.

This model has random weights, so it has learned nothing about lorries or about English. Its perplexity on this text
is near the size of its vocabulary, and what it writes is noise. A trained model scores far lower, and a good adapter
lowers the score further on text like that which it was trained on.
"""
LAYERS, _HIDDEN, _INTERMEDIATE, _VOCAB_SIZE, _HEADS, _KV_HEADS = 8, 384, 1536, 2048, 6, 2
_SHARDS = 4
PROJECTION_SHAPES = {
    "self_attn.q_proj": (_HIDDEN, _HIDDEN),
    "self_attn.k_proj": (_HIDDEN // _HEADS * _KV_HEADS, _HIDDEN),
    "self_attn.v_proj": (_HIDDEN // _HEADS * _KV_HEADS, _HIDDEN),
    "self_attn.o_proj": (_HIDDEN, _HIDDEN),
    "mlp.gate_proj": (_INTERMEDIATE, _HIDDEN),
    "mlp.up_proj": (_INTERMEDIATE, _HIDDEN),
    "mlp.down_proj": (_HIDDEN, _INTERMEDIATE),
}
MODEL_FIELDS = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_act": "silu",
    "hidden_size": _HIDDEN,
    "intermediate_size": _INTERMEDIATE,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": _HEADS,
    "num_key_value_heads": _KV_HEADS,
    "vocab_size": _VOCAB_SIZE,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": False,
}


def _make_vocabulary() -> Vocabulary:
    """Make a byte-level vocabulary, which covers any text, and fill it up with runs of two and three letters."""
    first = "Ġ" + ascii_lowercase  # A byte-level vocabulary writes a space as Ġ.
    runs = chain(product(first, ascii_lowercase), product(first, ascii_lowercase, ascii_lowercase))
    tokens = chain(("<unk>", "<s>", "</s>"), sorted(ByteLevel.alphabet()), map("".join, runs))
    return Vocabulary(list(islice(tokens, _VOCAB_SIZE)), pre_tokenizer="gpt-2")


def random_weights(random: np.random.Generator, *shape: int) -> NDArray[np.float32]:
    """Draw normal values with a standard deviation of 0.02, as transformers initialises a Llama."""
    return random.standard_normal(shape, np.float32) * np.float32(0.02)


def write_model(folder: Path, random: np.random.Generator) -> Job[None]:
    """Write the model's shards, index, config, tokenizer and sample text into a folder."""
    weight_map: dict[str, str] = {}
    total_bytes = 0
    for shard, file in enumerate(shard_names(_SHARDS)):
        yield Status("Writing the sample")
        tensors: Tensors = {}
        if shard == 0:
            tensors["model.embed_tokens.weight"] = random_weights(random, _VOCAB_SIZE, _HIDDEN)
        for layer in range(shard * LAYERS // _SHARDS, (shard + 1) * LAYERS // _SHARDS):
            for module, shape in PROJECTION_SHAPES.items():
                tensors[f"model.layers.{layer}.{module}.weight"] = random_weights(random, *shape)
            for norm in ("input_layernorm", "post_attention_layernorm"):
                tensors[f"model.layers.{layer}.{norm}.weight"] = np.ones(_HIDDEN)
        if shard == _SHARDS - 1:
            tensors["model.norm.weight"] = np.ones(_HIDDEN)
            tensors["lm_head.weight"] = random_weights(random, _VOCAB_SIZE, _HIDDEN)
        tensors = {name: values.astype(ml_dtypes.bfloat16) for name, values in tensors.items()}
        (folder / file).write_bytes(save(tensors, {"format": "pt"}))
        weight_map |= dict.fromkeys(tensors, file)
        total_bytes += sum(values.nbytes for values in tensors.values())

    index = {"metadata": {"total_size": total_bytes}, "weight_map": weight_map}
    write_json(folder / "model.safetensors.index.json", index)
    write_json(folder / MODEL_CONFIG, MODEL_FIELDS)
    write_tokenizer(vocabulary := _make_vocabulary(), folder)
    write_json(folder / "generation_config.json", {"bos_token_id": vocabulary.bos, "eos_token_id": vocabulary.eos})
    (folder / TEXT_FILE).write_text(_TEXT, encoding="utf-8")
