"""The layout of Meta's original Llama checkpoints: params.json, and a consolidated.NN.pth for each rank."""

import json
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import HyperparametersRead, Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import hyperparameters, limits, llama
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.file_names import META_PARAMS
from weighbridge.engine.checkpoints.hyperparameters import positive_number

from . import ranks
from .folder import Folder
from .grouping import FileGroup, NamingRule
from .layout import FileLayout

_RANK_FILE = re.compile(r"consolidated\.(?P<number>[0-9]{2,3})\.pth")
_LLAMA_3_VOCABULARY = 128_000


def _rank_file(number: int) -> str:
    return f"consolidated.{number:02}.pth"


def _group_ranks(rank_files: list[re.Match[str]], _: Collection[str]) -> list[FileGroup]:
    """Group the shards of a Meta checkpoint, which has one numbered file for each model-parallel rank.

    The group lists every file from number 0 to the highest number present, including any that are missing.
    """
    count = max(int(file["number"]) for file in rank_files) + 1
    return [FileGroup(tuple(map(_rank_file, range(count))), numbered=True)]


def matches(folder: Folder, group: FileGroup) -> bool:
    return bool(_RANK_FILE.fullmatch(group.entry))


def open_files(folder: Folder, group: FileGroup) -> Job[Checkpoint]:
    params = folder.read_config(META_PARAMS)
    shards = yield from folder.read_shards(group.files)
    count = ranks.infer_rank_count(shards) or 0
    limits.require_at_most(folder.path, count, limits.MAX_SHARDS, "shards")
    for number in range(len(shards), count):
        shards += ((yield from folder.read_shard(_rank_file(number)))[0],)
    shards = ranks.check_ranks(shards)

    width, heads, key_heads = (positive_number(params, key) for key in ("dim", "n_heads", "n_kv_heads"))
    tensors, copies = ranks.join(shards, int(key_heads * width // heads) if width and heads and key_heads else None)
    findings = []
    if META_PARAMS not in folder.names:
        message = f"{META_PARAMS} is missing. Meta's code needs it, and Weighbridge has to assume its values."
        findings.append(
            Finding("warning", Code.CONFIG_MISSING, META_PARAMS, message, "Download or copy it, next to the weights.")
        )
    checkpoint = Checkpoint(
        folder.path,
        "meta",
        shards,
        tensors,
        folder.all_findings(shards, *findings),
        copies=copies,
        copy_kind="drifting_replica",
    )
    checkpoint = with_config(checkpoint, params) if tensors else checkpoint
    yield HyperparametersRead(hyperparameters.from_config(checkpoint.config))
    return checkpoint


def with_config(checkpoint: Checkpoint, params: dict[str, Any]) -> Checkpoint:
    """Return a Meta checkpoint with a transformers config added, built from `params` and the tensors' shapes.

    `params` is the content of Meta's params.json. An error is added to the findings if it contradicts the tensors.
    """
    width = llama.infer_config(checkpoint.tensors, "meta", 1)["hidden_size"]
    heads = max(int(positive_number(params, "n_heads") or width // 128), 1)
    config = llama.infer_config(checkpoint.tensors, "meta", heads)
    is_llama_3, is_scaled = config["vocab_size"] >= _LLAMA_3_VOCABULARY, bool(params.get("use_scaled_rope"))
    epsilon = positive_number(params, "norm_eps")
    # The context lengths of Llama 3.1, 3, 1 and 2, each with the sign that identifies that version.
    context_lengths = {131072: is_scaled, 8192: is_llama_3, 2048: epsilon == 1e-6, 4096: True}
    guesses: dict[str, tuple[Any, Any]] = {
        "num_attention_heads": (positive_number(params, "n_heads") and heads, heads),
        "rms_norm_eps": (epsilon, 1e-5),
        "rope_theta": (positive_number(params, "rope_theta"), 500000.0 if is_llama_3 else 10000.0),
        "max_position_embeddings": (None, next(tokens for tokens, applies in context_lengths.items() if applies)),
    }
    config |= {key: stated or guess for key, (stated, guess) in guesses.items()}
    assumed = [key for key, (stated, _) in guesses.items() if not stated]
    if is_scaled:  # The factor is 32 in Llama 3.2's 1B and 3B, and 8 in the others.
        config["rope_scaling"] = llama.llama3_scaling(32.0 if width in (2048, 3072) else 8.0)
        assumed.append("rope_scaling.factor")
    if params.get("tied_embeddings") is True:
        config["tie_word_embeddings"] = True
    if window := positive_number(params, "sliding_window"):
        config |= {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "sliding_window": window}

    stated_sizes = {
        "dim": "hidden_size",
        "n_layers": "num_hidden_layers",
        "vocab_size": "vocab_size",
        "n_kv_heads": "num_key_value_heads",
    }
    problems = [
        f"{key} is {params[key]}, but the tensors have {config[config_key]}"
        for key, config_key in stated_sizes.items()
        if positive_number(params, key) not in (None, config[config_key])
    ]
    problems += [
        f"{key} is {json.dumps(params[key])[:40]}, which is not a positive number"
        for key in (*stated_sizes, "n_heads", "norm_eps", "rope_theta")
        if params.get(key) not in (None, -1) and not positive_number(params, key)
    ]
    mismatch = Finding(
        "error",
        Code.SHAPE_MISMATCH,
        META_PARAMS,
        f"In {META_PARAMS}, {'; '.join(problems)}.",
        f"Get the {META_PARAMS} of this model.",
    )
    findings = (*checkpoint.findings, mismatch) if problems else checkpoint.findings
    return replace(checkpoint, naming="meta", config=config, assumed=tuple(assumed), findings=findings)


LAYOUT = FileLayout(matches, open_files, NamingRule(_RANK_FILE, _group_ranks))
