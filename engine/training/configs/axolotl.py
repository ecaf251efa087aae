"""Reads and writes Axolotl's configs."""

from typing import Any

from weighbridge.engine.api.optimizers import OPTIMIZERS
from weighbridge.engine.training.run import Run

from . import effects, trainer_arguments
from .config_file import ConfigFile, as_mapping, count, names, number, shown, switch, word
from .reading import Reading
from .trainer_arguments import ATTENTION_NAMES, LORA, PRECISION, Edits

_ATTENTION_SWITCHES = {
    "xformers_attention": "xformers",
    "sage_attention": "sage",
    "flex_attention": "flex_attention",
    "flash_attention": "flash_attention_2",
    "sdp_attention": "sdpa",
    "eager_attention": "eager",
}
"""The older way to choose the attention. The first that is on wins."""
_EVALUATION_DATA = ("val_set_size", "test_datasets")
_EVALUATION_SCHEDULES = ("evals_per_epoch", "eval_steps", "eval_strategy")
_LORA_KERNELS = ("lora_mlp_kernel", "lora_qkv_kernel", "lora_o_kernel", "lora_embedding_kernel")
_PLUGINS = {"liger": effects.FUSED_KERNELS, "cut_cross_entropy": effects.CHUNKED_LOSS, "swanlab": None}
UNMODELLED = {
    "deepspeed": effects.DEEPSPEED,
    "torch_compile": effects.COMPILATION,
    "auto_find_batch_size": effects.AUTOMATIC_BATCH,
    "load_in_8bit": effects.EIGHT_BIT_BASE,
    "activation_offloading": effects.ACTIVATION_OFFLOADING,
    "layer_offloading": effects.WEIGHT_OFFLOADING,
    "selective_checkpointing": effects.PARTIAL_CHECKPOINTING,
    "unfrozen_parameters": effects.SOME_LAYERS,
    "lisa_n_layers": effects.SOME_LAYERS,
    "chunked_cross_entropy": effects.CHUNKED_LOSS,
    "tiled_mlp": effects.FUSED_KERNELS,
    "use_kernels": effects.FUSED_KERNELS,
    "fp32_norms": effects.FLOAT32_PARTS,
    "reward_model": effects.OTHER_STAGE,
    "process_reward_model": effects.OTHER_STAGE,
    "precompute_ref_log_probs": effects.NO_REFERENCE_PASS,
    "do_causal_lm_eval": effects.GENERATION,
    "generate_samples": effects.GENERATION,
    **dict.fromkeys(("gptq", "qat", "fp8", "quantize_moe_experts"), effects.OTHER_QUANTISATION),
    **dict.fromkeys(("unsloth_lora_mlp", "unsloth_lora_qkv", "unsloth_cross_entropy_loss"), effects.UNSLOTH),
}
LORA_UNMODELLED = {
    "peft_use_dora": effects.DORA,
    "lora_modules_to_save": effects.EXTRA_TRAINED,
    "lora_target_parameters": effects.EXTRA_TRAINED,
    "lora_rank_pattern": effects.OTHER_RANKS,
    "lora_model_dir": effects.SAVED_ADAPTER,
    "peft_layers_to_transform": effects.SOME_LAYERS,
    "peft_layer_replication": effects.EXTRA_LAYERS,
    **dict.fromkeys(_LORA_KERNELS, effects.FUSED_KERNELS),
}


def read(reading: Reading) -> None:
    file = reading.file
    reading.take_model("base_model")
    _read_trainer(reading)
    reading.take_as("tokens", "sequence_len", count, 512)
    _read_batches(reading)
    _read_precision(reading)
    _read_adapter(reading)
    _read_checkpointing(reading)
    trainer_arguments.read_optimizer(reading, "optimizer")
    switched = next(filter(file.is_on, _ATTENTION_SWITCHES), "attn_implementation")
    trainer_arguments.read_attention(reading, switched, _ATTENTION_SWITCHES.get(switched))
    is_packed = reading.take("sample_packing", switch, False)
    reading.set_padding(
        is_packed=is_packed, always_masks=is_packed or reading.take("pad_to_sequence_len", switch, False)
    )
    if key := next(filter(file.is_on, ("fsdp", "fsdp_config")), None):
        trainer_arguments.read_fsdp(reading, key, file.get("fsdp_config"))
    reading.settings["expandable_segments"] = True  # Axolotl's command sets the variable unless it is set already.
    reading.record("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True", is_default=True)
    _read_dataset(reading)
    _list_unmodelled(reading)


def _read_trainer(reading: Reading) -> None:
    method = reading.file.parse("rl", word) or "no"
    reading.settings["trainer"] = "dpo" if method in ("dpo", "ipo", "orpo", "simpo") else "transformers"
    if method != "no":  # Axolotl pins a TRL whose preference losses take the model's whole logits.
        reading.leave_out("rl", effects.FULL_LOGITS if reading.settings["trainer"] == "dpo" else effects.OTHER_STAGE)


def _read_batches(reading: Reading) -> None:
    file = reading.file
    reading.take_as("batch", "micro_batch_size", count, 1)
    batch = reading.settings["batch"]
    if _sets_total_batch(file):
        reading.settings["accumulation"] = max(reading.take("batch_size", count, batch) // batch, 1)
    else:
        reading.take_as("accumulation", "gradient_accumulation_steps", count, 1)
    if any(map(file.is_on, _EVALUATION_DATA)) and any(map(file.is_on, _EVALUATION_SCHEDULES)):
        reading.take_as("eval_batch", "eval_batch_size", count, batch)
        if (file.parse("eval_sequence_len", count) or 0) > reading.settings["tokens"]:
            reading.leave_out("eval_sequence_len", effects.LONGER_EVALUATION)


def _sets_total_batch(file: ConfigFile) -> bool:
    return file.is_on("batch_size") and not file.is_on("gradient_accumulation_steps")


def _bf16_mode(value: Any) -> str:
    return str(value) if value in ("auto", "full") else shown(switch(value))


def _read_precision(reading: Reading) -> None:
    """Set the weights' dtype and autocast from the `bf16` and `fp16` keys.

    Axolotl loads the weights in the dtype of mixed precision. `bf16: auto` is planned as on a card that has bfloat16.
    """
    file = reading.file
    bf16 = reading.take("bf16", _bf16_mode, "auto")
    fp16 = file.parse("fp16", switch)
    if bf16 == "true" or file.is_on("bfloat16") or (bf16 != "false" and not fp16):
        reading.set_precision("bfloat16", None if bf16 == "full" else "bfloat16")
    elif reading.take("fp16", switch, False) or file.is_on("float16"):
        reading.set_precision("float16", "float16" if fp16 else None)
    else:
        reading.set_precision("float32", None)


def _read_adapter(reading: Reading) -> None:
    """Read the LoRA and QLoRA settings.

    A 4-bit base gets no float32 weights, because Axolotl undoes PEFT's cast of the embeddings and norms to float32.
    """
    file = reading.file
    if (adapter := reading.take("adapter", word, "no")) == "no":
        reading.record("adapter", None, is_default=file.get("adapter") is None)
        return
    if adapter not in ("lora", "qlora"):
        reading.leave_out("adapter", effects.OTHER_ADAPTER)
    reading.take_as("lora_rank", "lora_r", count, 8)
    reading.take_as("lora_dropout", "lora_dropout", number, 0.0)
    if not reading.take("lora_target_linear", switch, False):
        reading.take_lora_targets("lora_target_modules", "all-linear")
    if adapter == "qlora" and reading.take("load_in_4bit", switch, False):
        reading.settings["four_bit"] = True
        reading.take_as("double_quant", "bnb_config_kwargs.bnb_4bit_use_double_quant", switch, True)
    reading.leave_out_those_on(LORA_UNMODELLED)
    if file.parse("peft_autocast_adapter_dtype", switch) is False:
        reading.leave_out("peft_autocast_adapter_dtype", effects.SIXTEEN_BIT_ADAPTER)
    chooses_kernels = any(file.get(key) is not None for key in _LORA_KERNELS)
    if not (chooses_kernels or any(map(file.is_on, ("rl", "load_in_8bit", "trust_remote_code")))):
        reading.leave_out("lora_mlp_kernel", effects.FUSED_KERNELS, "on by default")


def _read_checkpointing(reading: Reading) -> None:
    if shown(reading.file.get("gradient_checkpointing")).startswith(("offload", "unsloth")):
        reading.settings["checkpointing"] = True
        reading.leave_out("gradient_checkpointing", effects.ACTIVATION_OFFLOADING)
    else:
        reading.take_as("checkpointing", "gradient_checkpointing", switch, False)


def _read_dataset(reading: Reading) -> None:
    """Use the config's dataset for the plan, if it lists exactly one, with no custom prompt format or column name."""
    datasets = reading.file.get("datasets")
    if isinstance(datasets, list) and len(datasets) == 1 and not reading.file.is_on("pad_to_sequence_len"):
        only = as_mapping(datasets[0])
        if not isinstance(only.get("type"), dict) and only.get("field") in (None, "text"):
            reading.take_dataset("datasets", only.get("data_files") or only.get("path"))


def _list_unmodelled(reading: Reading) -> None:
    file, settings = reading.file, reading.settings
    reading.leave_out_those_on(UNMODELLED)
    for key in ("context_parallel_size", "sequence_parallel_degree", "tensor_parallel_size"):
        if (file.parse(key, count) or 1) > 1:
            reading.leave_out(key, effects.SPLIT_ACROSS_GPUS)
    plugins = file.parse("plugins", names) or ()
    for plugin in plugins:
        if effect := next((effect for name, effect in _PLUGINS.items() if name in plugin), effects.PLUGIN):
            reading.leave_out(f"plugins: {plugin.rpartition('.')[2]}", effect, True)
    casts_back = "lora_rank" in settings or "sharding" in settings or any("cut_cross" in each for each in plugins)
    is_sdpa_or_eager = file.get("attn_implementation") in (None, "sdpa", "eager") and settings["attention"] != "flash"
    if is_sdpa_or_eager and not casts_back and settings["dtype"] != "float32":
        reading.leave_out("attn_implementation", effects.FLOAT32_EMBEDDINGS, file.get("attn_implementation") or "sdpa")


def edits(run: Run, file: ConfigFile) -> Edits:
    accumulation = {"gradient_accumulation_steps": run.accumulation}
    attention = {"attn_implementation": ATTENTION_NAMES.get(run.attention, "sdpa")}
    fsdp = {"fsdp_version": 2, "fsdp_config.auto_wrap_policy": "TRANSFORMER_BASED_WRAP"}
    return {
        ("tokens",): {"sequence_len": run.tokens},
        ("batch",): {"micro_batch_size": run.batch},
        ("accumulation",): {"batch_size": run.batch * run.accumulation} if _sets_total_batch(file) else accumulation,
        ("eval_batch",): _evaluation_edits(run, file),
        ("optimizer",): {"optimizer": OPTIMIZERS[run.optimizer].trainer_names[0]},
        ("checkpointing",): {"gradient_checkpointing": run.checkpointing},
        ("attention",): attention | dict.fromkeys(_ATTENTION_SWITCHES, False),
        ("sharding",): fsdp if run.sharding == "fsdp" else {"fsdp": None, "fsdp_config": None},
        ("double_quant",): {"bnb_config_kwargs.bnb_4bit_use_double_quant": run.double_quant},
        PRECISION: {"bf16": run.dtype == "bfloat16", "fp16": run.dtype == "float16"},
        (*LORA, "four_bit"): _adapter_edits(run, file),
    }


def _evaluation_edits(run: Run, file: ConfigFile) -> dict[str, Any]:
    if not run.eval_batch:
        return dict.fromkeys(_EVALUATION_SCHEDULES)
    data = {} if any(map(file.is_on, _EVALUATION_DATA)) else {"val_set_size": 0.05}
    schedule = {} if any(map(file.is_on, _EVALUATION_SCHEDULES)) else {"eval_strategy": "epoch"}
    return {"eval_batch_size": run.eval_batch, **data, **schedule}


def _adapter_edits(run: Run, file: ConfigFile) -> dict[str, Any]:
    if not run.lora_rank:
        return {"adapter": None, "load_in_4bit": False, "load_in_8bit": False}
    return {
        "adapter": "qlora" if run.four_bit else "lora",
        "load_in_4bit": run.four_bit,
        "load_in_8bit": file.is_on("load_in_8bit") and not run.four_bit,
        "lora_r": run.lora_rank,
        "lora_alpha": file.get("lora_alpha") or 2 * run.lora_rank,  # Axolotl has no default for it.
        "lora_dropout": run.lora_dropout,
        "lora_target_linear": not run.lora_targets,
        **({"lora_target_modules": list(run.lora_targets)} if run.lora_targets else {}),
    }
