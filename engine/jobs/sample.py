"""Writes a small Llama with random weights, a tokenizer and a text to score, and a healthy and a diverged LoRA."""

import json
from collections.abc import Collection
from contextlib import ExitStack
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
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import WriteSample
from weighbridge.engine.api.results.checkpoints import SamplePaths
from weighbridge.engine.checkpoints.convert.vocabulary import Vocabulary
from weighbridge.engine.checkpoints.weight_sets import ADAPTER_CONFIG, MODEL_CONFIG
from weighbridge.engine.writing.shards import shard_names, write_json
from weighbridge.engine.writing.staging import staged
from weighbridge.engine.writing.target import Target, writing
from weighbridge.engine.writing.tokenizer import write_tokenizer

from .workspace import Workspace

Tensors = dict[str, NDArray[Any]]

TEXT_FILE = "sample.txt"
_TEXT = """\
A weighbridge is a scale set into the road. A lorry drives on, stops, and is weighed with all that it carries. It is
weighed again when it leaves empty, and the difference is the load.

This model has random weights, so it has learned nothing about lorries or about English. Its perplexity on this text
is near the size of its vocabulary, and what it writes is noise. A trained model scores far lower, and a good adapter
lowers the score further on text like that which it was trained on.
"""
_LAYERS, _HIDDEN, _INTERMEDIATE, _VOCABULARY, _HEADS, _KV_HEADS = 8, 384, 1536, 2048, 6, 2
_SHARDS, _RANK = 4, 8
_PROJECTIONS = {
    "self_attn.q_proj": (_HIDDEN, _HIDDEN),
    "self_attn.k_proj": (_HIDDEN // _HEADS * _KV_HEADS, _HIDDEN),
    "self_attn.v_proj": (_HIDDEN // _HEADS * _KV_HEADS, _HIDDEN),
    "self_attn.o_proj": (_HIDDEN, _HIDDEN),
    "mlp.gate_proj": (_INTERMEDIATE, _HIDDEN),
    "mlp.up_proj": (_INTERMEDIATE, _HIDDEN),
    "mlp.down_proj": (_HIDDEN, _INTERMEDIATE),
}
_MODEL_FIELDS = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_act": "silu",
    "hidden_size": _HIDDEN,
    "intermediate_size": _INTERMEDIATE,
    "num_hidden_layers": _LAYERS,
    "num_attention_heads": _HEADS,
    "num_key_value_heads": _KV_HEADS,
    "vocab_size": _VOCABULARY,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": False,
}
_ADAPTER_FIELDS = {
    "peft_type": "LORA",
    "task_type": "CAUSAL_LM",
    "r": _RANK,
    "lora_alpha": 2 * _RANK,
    "target_modules": [module.rpartition(".")[2] for module in _PROJECTIONS],
}
_BASE_FIELD = "base_model_name_or_path"
_SIZE_BYTES = 40 << 20


class _SampleTarget(Target):
    """One of the sample's folders. It replaces an earlier sample, and never a model or an adapter of the user's."""

    @property
    def description(self) -> str:
        return "sample"

    def holds_same_kind(self, names: Collection[str]) -> bool:
        """Recognise a sample by its config, so that one whose weights were damaged on purpose can be restored."""
        file, fields = (MODEL_CONFIG, _MODEL_FIELDS) if self.kind == "model" else (ADAPTER_CONFIG, _ADAPTER_FIELDS)
        if file not in names:
            return all((self.real / name).is_file() and not (self.real / name).stat().st_size for name in names)
        try:
            config = json.loads((self.real / file).read_bytes())
        except (ValueError, RecursionError):
            return False
        return isinstance(config, dict) and config.keys() - {_BASE_FIELD} == fields.keys() and config | fields == config


def write_sample(request: WriteSample, _: Workspace) -> Job[SamplePaths]:
    folder = local_path(request.folder)
    targets = [
        _SampleTarget(folder / "model", "model", (), request.force),
        _SampleTarget(folder / "adapter-sound", "adapter", (), request.force),
        _SampleTarget(folder / "adapter-broken", "adapter", (), request.force),
    ]
    for target in targets:
        target.check()
    with ExitStack() as stack:
        model, sound, broken = (stack.enter_context(staged(target, _SIZE_BYTES)) for target in targets)
        random = np.random.default_rng(0)
        with writing(folder):
            yield from _write_model(model, random)
            adapter = _adapter_tensors(random)
            _write_adapter(sound, adapter, targets[0].path)
            _write_adapter(broken, _diverged(adapter), targets[0].path)
        for target, written in zip(targets, (model, sound, broken), strict=True):  # Before any of them is replaced.
            target.check_against(written)
    model, healthy, broken = (target.path for target in targets)
    return SamplePaths(str(model), str(healthy), str(broken), text=str(model / TEXT_FILE))


def _vocabulary() -> Vocabulary:
    """Make a byte-level vocabulary, which covers any text, and fill it up with runs of two and three letters."""
    first = "Ġ" + ascii_lowercase  # A byte-level vocabulary writes a space as Ġ.
    runs = chain(product(first, ascii_lowercase), product(first, ascii_lowercase, ascii_lowercase))
    tokens = chain(("<unk>", "<s>", "</s>"), sorted(ByteLevel.alphabet()), map("".join, runs))
    return Vocabulary(list(islice(tokens, _VOCABULARY)), splitter="gpt-2")


def _normal(random: np.random.Generator, *shape: int) -> NDArray[np.float32]:
    return random.standard_normal(shape, np.float32) * np.float32(0.02)


def _write_model(folder: Path, random: np.random.Generator) -> Job[None]:
    weight_map: dict[str, str] = {}
    total_bytes = 0
    for shard, file in enumerate(shard_names(_SHARDS)):
        yield Status("Writing the sample")
        tensors: Tensors = {}
        if shard == 0:
            tensors["model.embed_tokens.weight"] = _normal(random, _VOCABULARY, _HIDDEN)
        for layer in range(shard * _LAYERS // _SHARDS, (shard + 1) * _LAYERS // _SHARDS):
            for module, shape in _PROJECTIONS.items():
                tensors[f"model.layers.{layer}.{module}.weight"] = _normal(random, *shape)
            for norm in ("input_layernorm", "post_attention_layernorm"):
                tensors[f"model.layers.{layer}.{norm}.weight"] = np.ones(_HIDDEN)
        if shard == _SHARDS - 1:
            tensors["model.norm.weight"] = np.ones(_HIDDEN)
            tensors["lm_head.weight"] = _normal(random, _VOCABULARY, _HIDDEN)
        tensors = {name: values.astype(ml_dtypes.bfloat16) for name, values in tensors.items()}
        (folder / file).write_bytes(save(tensors, {"format": "pt"}))
        weight_map |= dict.fromkeys(tensors, file)
        total_bytes += sum(values.nbytes for values in tensors.values())

    index = {"metadata": {"total_size": total_bytes}, "weight_map": weight_map}
    write_json(folder / "model.safetensors.index.json", index)
    write_json(folder / MODEL_CONFIG, _MODEL_FIELDS)
    write_tokenizer(_vocabulary(), folder)
    (folder / TEXT_FILE).write_text(_TEXT, encoding="utf-8")


def _key(layer: int, module: str, factor: str) -> str:
    return f"base_model.model.model.layers.{layer}.{module}.lora_{factor}.weight"


def _adapter_tensors(random: np.random.Generator) -> Tensors:
    return {
        _key(layer, module, factor): _normal(random, *shape)
        for layer in range(_LAYERS)
        for module, (rows, columns) in _PROJECTIONS.items()
        for factor, shape in (("A", (_RANK, columns)), ("B", (rows, _RANK)))
    }


def _diverged(sound: Tensors) -> Tensors:
    tensors = {name: values.copy() for name, values in sound.items()}
    tensors[_key(5, "mlp.down_proj", "B")][:12, 5] = np.nan
    tensors[_key(6, "mlp.down_proj", "B")][40] = np.nan
    tensors[_key(6, "self_attn.v_proj", "A")][3, 17] = -np.inf
    return tensors


def _write_adapter(folder: Path, tensors: Tensors, base: Path) -> None:
    (folder / "adapter_model.safetensors").write_bytes(save(tensors, {"format": "pt"}))
    write_json(folder / ADAPTER_CONFIG, _ADAPTER_FIELDS | {_BASE_FIELD: str(base)})
