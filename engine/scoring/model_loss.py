"""A model's loss on sequences, through the fused kernel, and what it says after a prompt."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import transformers

from weighbridge.engine.api.results.scoring import Marks
from weighbridge.engine.kernels import patch, unpatch
from weighbridge.engine.training.step.stages import first_tensor

_SAMPLE_TOKENS = 32
Ids = list[int]


class _NotFinite(Exception):
    pass


def marks(
    model: Any, tokenizer: Any, sequences: Sequence[Ids], prompt: Ids, smoothing: float, tell: Callable[[], None]
) -> Marks:
    """`tell` is called after each sequence, and may raise."""
    model.eval().requires_grad_(False)
    for config in (model.config, model.config.get_text_config()):
        config.output_router_logits = False  # Or a router's own loss is added.
    sums = dict.fromkeys((0.0, smoothing), 0.0)
    for ids in sequences:
        for each in sums:
            sums[each] += _loss(model, ids, each) * (len(ids) - 1)
        if not math.isfinite(sum(sums.values())):
            return Marks(None, None, None, "", _first_not_finite(model, ids))
        tell()
    count = sum(len(ids) - 1 for ids in sequences)
    nll = sums[0.0] / count
    return Marks(sums[smoothing] / count, nll, math.exp(min(nll, 700)), _sample(model, tokenizer, prompt))


def _loss(model: Any, ids: Ids, smoothing: float) -> float:
    """`patch` fuses the loss of a model in training. Only the outermost is told so, which leaves dropout off."""
    batch = torch.tensor([ids], device=model.device)
    patch(model, label_smoothing=smoothing)
    model.training = True
    try:
        return float(model(input_ids=batch, labels=batch, use_cache=False).loss)
    finally:
        unpatch(model).training = False


def _first_not_finite(model: Any, ids: Ids) -> str:
    def look(name: str, _module: Any, _args: Any, output: Any) -> None:
        if name and (tensor := first_tensor(output)) is not None and not tensor.isfinite().all():
            raise _NotFinite(name.removesuffix(".default"))

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(look, name)))
        try:
            model(input_ids=torch.tensor([ids], device=model.device), use_cache=False)
        except _NotFinite as found:
            return str(found)
    return "the loss"


def _sample(model: Any, tokenizer: Any, prompt: Ids) -> str:
    stops = model.generation_config.eos_token_id
    stops = [
        each for each in (tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])) if each is not None
    ]
    # Nothing of the folder's own settings, which may name code to fetch.
    model.generation_config = transformers.GenerationConfig(
        eos_token_id=stops or None, pad_token_id=next(iter(stops), 0)
    )
    batch = torch.tensor([prompt], device=model.device)
    made = model.generate(batch, attention_mask=torch.ones_like(batch), max_new_tokens=_SAMPLE_TOKENS, do_sample=False)
    text: str = tokenizer.decode(made[0, len(prompt) :], skip_special_tokens=True)
    return text
