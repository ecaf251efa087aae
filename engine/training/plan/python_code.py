"""Writes the Python that sets a run up, for the user to paste."""

from weighbridge.engine.api.optimizers import OPTIMIZERS
from weighbridge.engine.sweep.recommend import PATCH_IMPORT_LINE
from weighbridge.engine.training.predict.fake_model import FakeModel
from weighbridge.engine.training.run import Run

from .wording import applicable


def _quoted(value: object) -> str:
    """Return the value's repr, in double quotes where that changes nothing."""
    text = repr(value)
    return text if '"' in text or "\\" in text else text.replace("'", '"')


def python(run: Run, address: str, fake: FakeModel) -> str:
    """Write the code that sets the run up, for any transformers 5: it may be pasted into another environment."""
    is_prepared = run.four_bit and run.float32_weights
    imports = []
    if run.lora_rank:
        imports.append("from peft import LoraConfig, get_peft_model")
    if is_prepared:
        imports.append("from peft import prepare_model_for_kbit_training")
    names = applicable({fake.auto_class: True, "BitsAndBytesConfig": run.four_bit, "TrainingArguments": True})
    imports.append(f"from transformers import {', '.join(names)}")
    lines = _loading(run, address, fake.auto_class)
    if is_prepared:
        lines.append("model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)")
    if run.lora_rank:
        targets = _quoted(list(run.lora_targets) or "all-linear")
        dropout = f", lora_dropout={run.lora_dropout}" if run.lora_dropout else ""
        lines.append(f"model = get_peft_model(model, LoraConfig(r={run.lora_rank}, target_modules={targets}{dropout}))")
    if run.checkpointing:
        is_renamed = not hasattr(fake.model, "gradient_checkpointing_enable")  # Announced for version 6.
        lines.append(f"model.{'activation' if is_renamed else 'gradient'}_checkpointing_enable()")
    if run.tiled:
        imports.append(PATCH_IMPORT_LINE)
        chunk = run.chunk_tokens
        lines.append(f"patch(model, mlp_chunk_tokens={chunk}, loss_chunk_tokens={chunk})" if chunk else "patch(model)")
    lines.append(f"arguments = TrainingArguments({', '.join(_arguments(run))})")
    return "\n".join([*imports, "", *lines])


def _loading(run: Run, address: str, auto_class: str) -> list[str]:
    dtype = "float32" if run.float32_weights and not run.four_bit else run.dtype
    call = f'model = {auto_class}.from_pretrained({_quoted(address)}, dtype="{dtype}"'
    if not run.four_bit:
        return [f"{call})"]
    settings = (
        f'bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant={run.double_quant}, bnb_4bit_compute_dtype="{run.dtype}"'
    )
    return ["nf4 = BitsAndBytesConfig(", f"    load_in_4bit=True, {settings}", ")", f"{call}, quantization_config=nf4)"]


def _arguments(run: Run) -> list[str]:
    is_bfloat16 = run.is_mixed_precision and run.dtype == "bfloat16"
    return applicable(
        {
            f"per_device_train_batch_size={run.batch}": True,
            f'optim="{OPTIMIZERS[run.optimizer].trainer_names[0]}"': True,
            f"gradient_accumulation_steps={run.accumulation}": run.accumulation > 1,
            "bf16=True": is_bfloat16,
            "use_cpu=True": is_bfloat16 and not run.card,  # Otherwise bf16 is refused.
            "fp16=True": run.is_mixed_precision and run.dtype == "float16",
            "fsdp=True": run.is_sharded,
        }
    )
