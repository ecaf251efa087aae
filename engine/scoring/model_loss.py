"""Computes a loaded model's loss on a text with the fused loss kernel, and generates a sample from a prompt."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import transformers

from weighbridge.engine.api.results.scoring import ModelScores
from weighbridge.engine.kernels import patch, unpatch
from weighbridge.engine.training.step.stages import first_tensor

from .tokenising import TokenIds, TokenisedText

_SAMPLE_TOKENS = 32
_MAX_EXPONENT = 700  # A little above this, math.exp overflows.


class _NonFiniteOutput(Exception):
    """Stops a forward pass at the first module whose output holds NaN or Inf. Its argument is the module's name."""


def score_model(
    model: Any, text: TokenisedText, label_smoothing: float, after_sequence: Callable[[], None]
) -> ModelScores:
    """Return the model's mean loss per token, its perplexity and a sample. `after_sequence` may raise to cancel."""
    scores = measure_loss(model, text, label_smoothing, after_sequence)
    if scores.non_finite_in:
        return scores
    return replace(scores, sample=_generate_sample(model, text.tokenizer, text.prompt))


def measure_loss(
    model: Any, text: TokenisedText, label_smoothing: float, after_sequence: Callable[[], None]
) -> ModelScores:
    """Return what `score_model` does, without the sample."""
    model.eval().requires_grad_(False)
    for config in (model.config, model.config.get_text_config()):
        config.output_router_logits = False  # Otherwise an MoE router's auxiliary loss is added.
    total_by_smoothing = dict.fromkeys((0.0, label_smoothing), 0.0)
    for ids in text.sequences:
        for smoothing in total_by_smoothing:
            total_by_smoothing[smoothing] += _mean_loss(model, ids, smoothing) * (len(ids) - 1)
        if not math.isfinite(sum(total_by_smoothing.values())):
            return ModelScores(None, None, None, "", _first_non_finite_module(model, ids))
        after_sequence()
    loss, nll = (total_by_smoothing[smoothing] / text.predicted_tokens for smoothing in (label_smoothing, 0.0))
    return ModelScores(loss, nll, math.exp(min(nll, _MAX_EXPONENT)), "")


def _mean_loss(model: Any, ids: TokenIds, label_smoothing: float) -> float:
    batch = torch.tensor([ids], device=model.device)
    patch(model, label_smoothing=label_smoothing)
    # `patch` fuses the loss only in training mode. Setting the flag on the outermost module alone keeps dropout off.
    model.training = True
    try:
        return float(model(input_ids=batch, labels=batch, use_cache=False).loss)
    finally:
        unpatch(model).training = False


def _first_non_finite_module(model: Any, ids: TokenIds) -> str:
    """Run a sequence again, and name the first module whose output holds NaN or Inf, or else "the loss"."""

    def check_output(name: str, _module: Any, _args: Any, output: Any) -> None:
        if name and (tensor := first_tensor(output)) is not None and not tensor.isfinite().all():
            raise _NonFiniteOutput(name.removesuffix(".default"))

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(check_output, name)))
        try:
            model(input_ids=torch.tensor([ids], device=model.device), use_cache=False)
        except _NonFiniteOutput as stopped:
            return str(stopped)
    return "the loss"


def _generate_sample(model: Any, tokenizer: Any, prompt: TokenIds) -> str:
    configured = model.generation_config.eos_token_id
    candidates = (tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured]))
    eos_ids = [each for each in candidates if each is not None]
    # The checkpoint's other generation settings are discarded, since they can name remote code to run.
    model.generation_config = transformers.GenerationConfig(
        eos_token_id=eos_ids or None, pad_token_id=next(iter(eos_ids), 0)
    )
    batch = torch.tensor([prompt], device=model.device)
    ids = model.generate(batch, attention_mask=torch.ones_like(batch), max_new_tokens=_SAMPLE_TOKENS, do_sample=False)
    sample: str = tokenizer.decode(ids[0, len(prompt) :], skip_special_tokens=True)
    return sample
