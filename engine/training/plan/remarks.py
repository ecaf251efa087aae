"""The findings that go with a plan: what it assumed, and what it could not model."""

import math
from collections.abc import Iterator
from dataclasses import replace

from torch.torch_version import TorchVersion

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.training import Plan
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.hyperparameters import context_tokens
from weighbridge.engine.checkpoints.quantisation import declares_quantisation
from weighbridge.engine.runtime import requirements
from weighbridge.engine.training.predict.predictor import Predictor
from weighbridge.engine.training.run import Run, is_stored_in_four_bits
from weighbridge.engine.util.units import format_size

from .planner import Planner
from .wording import applicable

_MIN_QUADRATIC_TOKENS = 2048
"""Below this length, the attention scores are a small part of a step."""
_PLANNED_TRL = "1.20"


def about_the_run(planner: Planner, run: Run) -> Iterator[Finding]:
    yield from _about_the_model(planner.predictor, run)
    yield from _about_the_stack(run, planner.simulate(run).attention)
    if run.budget_bytes and (full := planner.full_batch(run)) and planner.fits(run) and not planner.fits(full):
        message = (
            "The run fits with padded batches, but not with a batch in which every sequence has the full length. Such "
            "a batch has no attention mask, so on this card torch uses its math kernel, which needs more memory."
        )
        remedy = "Give --data to see whether such a batch can occur, or plan with --attention efficient."
        yield Finding("warning", Code.QUADRATIC_ATTENTION, None, message, remedy)


def _about_the_model(predictor: Predictor, run: Run) -> Iterator[Finding]:
    config, fake = predictor.config, predictor.fake_model(run)
    if (context := context_tokens(config)) and run.tokens > context:
        message = f"The model's context is {context:,} tokens, and the sequence has {run.tokens:,}."
        remedy = "Shorten the sequence, or extend the model's context first."
        yield Finding("warning", Code.PAST_CONTEXT, MODEL_CONFIG, message, remedy)
    if declares_quantisation(config) and not is_stored_in_four_bits(config):
        message = "This model is quantised by a method other than bitsandbytes. It was planned as if it were not."
        remedy = "For a rough estimate, plan it with a 4-bit base (--qlora)."
        yield Finding("warning", Code.QUANTISATION_IGNORED, MODEL_CONFIG, message, remedy)
    four_bit = sum(math.prod(weight.shape) for weight in fake.inventory.weights if weight.scales_bytes)
    if run.four_bit and (share := four_bit / fake.parameters) < 0.5:
        message = f"Only {share:.0%} of the weights are in 4 bits: transformers quantises only plain linear layers."
        yield Finding("warning", Code.HARDLY_PACKED, None, message, "Experts and embeddings stay in 16 bits.")
    if run.card and (packages := fake.omissions.kernel_packages):
        message = (
            "The state-space or linear-attention layers were planned as plain torch runs them. With "
            f"{' and '.join(packages)} installed, a GPU runs fused kernels, which usually need much less memory."
        )
        yield Finding("note", Code.NOT_MODELLED, None, message, "Install them, and use --measure on that GPU.")
    if fake.lora_excluded:
        message = f"The plan has no adapter on {', '.join(fake.lora_excluded)}, which cannot take one."
        yield Finding("note", Code.NOT_MODELLED, None, message, "List those in LoraConfig's exclude_modules too.")
    if media := " or ".join(fake.omissions.media):
        message = f"The plan is for text alone. It does not count {media} in a batch"
        message += ", and leaves out some or all of the encoder's weights." if fake.omissions.lacks_towers else "."
        yield Finding("note", Code.NOT_MODELLED, None, message, f"If you train on {media}, leave a wider margin.")
    if run.offload and not (run.card and run.card.platform != "macos"):
        message = "Offloading saves nothing on a CPU or a Mac, where the host's memory is also the device's."
        yield Finding("note", Code.NOT_MODELLED, None, message, "Plan for a card that has memory of its own.")
    if not run.card and run.device == "auto" and run.budget_bytes:
        message = "The engine has no GPU, so this plan is for its CPU."
        yield Finding("note", Code.PLANNED_FOR_CPU, None, message, "For a GPU, add --device cuda, or choose a --card.")


def _about_the_stack(run: Run, attention: frozenset[str]) -> Iterator[Finding]:
    """Yield findings on the card and the libraries: emulated bfloat16, quadratic attention, FSDP1 and an older TRL."""
    if run.card and run.dtype == "bfloat16" and not run.card.abilities.bfloat16:
        message = f"{run.card.name} has no bfloat16 instructions. torch emulates them, which is several times slower."
        yield Finding("warning", Code.NO_BFLOAT16, None, message, "Train in float16 instead.")
    if run.card and run.attention == "auto" and "math" in attention and run.tokens >= _MIN_QUADRATIC_TOKENS:
        message = (
            f"On {run.card.name}, torch has no fused attention kernel for this run. Its math kernel keeps float32 "
            "scores for every pair of tokens, so memory grows with the square of the length."
        )
        remedy = "Use patch, which tiles attention, or choose shorter sequences."
        if run.card.abilities.efficient_attention:
            remedy = (
                "Use patch, which tiles attention. For the memory-efficient kernel without it, use a dtype that the "
                "card supports, and repeat the keys and values for every query head: plan with --attention efficient."
            )
        yield Finding("warning", Code.QUADRATIC_ATTENTION, None, message, remedy)
    if run.may_keep_layer_inputs and run.fsdp_version is None:
        message = (
            "The plan includes extra memory in case you use FSDP1. With LoRA, FSDP1 can keep each layer's input and "
            "its gradient until the backward pass ends."
        )
        yield Finding("note", Code.OLDER_TRAINER, None, message, "If you use FSDP2, add --fsdp-version 2.")
    if run.is_trl and (version := requirements.version_of("trl")) and TorchVersion(version) < _PLANNED_TRL:
        message = (
            f"The plan follows TRL {_PLANNED_TRL}, which never builds the full logits. The engine has TRL {version}, "
            "which may build them, and then needs more memory."
        )
        remedy = "Update TRL, or plan with --trainer transformers as a guide."
        yield Finding("warning", Code.OLDER_TRAINER, None, message, remedy)


def about_the_searches(predictor: Predictor, run: Run, plan: Plan) -> Iterator[Finding]:
    if run.budget_bytes and not plan.advice:
        ways = {"LoRA": not run.lora_rank, "a 4-bit base": not run.four_bit, "FSDP on more GPUs": True}
        ways["a shorter sequence"] = bool(plan.tiled.longest_tokens)
        message = (
            f"No setting of checkpointing, tiling or batch size fits in {format_size(run.budget_bytes)}. The weights, "
            f"their gradients and the optimizer alone take {format_size(plan.tiled.stages[-1].peak_bytes)}."
        )
        if (evaluation_bytes := plan.tiled.evaluation_bytes or 0) > max(plan.tiled.total_bytes, run.budget_bytes):
            message = f"Evaluation takes {format_size(evaluation_bytes)}, whatever the checkpointing and tiling."
        remedy = "Choose one of the alternatives." if plan.alternatives else f"Try {', or '.join(applicable(ways))}."
        yield Finding("warning", Code.DOES_NOT_FIT, None, message, remedy)
    if (tiled := replace(run, tiled=True)).is_offloaded and run.card and (longest := plan.tiled.longest_tokens):
        host_bytes = predictor.trace_training(replace(tiled, tokens=longest)).offloaded_bytes
        message = (
            f"The limits are those of the GPU's memory. At {longest:,} tokens, offloading also takes "
            f"{format_size(host_bytes)} of the host's RAM for each GPU."
        )
        yield Finding("note", Code.NOT_MODELLED, None, message, "Check that the host has that much free.")
    context = context_tokens(predictor.config)
    if context and run.tokens <= context < (plan.tiled.longest_tokens or 0):
        message = f"The longest sequences are those that memory allows. The model's context is {context:,} tokens."
        yield Finding(
            "note", Code.PAST_CONTEXT, MODEL_CONFIG, message, "Stay within the context, unless you extend it."
        )
