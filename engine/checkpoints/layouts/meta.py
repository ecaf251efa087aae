"""Meta's own Llama checkpoints: consolidated.00.pth and one more for each rank, with params.json."""

import json
from dataclasses import replace
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import HyperparametersRead, Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import hyperparameters, limits, llama
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.hyperparameters import positive
from weighbridge.engine.checkpoints.weight_sets import META_RANK, WeightSet

from . import ranks
from .folder import Folder

PARAMS = "params.json"
_LLAMA_3_VOCABULARY = 128_000


def claims(folder: Folder, chosen: WeightSet) -> bool:
    return bool(META_RANK.fullmatch(chosen.entry))


def open_set(folder: Folder, chosen: WeightSet) -> Job[Checkpoint]:
    params = folder.read_config(PARAMS)
    parts = yield from folder.read_parts(chosen.files)
    count = ranks.implied_count(parts) or 0
    limits.require(folder.path, count, limits.PARTS, "parts")
    for number in range(len(parts), count):
        parts += ((yield from folder.read_part(f"consolidated.{number:02}.pth"))[0],)
    parts = ranks.with_set_faults(parts)

    width, heads, key_heads = (positive(params, key) for key in ("dim", "n_heads", "n_kv_heads"))
    tensors, copies = ranks.join(parts, int(key_heads * width // heads) if width and heads and key_heads else None)
    findings = []
    if PARAMS not in folder.names:
        message = f"{PARAMS} is missing. Meta's code needs it, and Weighbridge has to assume what it says."
        findings.append(
            Finding("warning", Code.CONFIG_MISSING, PARAMS, message, "Download or copy it, next to the weights.")
        )
    checkpoint = Checkpoint(folder.path, "meta", parts, tensors, folder.all_findings(parts, *findings), copies=copies)
    checkpoint = described(checkpoint, params) if tensors else checkpoint
    yield HyperparametersRead(hyperparameters.from_config(checkpoint.config))
    return checkpoint


def described(checkpoint: Checkpoint, params: dict[str, Any]) -> Checkpoint:
    """Adds the config, to a checkpoint whose tensors have Meta's names."""
    width = llama.describe(checkpoint.tensors, "meta", 1)["hidden_size"]
    heads = max(int(positive(params, "n_heads") or width // 128), 1)
    config = llama.describe(checkpoint.tensors, "meta", heads)
    is_llama_3, is_scaled = config["vocab_size"] >= _LLAMA_3_VOCABULARY, bool(params.get("use_scaled_rope"))
    epsilon = positive(params, "norm_eps")
    contexts = {131072: is_scaled, 8192: is_llama_3, 2048: epsilon == 1e-6, 4096: True}  # Llama 3.1, 3, 1 and 2.
    guesses: dict[str, tuple[Any, Any]] = {
        "num_attention_heads": (positive(params, "n_heads") and heads, heads),
        "rms_norm_eps": (epsilon, 1e-5),
        "rope_theta": (positive(params, "rope_theta"), 500000.0 if is_llama_3 else 10000.0),
        "max_position_embeddings": (None, next(tokens for tokens, applies in contexts.items() if applies)),
    }
    config |= {key: stated or guess for key, (stated, guess) in guesses.items()}
    assumed = [key for key, (stated, _) in guesses.items() if not stated]
    if is_scaled:  # The factor is 32 in Llama 3.2's 1B and 3B, and 8 in the others.
        config["rope_scaling"] = llama.llama3_scaling(32.0 if width in (2048, 3072) else 8.0)
        assumed.append("rope_scaling.factor")
    if params.get("tied_embeddings") is True:
        config["tie_word_embeddings"] = True
    if window := positive(params, "sliding_window"):
        config |= {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "sliding_window": window}

    stated_sizes = {
        "dim": "hidden_size",
        "n_layers": "num_hidden_layers",
        "vocab_size": "vocab_size",
        "n_kv_heads": "num_key_value_heads",
    }
    wrong = [
        f"{key} is {params[key]}, but the tensors have {config[own]}"
        for key, own in stated_sizes.items()
        if positive(params, key) not in (None, config[own])
    ]
    wrong += [
        f"{key} is {json.dumps(params[key])[:40]}, which is not a positive number"
        for key in (*stated_sizes, "n_heads", "norm_eps", "rope_theta")
        if params.get(key) not in (None, -1) and not positive(params, key)
    ]
    mismatch = Finding(
        "error", Code.SHAPE_MISMATCH, PARAMS, f"In {PARAMS}, {'; '.join(wrong)}.", f"Get the {PARAMS} of this model."
    )
    findings = (*checkpoint.findings, mismatch) if wrong else checkpoint.findings
    return replace(checkpoint, naming="meta", config=config, assumed=tuple(assumed), findings=findings)
