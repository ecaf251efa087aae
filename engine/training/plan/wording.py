"""Describes runs in words."""

from collections.abc import Mapping

from weighbridge.engine.api.cards import PLATFORM_TITLES
from weighbridge.engine.api.optimizers import OPTIMIZERS
from weighbridge.engine.api.results.training import Footprint
from weighbridge.engine.training.run import Run
from weighbridge.engine.util.units import format_size, plural

_TRAINERS = {"plain": "", "transformers": "Trainer", "sft": "SFTTrainer", "dpo": "DPOTrainer"}


def applicable(phrases: Mapping[str, object]) -> list[str]:
    """Return the phrases whose condition is true."""
    return [phrase for phrase, applies in phrases.items() if applies]


def describe(run: Run) -> str:
    lora = f"{'QLoRA' if run.four_bit else 'LoRA'} rank {run.lora_rank}"
    phrases = {
        f"{run.batch:,} × {'2 × ' * (run.trainer == 'dpo')}{plural(run.tokens, 'token')}": True,
        "padded": run.padded,
        f"accumulated over {run.accumulation:,} batches": run.accumulation > 1,
        _TRAINERS[run.trainer]: run.trainer != "plain",
        lora if run.lora_rank else "full fine-tuning": True,
        str(run.dtype): True,
        "float32 weights": run.float32_weights,
        "autocast": run.autocast,
        OPTIMIZERS[run.optimizer].title: True,
        "checkpointing": run.checkpointing,
        "offloading when tiled": run.offload,
        "outputs kept": run.keep_outputs,
        f"evaluation in batches of {run.eval_batch}": run.eval_batch,
        f"{run.sharding.upper()} on {run.gpus} GPUs": run.gpus > 1,
        "expandable segments": run.expandable_segments,
    }
    return ", ".join(applicable(phrases))


def evidence(run: Run) -> str:
    """Say how far predictions for this kind of device have been checked."""
    if not run.card:
        return "Traced for this CPU. Such predictions have been checked against real steps on a CPU."
    if run.card.platform == "macos":
        return "Traced for an Apple GPU, with CUDA's allocator in place of Apple's. It is untested on a Mac."
    traced = f"Traced for {run.card.name} on {PLATFORM_TITLES[run.card.platform]}."
    if run.card.abilities.rocm:
        return f"{traced} Such predictions have been checked for NVIDIA GPUs, but never for AMD's."
    return f"{traced} Such predictions have been checked against runs that others published for NVIDIA GPUs."


def advice(asked: Run, advised: Run, footprint: Footprint) -> str:
    needs = {
        f"patch in chunks of {advised.chunk_tokens}" if advised.chunk_tokens else "patch": advised.tiled,
        "checkpointing": advised.checkpointing,
        "offloading": advised.is_offloaded,
        f"a batch of {advised.batch}, accumulated": advised.batch != asked.batch,
    }
    is_spared = asked.checkpointing and not advised.checkpointing
    subject = "Even without checkpointing, which is faster, the run" if is_spared else "The run"
    means, needed = " and ".join(applicable(needs)) or "the stock model", format_size(footprint.needed_bytes)
    if footprint.verdict == "tight":
        spare = format_size(footprint.margin_bytes or 0)
        return f"{subject} is tight with {means}: it needs {needed}, and has only {spare} to spare."
    return f"{subject} fits with {means}, in {needed}."
