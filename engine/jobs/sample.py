"""Writes a small Llama with random weights, a sound LoRA for it, and one whose training seems to have diverged."""

from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import save

from ..checkpoints.layout import ADAPTER_CONFIG, MODEL_CONFIG
from ..errors import CannotWrite
from ..events import Job, Status
from ..paths import local_path
from ..requests import WriteSample
from ..results import SamplePaths
from ..writing.shards import shard_names, write_json
from ..writing.staging import refuse_target, scratch_for, swap
from .workspace import Workspace

Tensors = dict[str, NDArray[Any]]

_FOLDERS = ("model", "adapter-sound", "adapter-broken")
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


def write_sample(request: WriteSample, _: Workspace) -> Job[SamplePaths]:
    folder = local_path(request.folder)
    targets = [folder / name for name in _FOLDERS]
    for target in targets:
        refuse_target(target, (), force=request.force)
    try:
        with scratch_for(targets[0]) as scratch:
            model, sound, broken = (scratch / name for name in _FOLDERS)
            random = np.random.default_rng(0)
            yield from _write_model(model, random)
            adapter = _adapter_tensors(random)
            _write_adapter(sound, adapter, targets[0])
            _write_adapter(broken, _diverged(adapter), targets[0])
            folder.mkdir(parents=True, exist_ok=True)
            for target in targets:
                swap(scratch / target.name, target, scratch / f"old-{target.name}")
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise CannotWrite(f"The sample could not be written to {folder}: {cause}.", file=folder) from error
    return SamplePaths(*map(str, targets))


def _normal(random: np.random.Generator, *shape: int) -> NDArray[np.float32]:
    return random.standard_normal(shape, np.float32) * np.float32(0.02)


def _write_model(folder: Path, random: np.random.Generator) -> Job[None]:
    folder.mkdir()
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

    _write_json(folder / "model.safetensors.index.json", metadata={"total_size": total_bytes}, weight_map=weight_map)
    _write_json(
        folder / MODEL_CONFIG,
        architectures=["LlamaForCausalLM"],
        model_type="llama",
        dtype="bfloat16",
        hidden_act="silu",
        hidden_size=_HIDDEN,
        intermediate_size=_INTERMEDIATE,
        num_hidden_layers=_LAYERS,
        num_attention_heads=_HEADS,
        num_key_value_heads=_KV_HEADS,
        vocab_size=_VOCABULARY,
        max_position_embeddings=8192,
        tie_word_embeddings=False,
    )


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
    folder.mkdir()
    (folder / "adapter_model.safetensors").write_bytes(save(tensors, {"format": "pt"}))
    _write_json(
        folder / ADAPTER_CONFIG,
        peft_type="LORA",
        task_type="CAUSAL_LM",
        base_model_name_or_path=str(base),
        r=_RANK,
        lora_alpha=2 * _RANK,
        target_modules=[module.rpartition(".")[2] for module in _PROJECTIONS],
    )


def _write_json(path: Path, **fields: object) -> None:
    write_json(path, fields)
