"""A step in words, and as Python to paste."""

from weighbridge.engine.api.requests import Fit, Step
from weighbridge.engine.sweep.recommend import IMPORT_LINE
from weighbridge.engine.util.units import format_size, plural

from .predict.predictor import Predictor, Variant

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


def those(words: dict[str, bool]) -> list[str]:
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
    return ", ".join(those(words))


def advice(step: Step, variant: Variant, needed_bytes: int) -> str:
    needs = {
        f"patch in chunks of {variant.chunk_tokens}" if variant.chunk_tokens else "patch": variant.tiled,
        "checkpointing": variant.checkpointing,
        f"a batch of {variant.batch}, accumulated": variant.batch != step.batch,
    }
    spared = step.checkpointing and not variant.checkpointing
    start = "Even without checkpointing, which is faster, it" if spared else "It"
    return f"{start} fits with {' and '.join(those(needs)) or 'the stock model'}, in {format_size(needed_bytes)}."


def _quoted(value: object) -> str:
    """As a formatter would have it, where that changes nothing."""
    text = repr(value)
    return text if '"' in text or "\\" in text else text.replace("'", '"')


def python(step: Fit, variant: Variant, address: str, predictor: Predictor) -> str:
    """Write the code that sets the run up, for any transformers 5: it may be pasted into another environment."""
    auto_class = predictor.stand_in.auto_class
    is_prepared = step.four_bit and step.float32_weights
    imports = []
    if step.lora_rank:
        imports.append("from peft import LoraConfig, get_peft_model")
    if is_prepared:
        imports.append("from peft import prepare_model_for_kbit_training")
    names = those({auto_class: True, "BitsAndBytesConfig": step.four_bit, "TrainingArguments": True})
    imports.append(f"from transformers import {', '.join(names)}")
    lines = _loading(step, address, auto_class)
    if is_prepared:
        lines.append("model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)")
    if step.lora_rank:
        targets = _quoted(list(step.lora_targets) or "all-linear")
        dropout = f", lora_dropout={step.lora_dropout}" if step.lora_dropout else ""
        lines.append(
            f"model = get_peft_model(model, LoraConfig(r={step.lora_rank}, target_modules={targets}{dropout}))"
        )
    if variant.checkpointing:
        is_renamed = not hasattr(predictor.stand_in.model, "gradient_checkpointing_enable")  # Announced for version 6.
        lines.append(f"model.{'activation' if is_renamed else 'gradient'}_checkpointing_enable()")
    if variant.tiled:
        imports.append(IMPORT_LINE)
        chunk = variant.chunk_tokens
        lines.append(f"patch(model, mlp_chunk_tokens={chunk}, loss_chunk_tokens={chunk})" if chunk else "patch(model)")
    lines.append(f"arguments = TrainingArguments({', '.join(_arguments(step, variant, predictor.device_type))})")
    return "\n".join([*imports, "", *lines])


def _loading(step: Fit, address: str, auto_class: str) -> list[str]:
    dtype = "float32" if step.float32_weights and not step.four_bit else step.dtype
    call = f'model = {auto_class}.from_pretrained({_quoted(address)}, dtype="{dtype}"'
    if not step.four_bit:
        return [f"{call})"]
    settings = f'bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype="{step.dtype}"'
    return ["nf4 = BitsAndBytesConfig(", f"    load_in_4bit=True, {settings}", ")", f"{call}, quantization_config=nf4)"]


def _arguments(step: Fit, variant: Variant, device_type: str) -> list[str]:
    is_mixed = step.autocast or step.float32_weights
    return those(
        {
            f"per_device_train_batch_size={variant.batch}": True,
            f'optim="{_OPTIMIZERS[step.optimizer][1]}"': True,
            f"gradient_accumulation_steps={step.batch // variant.batch}": variant.batch != step.batch,
            "bf16=True": is_mixed and step.dtype == "bfloat16",
            "use_cpu=True": is_mixed and step.dtype == "bfloat16" and device_type == "cpu",  # Or bf16 is refused.
            "fp16=True": is_mixed and step.dtype == "float16",
            "fsdp=True": step.gpus > 1 and step.sharding == "fsdp",
        }
    )
