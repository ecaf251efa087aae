"""A step in words, and as Python to paste."""

from ..recommend import IMPORT_LINE
from ..requests import Fit, Step
from ..units import plural
from .predictor import Variant

_OPTIMIZERS = {
    "adamw": ("AdamW", "adamw_torch"),
    "adamw-fused": ("fused AdamW", "adamw_torch_fused"),
    "adamw-8bit": ("8-bit AdamW", "adamw_bnb_8bit"),
    "sgd": ("SGD", "sgd"),
}
EVIDENCE = {
    "cpu": "Traced for this CPU. Such traces have been checked against real steps on a CPU.",
    "cuda": "Traced for an NVIDIA GPU. Such traces have been checked against real steps on a CPU only, never on a GPU. "
    "The allowances are estimates.",
}


def _those(words: dict[str, bool]) -> list[str]:
    return [each for each, applies in words.items() if applies]


def describe(step: Fit) -> str:
    lora = f"{'QLoRA' if step.four_bit else 'LoRA'} rank {step.lora_rank}"
    words = {
        f"{step.batch:,} × {plural(step.tokens, 'token')}": True,
        lora if step.lora_rank else "full fine-tuning": True,
        str(step.dtype): True,
        "float32 weights": step.float32_weights,
        "autocast": step.autocast or step.float32_weights,
        _OPTIMIZERS[step.optimizer][0]: True,
        "checkpointing": step.checkpointing,
        f"{step.sharding.upper()} on {step.gpus} GPUs": step.gpus > 1,
    }
    return ", ".join(_those(words))


def advice(step: Step, variant: Variant) -> str:
    needs = {
        f"patch in chunks of {variant.chunk_tokens}" if variant.chunk_tokens else "patch": variant.tiled,
        "checkpointing": variant.checkpointing,
        f"a batch of {variant.batch}, accumulated": variant.batch != step.batch,
    }
    spared = ", and needs no checkpointing" if step.checkpointing and not variant.checkpointing else ""
    return f"It fits with {' and '.join(_those(needs)) or 'the stock model'}{spared}."


def _quoted(value: object) -> str:
    """As a formatter would have it, where that changes nothing."""
    text = repr(value)
    return text if '"' in text or "\\" in text else text.replace("'", '"')


def python(step: Fit, variant: Variant, address: str, auto_class: str, checkpointing_method: str) -> str:
    dtype = "float32" if step.float32_weights and not step.four_bit else step.dtype
    names, from_peft = [auto_class, "TrainingArguments"], []
    loading, lines = f'{_quoted(address)}, dtype="{dtype}"', []
    if step.four_bit:
        names.insert(1, "BitsAndBytesConfig")
        settings = f'bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype="{step.dtype}"'
        lines += ["nf4 = BitsAndBytesConfig(", f"    load_in_4bit=True, {settings}", ")"]
        loading += ", quantization_config=nf4"
    lines.append(f"model = {auto_class}.from_pretrained({loading})")
    if step.four_bit and step.float32_weights:
        from_peft.append("prepare_model_for_kbit_training")
        lines.append("model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)")
    if step.lora_rank:
        from_peft[:0] = ["LoraConfig", "get_peft_model"]
        targets, dropout = (
            list(step.lora_targets) or "all-linear",
            f", lora_dropout={step.lora_dropout}" * bool(step.lora_dropout),
        )
        lines.append(
            f"model = get_peft_model(model, LoraConfig(r={step.lora_rank}, target_modules={_quoted(targets)}{dropout}))"
        )
    if variant.checkpointing:
        lines.append(f"model.{checkpointing_method}_enable()")
    if variant.tiled:
        chunks = f", mlp_chunk_tokens={variant.chunk_tokens}, loss_chunk_tokens={variant.chunk_tokens}"
        lines.append(f"patch(model{chunks * bool(variant.chunk_tokens)})")
    arguments = [f"per_device_train_batch_size={variant.batch}", f'optim="{_OPTIMIZERS[step.optimizer][1]}"']
    arguments += [f"gradient_accumulation_steps={step.batch // variant.batch}"] * (variant.batch != step.batch)
    if (step.autocast or step.float32_weights) and step.dtype != "float32":
        arguments.append("bf16=True" if step.dtype == "bfloat16" else "fp16=True")
    arguments += ["fsdp=True"] * (step.gpus > 1 and step.sharding == "fsdp")
    lines.append(f"arguments = TrainingArguments({', '.join(arguments)})")
    imports = [f"from peft import {', '.join(from_peft)}"] * bool(from_peft) + [
        f"from transformers import {', '.join(names)}"
    ]
    return "\n".join([*imports, *[IMPORT_LINE] * variant.tiled, "", *lines])
