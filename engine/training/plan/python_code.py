"""Writes the Python that sets a run up, for the user to paste.

It uses only names that every transformers 5 has, since it may be pasted into another environment.
"""

from weighbridge.engine.api.optimizers import OPTIMIZERS
from weighbridge.engine.api.requests import MAX_SEQUENCE_TOKENS
from weighbridge.engine.sweep.recommend import PATCH_IMPORT_LINE
from weighbridge.engine.training.predict.fake_model import FakeModel
from weighbridge.engine.training.run import Run
from weighbridge.engine.training.step.models import four_bit_exclusions

from .wording import applicable

_TRL_CLASSES = {"sft": ("SFTConfig", "SFTTrainer"), "dpo": ("DPOConfig", "DPOTrainer")}
_WIDTH = 100


def python(run: Run, address: str, fake: FakeModel) -> str:
    """Return Python source that sets up this run's `model` and training `arguments`, for the user to paste.

    The last line, which creates the trainer, is commented out because it needs the user's dataset.
    """
    arguments_class, trainer_class = _TRL_CLASSES.get(run.trainer, ("TrainingArguments", "Trainer"))
    lines = [*_attention(run), *_model(run, address, fake), _call(f"arguments = {arguments_class}", _arguments(run))]
    if not run.is_trl and run.tokens < MAX_SEQUENCE_TOKENS:
        lines.append(f"# Tokenise with truncation=True, max_length={run.tokens}.")
    if run.gpus > 1:
        lines.append(f"# Launch with: torchrun --nproc_per_node {run.gpus} train.py")
    if run.trainer != "plain":
        inputs = {
            "ref_model=reference": _has_reference(run),
            "args=arguments, train_dataset=train_dataset": True,
            "eval_dataset=eval_dataset": run.eval_batch,
        }
        lines.append(f"# trainer = {trainer_class}(model, {', '.join(applicable(inputs))})")
    return "\n".join([*_environment(run), *_imports(run, fake.auto_class), "", *lines])


def _quoted(value: object) -> str:
    """Return the value's repr, in double quotes where that changes nothing."""
    text = repr(value)
    return text if '"' in text or "\\" in text else text.replace("'", '"')


def _call(start: str, arguments: list[str]) -> str:
    """Write a call on one line, or else with a line for each argument."""
    line = f"{start}({', '.join(arguments)})"
    return line if len(line) <= _WIDTH else "\n".join([f"{start}(", *(f"    {each}," for each in arguments), ")"])


def _has_reference(run: Run) -> bool:
    """Return whether the generated code must load a frozen reference model, as DPO needs without LoRA.

    If the code passed none, TRL would load one itself, in float32.
    """
    return run.trainer == "dpo" and not run.lora_rank


def _environment(run: Run) -> list[str]:
    variable = 'os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"  # Before CUDA is first used.'
    return ["import os", "", variable, ""] if run.expandable_segments else []


def _imports(run: Run, auto_class: str) -> list[str]:
    from_peft = {
        "LoraConfig, get_peft_model": True,
        "prepare_model_for_kbit_training": run.four_bit and run.float32_weights,
    }
    from_transformers = {
        auto_class: True,
        "BitsAndBytesConfig": run.four_bit,
        "Trainer": run.trainer == "transformers",
        "TrainingArguments": not run.is_trl,
    }
    return applicable(
        {
            "import torch": _disabled_kernels(run),
            f"from peft import {', '.join(applicable(from_peft))}": run.lora_rank,
            f"from transformers import {', '.join(applicable(from_transformers))}": True,
            "from transformers.integrations import sdpa_attention": run.attention == "efficient",
            f"from trl import {', '.join(_TRL_CLASSES.get(run.trainer, ()))}": run.is_trl,
            PATCH_IMPORT_LINE: run.tiled,
        }
    )


def _disabled_kernels(run: Run) -> tuple[str, ...]:
    """Return the kernels of SDPA that torch would choose before the run's own."""
    if run.attention == "math":
        return ("flash", "cudnn", "mem_efficient")
    return ("flash", "cudnn") if run.attention == "efficient" and run.card else ()


def _attention(run: Run) -> list[str]:
    lines = [f"torch.backends.cuda.enable_{kernel}_sdp(False)" for kernel in _disabled_kernels(run)]
    if run.attention == "efficient":
        lines.append("sdpa_attention.use_gqa_in_sdpa = lambda *_, **__: False  # Repeat the keys and values.")
    return lines


def _model(run: Run, address: str, fake: FakeModel) -> list[str]:
    names = applicable({"model": True, "reference": _has_reference(run)})
    lines = [_call("nf4 = BitsAndBytesConfig", _four_bit_arguments(run, fake))] if run.four_bit else []
    lines += [_call(f"{name} = {fake.auto_class}.from_pretrained", _loading(run, address)) for name in names]
    if run.four_bit and run.float32_weights:
        lines.append("model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)")
    if run.lora_rank:
        settings = {
            f"r={run.lora_rank}, target_modules={_quoted(list(run.lora_targets) or 'all-linear')}": True,
            f"exclude_modules={_quoted(list(fake.lora_excluded))}": fake.lora_excluded,
            f"lora_dropout={run.lora_dropout}": run.lora_dropout,
        }
        lines.append(f"model = get_peft_model(model, LoraConfig({', '.join(applicable(settings))}))")
    if run.checkpointing:
        is_renamed = not hasattr(fake.model, "gradient_checkpointing_enable")  # Announced for version 6.
        lines.append(f"model.{'activation' if is_renamed else 'gradient'}_checkpointing_enable()")
    if run.tiled:
        lines += [run.patch_call(name) for name in names]
    return lines


def _four_bit_arguments(run: Run, fake: FakeModel) -> list[str]:
    skipped = list(four_bit_exclusions(fake.base.config.to_dict()))
    return [
        "load_in_4bit=True",
        'bnb_4bit_quant_type="nf4"',
        f"bnb_4bit_use_double_quant={run.double_quant}",
        f'bnb_4bit_compute_dtype="{run.dtype}"',
        *([f'bnb_4bit_quant_storage="{run.dtype}"'] if run.is_sharded else []),  # FSDP shards only floats.
        *([f"llm_int8_skip_modules={_quoted(skipped)}"] if skipped else []),
    ]


def _loading(run: Run, address: str) -> list[str]:
    return applicable(
        {
            _quoted(address): True,
            f'dtype="{"float32" if run.float32_weights and not run.four_bit else run.dtype}"': True,
            'attn_implementation="eager"': run.attention == "eager",
            'attn_implementation="flash_attention_2"': run.attention == "flash" and run.card,
            "quantization_config=nf4": run.four_bit,
        }
    )


def _arguments(run: Run) -> list[str]:
    """Return the keyword arguments for the run's `TrainingArguments` or TRL config, each as Python source.

    TRL turns bf16 and gradient checkpointing on by default, so for TRL both are written even when they are off.
    """
    is_bfloat16 = run.is_mixed_precision and run.dtype == "bfloat16"
    return applicable(
        {
            f"per_device_train_batch_size={run.batch}": True,
            f'optim="{OPTIMIZERS[run.optimizer].trainer_names[0]}"': True,
            f"gradient_accumulation_steps={run.accumulation}": run.accumulation > 1,
            f"max_length={run.tokens if run.tokens < MAX_SEQUENCE_TOKENS else None}": run.is_trl,
            f"gradient_checkpointing={run.checkpointing}": run.is_trl,
            f"bf16={is_bfloat16}": is_bfloat16 or run.is_trl,
            "use_cpu=True": is_bfloat16 and not run.card,  # Otherwise bf16 is refused.
            "fp16=True": run.is_mixed_precision and run.dtype == "float16",
            'eval_strategy="epoch"': run.eval_batch,
            f"per_device_eval_batch_size={run.eval_batch}": run.eval_batch,
            'fsdp="full_shard auto_wrap"': run.is_sharded,
            f'fsdp_config={{"version": {run.fsdp_version}}}': run.is_sharded and run.fsdp_version,
        }
    )
