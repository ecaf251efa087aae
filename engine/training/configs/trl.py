"""Reads and writes the configs of `trl sft` and `trl dpo`."""

import re
from pathlib import PurePath

from weighbridge.engine.training.run import Run

from . import effects, trainer_arguments
from .config_file import ConfigFile, as_mapping, count, dtype, names, number, shown, switch, text, word
from .loading import load_config_file
from .reading import Reading
from .trainer_arguments import ATTENTION_NAMES, LORA, PRECISION, Edits

SFT_KEYS = ("dataset_text_field", "packing", "packing_strategy", "completion_only_loss", "assistant_only_loss")
DPO_KEYS = ("beta", "precompute_ref_log_probs", "f_divergence_type", "label_smoothing", "ld_alpha", "sync_ref_model")
OTHER_TRAINER_KEYS = ("num_generations", "reward_funcs", "desirable_weight", "center_rewards_coefficient")
TRAINER_UNMODELLED = {
    "activation_offloading": effects.ACTIVATION_OFFLOADING,
    "precompute_ref_log_probs": effects.NO_REFERENCE_PASS,
    "model_init_kwargs.use_kernels": effects.FUSED_KERNELS,
    "model_init_kwargs.quantization_config": effects.OTHER_QUANTISATION,
}
MODEL_UNMODELLED = {"load_in_8bit": effects.EIGHT_BIT_BASE}
LORA_UNMODELLED = {
    "use_dora": effects.DORA,
    "lora_modules_to_save": effects.EXTRA_TRAINED,
    "lora_target_parameters": effects.EXTRA_TRAINED,
}
_ALLOCATOR_KEYS = ("env.PYTORCH_ALLOC_CONF", "env.PYTORCH_CUDA_ALLOC_CONF")
_USUAL_TARGETS = ("q_proj", "v_proj")


def dtype_key(file: ConfigFile) -> str:
    return file.spelling("model_init_kwargs.dtype", "model_init_kwargs.torch_dtype", "torch_dtype", "dtype")


def attention_key(file: ConfigFile) -> str:
    return file.spelling("model_init_kwargs.attn_implementation", "attn_implementation")


def length_key(file: ConfigFile) -> str:
    return file.spelling("max_seq_length", "max_length")


def read(reading: Reading) -> None:
    file = reading.file
    reading.take_model("model_name_or_path")
    read_trainer(reading)
    weights = reading.take(dtype_key(file), dtype, "float32")
    reading.set_precision(weights, trainer_arguments.read_autocast(reading, bf16_by_default=True))
    if reading.take("use_peft", switch, False):
        _read_lora(reading)
    if reading.take("load_in_4bit", switch, False):
        reading.settings["four_bit"] = True
        reading.take_as("double_quant", "use_bnb_nested_quant", switch, False)
    reading.leave_out_those_on(MODEL_UNMODELLED)
    _read_launcher(reading)
    _read_allocator(reading)
    _read_dataset(reading)


def read_trainer(reading: Reading) -> None:
    """Read the fields of SFTConfig or DPOConfig, apart from the precision."""
    file = reading.file
    reading.settings["trainer"] = _trainer(reading)
    if "max_length" in file.values and file.get(length_key(file)) is None:  # Null means that nothing is cut off.
        reading.record("max_length", None)
    else:
        reading.take_as("tokens", length_key(file), count, 1024)
    reading.take_as("checkpointing", trainer_arguments.checkpointing_key(file), switch, True)
    trainer_arguments.read_common(reading)
    trainer_arguments.read_attention(reading, attention_key(file))
    if reading.settings["trainer"] == "sft" and reading.take("packing", switch, False):
        reading.set_padding(is_packed=True, always_masks=reading.take("packing_strategy", word, "bfd") != "wrapped")
    else:
        reading.set_padding()
    if file.is_on("padding_free") and reading.settings["batch"] > 1 and reading.settings["attention"] != "flash":
        reading.leave_out("padding_free", effects.FLATTENED_MASK)
    reading.leave_out_those_on(TRAINER_UNMODELLED)


def _trainer(reading: Reading) -> str:
    """Infer which TRL trainer the config is for, and return "sft" or "dpo".

    Only TRL's command line names the trainer, so go by the config's keys, or else by the names of the file and of its
    `output_dir`.
    """
    file = reading.file
    if other := next((key for key in OTHER_TRAINER_KEYS if key in file.values), None):
        reading.leave_out(other, effects.OTHER_STAGE)
        return "sft"
    losses = set(file.parse("loss_type", names) or ())
    has_dpo_keys = any(key in file.values for key in DPO_KEYS) or losses - {"nll", "chunked_nll", "dft"}
    has_sft_keys = any(key in file.values for key in SFT_KEYS) or losses
    titles = f"{file.path.stem} {PurePath(shown(file.get('output_dir'))).name}".lower()
    is_dpo = has_dpo_keys or (not has_sft_keys and re.search("(?<![a-z])dpo(?![a-z])", titles))
    reading.record("trainer", "DPOTrainer" if is_dpo else "SFTTrainer", is_default=not (has_dpo_keys or has_sft_keys))
    return "dpo" if is_dpo else "sft"


def _read_lora(reading: Reading) -> None:
    reading.take_as("lora_rank", "lora_r", count, 16)
    reading.take_as("lora_dropout", "lora_dropout", number, 0.05)
    if reading.file.is_on("lora_target_modules"):
        reading.take_lora_targets("lora_target_modules", "all-linear")
    else:
        reading.settings["lora_targets"] = _default_targets(reading)
        reading.record("lora_target_modules", reading.settings["lora_targets"], is_default=True)
    reading.leave_out_those_on(LORA_UNMODELLED)


def _default_targets(reading: Reading) -> tuple[str, ...]:
    """Return the modules that PEFT adapts in this architecture when it is given none."""
    if model_type := reading.model_config().get("model_type"):
        from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as DEFAULT_TARGETS

        if isinstance(targets := DEFAULT_TARGETS.get(str(model_type)), list):
            return tuple(targets)
    message = "PEFT's default targets for this model are not known, so the plan has its usual ones, q_proj and v_proj."
    reading.note(message, "Set lora_target_modules.")
    return _USUAL_TARGETS


def _read_launcher(reading: Reading) -> None:
    """Read the keys that TRL passes to torchrun or accelerate. `accelerate_config` is a file, or a preset's name."""
    file, key = reading.file, "accelerate_config"
    if written := file.parse(key, text):
        launcher = load_config_file(path) if (path := file.find(written)) else None
        kind = shown(launcher.get("distributed_type")).lower() if launcher else written
        if kind.startswith("fsdp"):
            trainer_arguments.read_fsdp(reading, key, launcher and launcher.get("fsdp_config"))
        elif kind.startswith(("deepspeed", "zero")):
            reading.leave_out(key, effects.DEEPSPEED)
        if launcher and (gpus := launcher.parse("num_processes", count)):
            reading.record(key, written)
            reading.settings["gpus"] = gpus
    if shown(file.get(key := file.spelling("nproc_per_node", "num_processes"))).isdigit():
        reading.take_as("gpus", key, count, 1)


def _read_allocator(reading: Reading) -> None:
    key = reading.file.spelling(*_ALLOCATOR_KEYS)
    if written := reading.file.parse(key, word):
        reading.record(key, reading.file.get(key))
        options = written.replace(" ", "").split(",")
        reading.settings["expandable_segments"] = "expandable_segments:true" in options
        if not all(option.startswith("expandable_segments:") for option in options):
            reading.leave_out(key, effects.OTHER_ALLOCATOR)


def _read_dataset(reading: Reading) -> None:
    datasets = reading.file.get("datasets")
    if reading.file.get("dataset_text_field") not in (None, "text"):  # The dataset's reader would not know the column.
        return
    if not datasets:
        reading.take_dataset("dataset_name", reading.file.get("dataset_name"))
    elif isinstance(datasets, list) and len(datasets) == 1:
        only = as_mapping(datasets[0])
        files = only.get("data_files") or only.get("path")
        reading.take_dataset("datasets", as_mapping(files).get("train", files))


def edits(run: Run, file: ConfigFile) -> Edits:
    lora = {
        "lora_r": run.lora_rank,
        "lora_target_modules": list(run.lora_targets) or "all-linear",
        "lora_dropout": run.lora_dropout,
    }
    weights = "float32" if run.float32_weights else run.dtype
    return trainer_arguments.common_edits(run, file) | {
        ("tokens",): {length_key(file): run.tokens},
        PRECISION: {dtype_key(file): weights, **trainer_arguments.autocast_edits(run)},
        LORA: {"use_peft": True, **lora} if run.lora_rank else {"use_peft": False},
        ("four_bit",): {"load_in_4bit": run.four_bit, "load_in_8bit": False},
        ("double_quant",): {"use_bnb_nested_quant": run.double_quant},
        ("attention",): {attention_key(file): ATTENTION_NAMES.get(run.attention, "sdpa")},
        ("expandable_segments",): {file.spelling(*_ALLOCATOR_KEYS): f"expandable_segments:{run.expandable_segments}"},
    }
