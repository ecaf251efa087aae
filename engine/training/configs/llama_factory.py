"""Reads and writes LLaMA-Factory's configs."""

from typing import Any

from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.training.run import Run

from . import effects, trainer_arguments
from .config_file import ConfigFile, as_mapping, count, names, number, switch, word
from .reading import Reading
from .trainer_arguments import LORA, PRECISION, Edits

_ATTENTION = {"auto": "auto", "sdpa": "auto", "disabled": "eager", "fa2": "flash", "fa3": "flash"}
_USUAL_COLUMNS = ("instruction", "input", "output", "system", "text", "messages", "conversations", "chosen", "rejected")
UNMODELLED = {
    "enable_liger_kernel": effects.FUSED_KERNELS,
    "use_v1_kernels": effects.FUSED_KERNELS,
    "use_unsloth": effects.UNSLOTH,
    "use_unsloth_gc": effects.ACTIVATION_OFFLOADING,
    "use_kt": effects.WEIGHT_OFFLOADING,
    "upcast_layernorm": effects.FLOAT32_PARTS,
    "upcast_lmhead_output": effects.FLOAT32_PARTS,
    "shift_attn": effects.OTHER_ATTENTION,
    "fp8": effects.OTHER_QUANTISATION,
    "use_llama_pro": effects.SOME_LAYERS,
    "ref_model": effects.SECOND_MODEL,
    "use_asft_loss": effects.SECOND_MODEL,
    "predict_with_generate": effects.GENERATION,
    "compute_accuracy": effects.KEPT_LOGITS,
    **dict.fromkeys(("use_mca", "use_megatron_bridge", "use_hyper_parallel"), effects.SPLIT_ACROSS_GPUS),
    **dict.fromkeys(("use_galore", "use_apollo", "use_badam", "use_adam_mini", "use_muon"), effects.LOW_RANK_OPTIMIZER),
}
LORA_UNMODELLED = {
    "use_dora": effects.DORA,
    "additional_target": effects.EXTRA_TRAINED,
    "adapter_name_or_path": effects.SAVED_ADAPTER,
}


def read(reading: Reading) -> None:
    file = reading.file
    reading.take_model("model_name_or_path")
    stage = reading.take("stage", word, "sft")
    reading.settings["trainer"] = "dpo" if stage in ("dpo", "rm") else "transformers"  # Both take pairs of answers.
    if stage not in ("sft", "pt"):
        reading.leave_out("stage", effects.FULL_LOGITS if stage == "dpo" else effects.OTHER_STAGE)
    reading.take_as("tokens", "cutoff_len", count, 2048)
    _read_method(reading)
    is_disabled = reading.take("disable_gradient_checkpointing", switch, False)
    reading.settings["checkpointing"] = not is_disabled or file.is_on(trainer_arguments.checkpointing_key(file))
    trainer_arguments.read_common(reading, also_evaluates=file.is_on("do_eval"))
    reading.settings["attention"] = _ATTENTION[reading.take("flash_attn", _attention_name, "auto")]
    is_neat = bool(file.parse("neat_packing", switch))
    is_packed = reading.take("packing", switch, is_neat or stage == "pt") or is_neat
    reading.set_padding(is_packed=is_packed, always_masks=is_neat)
    _read_dataset(reading)
    reading.leave_out_those_on(UNMODELLED)


def _attention_name(value: Any) -> str:
    """Parse the value of `flash_attn` into an attention name. In older configs it is true ("fa2") or false ("auto")."""
    name = ("fa2" if value else "auto") if isinstance(value, bool) else word(value)
    if name not in _ATTENTION:
        raise ValueError(f"{name!r} is not one of {', '.join(_ATTENTION)}.")
    return name


def _read_method(reading: Reading) -> None:
    """Read the fine-tuning method, with its LoRA settings, quantisation and precision.

    LLaMA-Factory loads a model in the dtype that it is stored in, and casts the trained weights to float32.
    """
    file = reading.file
    method = reading.take("finetuning_type", word, "lora")
    has_adapter = method not in ("full", "freeze")
    if method not in ("full", "lora"):
        reading.leave_out("finetuning_type", effects.OTHER_ADAPTER if has_adapter else effects.SOME_LAYERS)
    if has_adapter:
        reading.take_as("lora_rank", "lora_rank", count, 8)
        reading.take_as("lora_dropout", "lora_dropout", number, 0.0)
        reading.take_lora_targets("lora_target", "all")
        reading.leave_out_those_on(LORA_UNMODELLED)
    if bits := file.parse("quantization_bit", count):
        _read_quantisation(reading, bits)
    keeps_dtype = reading.take("pure_bf16", switch, False) or file.is_on("use_badam") or has_adapter
    reading.set_precision("auto" if keeps_dtype else "float32", trainer_arguments.read_autocast(reading))


def _read_quantisation(reading: Reading, bits: int) -> None:
    reading.record("quantization_bit", bits)
    if bits <= 4:
        reading.settings["four_bit"] = True
        reading.take_as("double_quant", "double_quantization", switch, True)
    if bits != 4:
        reading.leave_out("quantization_bit", effects.EIGHT_BIT_BASE if bits == 8 else effects.OTHER_QUANTISATION)
    elif reading.take("quantization_method", word, "bnb") not in ("bnb", "bitsandbytes"):
        reading.leave_out("quantization_method", effects.OTHER_QUANTISATION)


def _read_dataset(reading: Reading) -> None:
    """Look a single dataset's name up in dataset_info.json, and take its file if its columns have the usual names."""
    file = reading.file
    datasets, folder = file.parse("dataset", names) or (), file.get("dataset_dir") or "data"
    if len(datasets) == 1 and isinstance(folder, str) and (index := file.find(f"{folder}/dataset_info.json")):
        entry = as_mapping(read_json_object(index, []).get(datasets[0]))
        if all(column in _USUAL_COLUMNS for column in as_mapping(entry.get("columns")).values()):
            reading.take_dataset("dataset", str(index.parent / str(entry.get("file_name"))))


def edits(run: Run, file: ConfigFile) -> Edits:
    common = trainer_arguments.common_edits(run, file)
    if not run.eval_batch:
        common["eval_batch",]["do_eval"] = False
    elif not (file.is_on("val_size") or file.is_on("eval_dataset")):
        common["eval_batch",]["val_size"] = 0.05
    lora = {"lora_rank": run.lora_rank, "lora_target": ",".join(run.lora_targets) or "all"}
    is_pure = not run.lora_rank and not run.float32_weights and run.dtype == "bfloat16"
    return common | {
        ("tokens",): {"cutoff_len": run.tokens},
        ("checkpointing",): {
            "disable_gradient_checkpointing": not run.checkpointing,
            **({} if run.checkpointing else common["checkpointing",]),
        },
        ("attention",): {"flash_attn": {"flash": "fa2", "eager": "disabled"}.get(run.attention, "auto")},
        ("four_bit",): {"quantization_bit": 4, "quantization_method": "bnb"}
        if run.four_bit
        else {"quantization_bit": None},
        ("double_quant",): {"double_quantization": run.double_quant},
        PRECISION: common[PRECISION] | {"pure_bf16": is_pure},
        LORA: {"finetuning_type": "lora", **lora, "lora_dropout": run.lora_dropout}
        if run.lora_rank
        else {"finetuning_type": "full"},
    }
