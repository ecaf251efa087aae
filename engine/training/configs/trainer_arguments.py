"""Reads and writes the arguments of transformers' Trainer, which all the tools build on."""

import re
from collections.abc import Mapping
from typing import Any

from weighbridge.engine.api.optimizers import OPTIMIZERS, parse_optimizer
from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.training.run import Run

from . import effects
from .config_file import ConfigFile, as_mapping, count, is_on, shown, switch, word
from .reading import Reading

Edits = dict[tuple[str, ...], dict[str, Any]]
"""For each group of a run's settings, the keys and values that set them in a config."""

PRECISION = ("dtype", "float32_weights", "autocast")
LORA = ("lora_rank", "lora_targets", "lora_dropout")
ATTENTION_NAMES = {"flash": "flash_attention_2", "eager": "eager"}
UNMODELLED = {
    "deepspeed": effects.DEEPSPEED,
    "torch_compile": effects.COMPILATION,
    "torch_compile_backend": effects.COMPILATION,
    "torch_compile_mode": effects.COMPILATION,
    "use_liger_kernel": effects.FUSED_KERNELS,
    "auto_find_batch_size": effects.AUTOMATIC_BATCH,
    "label_smoothing_factor": effects.FULL_LOGITS,
    "parallelism_config": effects.SPLIT_ACROSS_GPUS,
    "gradient_checkpointing_kwargs.selective": effects.PARTIAL_CHECKPOINTING,
    "gradient_checkpointing_kwargs.every_n_layers": effects.PARTIAL_CHECKPOINTING,
    "activation_checkpointing_kwargs.selective": effects.PARTIAL_CHECKPOINTING,
    "activation_checkpointing_kwargs.every_n_layers": effects.PARTIAL_CHECKPOINTING,
}


def checkpointing_key(file: ConfigFile) -> str:
    return file.spelling("activation_checkpointing", "gradient_checkpointing")


def evaluation_key(file: ConfigFile) -> str:
    return file.spelling("evaluation_strategy", "eval_strategy")


def read_common(reading: Reading, *, also_evaluates: bool = False) -> None:
    """Read the batch sizes, the optimizer and FSDP. Call this once checkpointing has been read."""
    reading.take_as("batch", "per_device_train_batch_size", count, 8)
    reading.take_as("accumulation", "gradient_accumulation_steps", count, 1)
    read_optimizer(reading, "optim")
    strategy = reading.take(evaluation_key(reading.file), word, "no")
    if strategy != "no" or also_evaluates or reading.file.is_on("eval_on_start"):
        reading.take_as("eval_batch", "per_device_eval_batch_size", count, 8)
    if reading.file.is_on("fsdp"):
        read_fsdp(reading, "fsdp", reading.file.get("fsdp_config"))
    reading.leave_out_those_on(UNMODELLED)


def read_autocast(reading: Reading, *, bf16_by_default: bool = False) -> str | None:
    """Return the dtype of mixed precision, or None if it is off."""
    fp16 = reading.file.parse("fp16", switch)
    if reading.take("bf16", switch, bf16_by_default and not fp16):
        if fp16:
            raise reading.file.error("fp16", "Only one of bf16 and fp16 can be true.")
        return "bfloat16"
    return "float16" if reading.take("fp16", switch, False) else None


def read_optimizer(reading: Reading, key: str) -> None:
    name = reading.take(key, word, "adamw_torch_fused")
    try:
        reading.settings["optimizer"] = parse_optimizer(name)
    except ValueError:
        reading.settings["optimizer"] = "adamw-fused"
        keeps_less = re.search("galore|apollo|lomo|[48]bit|fp8|muon", name)
        reading.leave_out(key, effects.LOW_RANK_OPTIMIZER if keeps_less else effects.OTHER_OPTIMIZER)


def read_attention(reading: Reading, key: str, implementation: str | None = None) -> None:
    """Set the run's attention from `key`, whose value is an `attn_implementation` of transformers.

    If `implementation` is given, `key` is instead a true-or-false key that selects that implementation.
    """
    written = reading.take(key, switch, False) if implementation else reading.take(key, word, "sdpa")
    name = implementation or str(written)
    reading.settings["attention"] = "flash" if "flash" in name else "eager" if name == "eager" else "auto"
    if reading.settings["attention"] == "auto" and name != "sdpa":
        reading.leave_out(key, effects.OTHER_ATTENTION)


def read_fsdp(reading: Reading, key: str, fsdp_config: Any) -> None:
    """Read FSDP's options, which are a mapping or the path of a JSON file. `key` is what turned FSDP on."""
    written = reading.file.get(key)
    reading.record(key, True if isinstance(written, Mapping) else written)
    reading.settings["sharding"] = "fsdp"
    if isinstance(fsdp_config, str) and (path := reading.file.find(fsdp_config)):
        fsdp_config = read_json_object(path, [])
    options = {str(name).removeprefix("fsdp_"): value for name, value in as_mapping(fsdp_config).items()}
    version = shown(options.get("version") or reading.file.get("fsdp_version") or written).removeprefix("fsdp")
    if version in ("1", "2"):
        reading.settings["fsdp_version"] = int(version)
    words = "" if isinstance(written, Mapping) else shown(written).lower()
    if is_on(options.get("activation_checkpointing")):
        reading.record("fsdp_config.activation_checkpointing", True)
        reading.settings["checkpointing"] = True
    if "offload" in words or is_on(options.get("offload_params")) or is_on(options.get("cpu_offload")):
        reading.leave_out("fsdp_config.offload_params", effects.WEIGHT_OFFLOADING, True)
    strategy = f"{words} {options.get('sharding_strategy')} {options.get('reshard_after_forward')}".lower()
    if partial := re.search(r"shard_grad_op|no_shard|hybrid_shard\w*|false$", strategy):
        reading.leave_out("fsdp_config.reshard_after_forward", effects.PARTIAL_SHARDING, partial[0])


def common_edits(run: Run, file: ConfigFile) -> Edits:
    evaluation: dict[str, Any] = {evaluation_key(file): "no", "eval_on_start": False}
    if run.eval_batch:
        evaluation = {} if file.is_on(evaluation_key(file)) else {evaluation_key(file): "epoch"}
        evaluation["per_device_eval_batch_size"] = run.eval_batch
    return {
        ("batch",): {"per_device_train_batch_size": run.batch},
        ("accumulation",): {"gradient_accumulation_steps": run.accumulation},
        ("optimizer",): {"optim": OPTIMIZERS[run.optimizer].trainer_names[0]},
        ("eval_batch",): evaluation,
        ("checkpointing",): {checkpointing_key(file): run.checkpointing},
        ("sharding",): {"fsdp": "full_shard auto_wrap" if run.sharding == "fsdp" else None},
        PRECISION: autocast_edits(run),
    }


def autocast_edits(run: Run) -> dict[str, Any]:
    dtype = run.dtype if run.is_mixed_precision else None
    return {"bf16": dtype == "bfloat16", "fp16": dtype == "float16"}
