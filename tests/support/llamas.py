"""A tiny Llama with Meta's tensor names, a reference forward pass, and writers for Meta's, ggml and GGUF files."""

import json
import struct

import gguf
import numpy as np
import torch

HEADS, LAYERS, TOKENS = 4, 2, torch.tensor([[1, 40, 7, 200, 99, 3, 260, 18]])
COLUMN_SPLIT = ("tok_embeddings", "wo", "w2")
GGUF_NAMES = {
    "layers": "blk",
    "tok_embeddings": "token_embd",
    "attention.wq": "attn_q",
    "attention.wk": "attn_k",
    "attention.wv": "attn_v",
    "attention.wo": "attn_output",
    "feed_forward.w1": "ffn_gate",
    "feed_forward.w2": "ffn_down",
    "feed_forward.w3": "ffn_up",
    "attention_norm": "attn_norm",
}


def meta_weights(width=64, kv_heads=HEADS, vocabulary=288, seed=0):
    """Return random weights under Meta's names: float16 matrices and float32 norms."""
    random, kv, inner = np.random.default_rng(seed), width // HEADS * kv_heads, 2 * width
    shapes = {"tok_embeddings": (vocabulary, width), "norm": (width,), "output": (vocabulary, width)}
    layer = {"attention.wq": (width, width), "attention.wk": (kv, width), "attention.wv": (kv, width)}
    layer |= {"attention.wo": (width, width), "attention_norm": (width,), "ffn_norm": (width,)}
    layer |= {"feed_forward.w1": (inner, width), "feed_forward.w2": (width, inner), "feed_forward.w3": (inner, width)}
    shapes |= {f"layers.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}
    return {
        f"{name}.weight": (
            random.normal(0, 0.2, shape).astype("f2") if shape[1:] else random.normal(1, 0.1, shape).astype("f4")
        )
        for name, shape in shapes.items()
    }


def meta_logits(weights, epsilon=1e-6, theta=1e4, divisors=1):
    """Compute the logits of `TOKENS` as Meta's code does, in float64.

    RoPE pairs neighbouring channels here, whereas transformers pairs the two halves of a head.
    """
    w = {name.removesuffix(".weight"): torch.from_numpy(values.astype("f8")) for name, values in weights.items()}
    x = w["tok_embeddings"][TOKENS[0]]
    size = x.shape[1] // HEADS
    turns = torch.exp(
        1j * torch.arange(len(x))[:, None] * theta ** -(torch.arange(0, size, 2).double() / size) / divisors
    )

    def norm(x, name):
        return x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt() * w[name]

    def heads(y, rotate=True):
        y = y.view(len(y), -1, size).transpose(0, 1).contiguous()
        y = torch.view_as_real(torch.view_as_complex(y.unflatten(-1, (-1, 2))) * turns).flatten(-2) if rotate else y
        return y.repeat_interleave(HEADS // len(y), 0)

    for layer in (f"layers.{n}" for n in range(LAYERS)):
        h = norm(x, f"{layer}.attention_norm")
        q, k, v = (heads(h @ w[f"{layer}.attention.w{name}"].T, name != "v") for name in "qkv")
        attended = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + attended.transpose(0, 1).flatten(1) @ w[f"{layer}.attention.wo"].T
        h, (gate, down, up) = norm(x, f"{layer}.ffn_norm"), (w[f"{layer}.feed_forward.w{n}"] for n in (1, 2, 3))
        x = x + (torch.nn.functional.silu(h @ gate.T) * (h @ up.T)) @ down.T
    return (norm(x, "norm") @ w.get("output", w["tok_embeddings"]).T).float()


def slices(weights, count, columns=COLUMN_SPLIT):
    """Split the weights over `count` model-parallel ranks: those in `columns` by columns, the rest by rows."""

    def rank_slice(name, values, rank):
        return np.split(values, count, int(name.split(".")[-2] in columns))[rank] if values.ndim == 2 else values

    return [{name: rank_slice(name, values, rank).copy() for name, values in weights.items()} for rank in range(count)]


def write_ggml(path, weights, count=1, magic=b"lmgg", version=0, tokens=None, short_by=0):
    """Write `count` shards in a format from before GGUF, with `short_by` fewer tokens than the header declares."""
    vocabulary, width = weights["output.weight"].shape
    tokens = tokens or [(b"", 0), (b"\xff\xfe", 0), *((b"t%d" % n, 0) for n in range(2, vocabulary - short_by))]
    head = (
        magic
        + struct.pack("<I", version) * bool(version)
        + struct.pack("<7i", vocabulary, width, 32, HEADS, LAYERS, 16, 1)
    )
    head += b"".join(
        struct.pack("<I", len(text)) + text + struct.pack("<f", score) * bool(version) for text, score in tokens
    )
    for rank, shard in enumerate(slices(weights, count)):
        data = bytearray(head)
        for name, values in shard.items():
            data += struct.pack(f"<3I{values.ndim}I", values.ndim, len(name), values.itemsize == 2, *values.shape[::-1])
            data += name.encode()
            data += bytes(-len(data) % 32 if magic == b"tjgg" else 0) + values.tobytes()
        path.with_name(path.name + f".{rank}" * bool(rank)).write_bytes(data)
    return path


def write_meta(folder, ranks, **params):
    """Write a consolidated.NN.pth for each rank, and a params.json in which `params` override the defaults."""
    folder.mkdir(exist_ok=True)
    for rank, shard in enumerate(ranks):
        tensors = {name: torch.from_numpy(values) for name, values in shard.items()} | {"rope.freqs": torch.ones(8)}
        torch.save(tensors, folder / f"consolidated.{rank:02}.pth")
    defaults = {
        "dim": len(ranks[0]["norm.weight"]),
        "n_heads": HEADS,
        "n_layers": LAYERS,
        "norm_eps": 1e-6,
        "vocab_size": -1,
    }
    (folder / "params.json").write_text(json.dumps(defaults | params))
    return folder


def gguf_name(name):
    for old, new in GGUF_NAMES.items():
        name = name.replace(old, new)
    return "output_norm.weight" if name == "norm.weight" else name


def _sizes_of(weights):
    """Return the sizes that llama.cpp needs in the metadata, if these are the weights of a Llama."""
    names = ("tok_embeddings", "layers.0.feed_forward.w1", "layers.0.attention.wk")
    embedding, gate, keys = (getattr(weights.get(f"{name}.weight"), "shape", None) for name in names)
    if not (embedding and gate and keys):
        return {}
    sizes = {"vocab_size": embedding[0], "embedding_length": embedding[1], "feed_forward_length": gate[0]}
    return sizes | {
        "block_count": sum(name.endswith(".ffn_norm.weight") for name in weights),
        "context_length": 2048,
        "attention.head_count_kv": HEADS * keys[0] // keys[1],
    }


def write_gguf(path, tensors, architecture="llama", quant=None, describe=lambda writer: None, **splitting):
    """Write a GGUF model, and return its files. A tensor may be a (bytes, type) pair, and `describe` adds metadata."""
    writer = gguf.GGUFWriter(path, architecture, **splitting)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-6)
    describe(writer)
    for key, value in _sizes_of(tensors).items():
        if f"{architecture}.{key}" not in writer.kv_data[0]:
            writer.add_uint32(f"{architecture}.{key}", value)
    if "tokenizer.ggml.model" not in writer.kv_data[0]:
        writer.add_tokenizer_model("none")
    for name, values in tensors.items():
        if quant and values.ndim == 2:
            values = gguf.quantize(values.astype("f4"), quant), quant
        data, raw_dtype = values if isinstance(values, tuple) else (values, None)
        writer.add_tensor(gguf_name(name), data, raw_dtype=raw_dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(path.parent.glob(f"{path.stem}*.gguf"))
