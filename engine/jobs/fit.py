"""Plans a training step's memory from a config alone."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadRequest, refuse_errors
from weighbridge.engine.api.events import Job, LengthTraced, Planned
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.api.results.training import Advice, Footprint, Plan
from weighbridge.engine.checkpoints.checks import against_config
from weighbridge.engine.checkpoints.hyperparameters import context_tokens
from weighbridge.engine.checkpoints.weight_sets import MODEL_CONFIG
from weighbridge.engine.memory import devices
from weighbridge.engine.sources.locate import locate
from weighbridge.engine.sources.model_config import config_of
from weighbridge.engine.training import advice as wording
from weighbridge.engine.training import planner
from weighbridge.engine.training.predict.predicting import predicted, predictor_for, traced_as
from weighbridge.engine.training.predict.predictor import Predictor, Variant
from weighbridge.engine.training.step import models
from weighbridge.engine.util.units import format_size

from .workspace import Workspace

_SIXTEENTHS = (16, 1, 8, 4, 12, 2)  # The ends first, so that the chart has its shape at once.


def fit(request: Fit, _: Workspace) -> Job[Plan]:
    source = yield from locate(request.path, "config")
    config, checkpoint = yield from config_of(source)
    if checkpoint:
        if checkpoint.kind == "adapter":
            raise BadRequest(f"{source.name} is an adapter.", file=source.path, remedy="Give its base, and its rank.")
        refuse_errors(each for each in checkpoint.findings if each.file == MODEL_CONFIG and not config)
    step = models.completed(request, config)
    typed = step.device.strip().lower()
    wants_gpu = re.fullmatch("gpu|cuda(:[0-9]+)?", typed) or (typed == "auto" and step.gpus > 1)
    if step.gpus > 1 and not wants_gpu:
        raise BadRequest(
            f"{step.gpus} GPUs cannot be planned for on {typed}.", remedy="Plan for a GPU, or for one device."
        )
    predictor = yield from predictor_for(config, step, "cuda" if wants_gpu else traced_as(devices.choose(typed).id))
    predict = partial(predicted, predictor, gpus=step.gpus, sharding=step.sharding)

    variants = [Variant(step.tokens, step.batch, step.checkpointing, tiled) for tiled in (False, True)]
    footprints = []
    for variant in variants:
        footprints.append((yield from _judged(predict, variant, step)))
    advice, model = None, predictor.stand_in.model
    if step.budget_bytes:
        can_checkpoint = model.supports_gradient_checkpointing
        if chosen := (
            yield from planner.lightest(predict, variants[1], step.budget_bytes, can_checkpoint=can_checkpoint)
        ):
            python = wording.python(step, chosen, source.address, predictor)
            settings = (chosen.checkpointing, chosen.tiled, chosen.chunk_tokens, chosen.batch)
            needed_bytes = (yield from predict(chosen)).needed_bytes
            advice = Advice(*settings, needed_bytes, wording.advice(step, chosen, needed_bytes), python)
    plan = Plan(
        name=source.name,
        description=wording.describe(step),
        tokens=step.tokens,
        device=predictor.device_type,
        parameters=predictor.stand_in.parameters,
        trained_parameters=predictor.trained_parameters,
        budget_bytes=step.budget_bytes,
        stock=footprints[0],
        tiled=footprints[1],
        advice=advice,
        evidence=wording.EVIDENCE[predictor.device_type],
        findings=tuple(_remarks(config, step, footprints[1], advice, predictor)),
    )
    if step.curve:
        yield Planned(plan)
        for tokens in _curve(plan, models.longest_possible(step)):
            for variant in variants:
                yield LengthTraced(
                    variant.tiled, tokens, (yield from predict(replace(variant, tokens=tokens))).needed_bytes
                )
    return plan


def _judged(predict: planner.Predict, variant: Variant, step: Fit) -> Job[Footprint]:
    footprint = yield from predict(variant)
    if not step.budget_bytes:
        return footprint
    longest = yield from planner.longest(predict, variant, step.budget_bytes, models.longest_possible(step))
    margin_bytes = step.budget_bytes - footprint.needed_bytes
    return replace(footprint, fits=margin_bytes >= 0, margin_bytes=margin_bytes, longest_tokens=longest)


def _curve(plan: Plan, most_tokens: int) -> list[int]:
    """Even steps up to a power of two, so that a small change of the controls finds them traced already."""
    end = min(1 << int(1.2 * max(plan.tokens, plan.tiled.longest_tokens or 0)).bit_length(), most_tokens)
    return list(dict.fromkeys(max(end * share // 16, 2) for share in _SIXTEENTHS))


def _remarks(
    config: dict[str, Any], step: Fit, tiled: Footprint, advice: Advice | None, predictor: Predictor
) -> Iterator[Finding]:
    if step.budget_bytes and not advice:
        helps = {"LoRA": not step.lora_rank, "a 4-bit base": not step.four_bit, "FSDP on more GPUs": True}
        ways = wording.those(helps | {"a shorter sequence": bool(tiled.longest_tokens)})
        message = (
            f"No setting of checkpointing, tiling or batch fits in {format_size(step.budget_bytes)}. The weights, "
            f"their gradients and the optimizer alone take {format_size(tiled.stages[-1].peak_bytes)}, "
            "before any allowance."
        )
        yield Finding("warning", Code.DOES_NOT_FIT, None, message, f"Try {', or '.join(ways)}.")
    context = context_tokens(config)
    if context and step.tokens > context:
        message = f"The model's context is {context:,} tokens, and the sequence {step.tokens:,}."
        yield Finding("warning", Code.PAST_CONTEXT, MODEL_CONFIG, message, "Shorten it, or extend the context first.")
    elif context and (tiled.longest_tokens or 0) > context:
        message = f"The longest sequences are those that memory allows. The model's context is {context:,} tokens."
        yield Finding("note", Code.PAST_CONTEXT, MODEL_CONFIG, message, "Stay within it, unless you extend it.")
    if against_config.is_quantised(config) and not models.is_four_bit(config):
        message = "This model is quantised by another method than bitsandbytes', and was planned as if it were not."
        yield Finding(
            "warning", Code.QUANTISATION_IGNORED, MODEL_CONFIG, message, "Plan it with a 4-bit base, as a guide."
        )
    if step.four_bit and (share := predictor.stand_in.packed_share) < 0.5:
        message = f"Only {share:.0%} of the weights are in 4 bits: transformers packs plain linear layers alone."
        yield Finding("warning", Code.HARDLY_PACKED, None, message, "Experts and embeddings stay in 16 bits.")
    if predictor.device_type == "cpu" and step.device == "auto" and step.budget_bytes:
        message = "The engine has no GPU, so this plan is for its CPU."
        yield Finding("note", Code.PLANNED_FOR_CPU, None, message, "For a GPU, add --device cuda, or choose a --card.")
