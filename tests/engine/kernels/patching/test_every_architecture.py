"""`patch` gives the stock loss and gradients on a tiny model of every causal language model type in transformers."""

import copy
from contextlib import suppress

import pytest
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from support.architectures import FINE_TUNED_FAMILIES, model_types
from support.models import as_peft, checkpointed, lm_batch, lm_step, padded
from support.shrinking import tiny_model
from weighbridge.engine.kernels import patch

pytestmark = pytest.mark.slow

EPSILON = torch.finfo(torch.float32).eps
TOLERANCE = 512 * EPSILON
"""The error allowed in a gradient, relative to its norm: the rounding of sums in another order, over several layers."""
MAX_SHARE_SKIPPED = 0.15
MODEL_TYPES = model_types()
FINE_TUNED = {*FINE_TUNED_FAMILIES, "gemma3n_text", "gemma4_text", "llama4_text"} - {"gemma3n"}
"""Gemma 3n's vision tower needs timm, so its text model stands in for it."""
BATCH = padded(lm_batch()) | {"use_cache": False}


class StockModelFails(Exception):
    """The model cannot be built or trained at the tiny size even without `patch`."""


def with_lora(kind):
    model = tiny_model(kind, attn_implementation="eager")
    head = model.get_output_embeddings()
    # PEFT refuses these two in a Mamba layer, which uses their weights without calling them.
    refused = ("out_proj", "conv1d") if "mamba" in kind or kind in ("falcon_h1", "nemotron_h") else ()
    targets = [
        name
        for name, module in model.named_modules()
        if type(module) in (nn.Linear, Conv1D) and module is not head and not name.endswith(refused)
    ]
    if model.supports_gradient_checkpointing:
        checkpointed(model)
    return as_peft(model, target_modules=targets or "all-linear", task_type=None)


RECIPES = {"full": tiny_model, "lora": with_lora}
_stock_runs = {}
"""Whether the stock model ran, for each type and recipe that has been tried."""


def seeded_step(model):
    torch.manual_seed(0)
    return lm_step(model, BATCH)


def stock_step(kind, recipe):
    """Return an unused model, and the loss and gradients of a copy of it."""
    _stock_runs[kind, recipe] = False
    try:
        model = RECIPES[recipe](kind)
        step = seeded_step(copy.deepcopy(model))
    except Exception as error:
        raise StockModelFails(f"{type(error).__name__}: {' '.join(str(error).split())[:200]}") from error
    if not all(each.isfinite().all() for each in step.values() if each is not None):
        raise StockModelFails("its loss or gradients are not finite")
    _stock_runs[kind, recipe] = True
    return model, step


def can_run(kind, recipe):
    if (kind, recipe) not in _stock_runs:
        with suppress(StockModelFails):
            stock_step(kind, recipe)
    return _stock_runs[kind, recipe]


def disagreements(actual, expected):
    """Return the relative error of each result that differs by more than rounding.

    Some gradients are zero but for rounding, such as that of the keys' bias. Their error is on the scale of the whole.
    """
    assert {name for name in actual if actual[name] is None} == {name for name in expected if expected[name] is None}
    norms = {name: each.norm() for name, each in expected.items() if each is not None}
    noise = EPSILON * torch.stack([norm for name, norm in norms.items() if name != "loss"]).norm()
    errors = {name: (actual[name] - expected[name]).norm() for name in norms}
    failed = [name for name, norm in norms.items() if not errors[name] <= TOLERANCE * norm + noise]
    return {name: float(errors[name] / norms[name]) for name in failed}


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_the_loss_and_every_gradient_are_the_stock_ones(kind, recipe, kernel_log):
    try:
        model, expected = stock_step(kind, recipe)
    except StockModelFails as reason:
        pytest.skip(f"the stock {kind} fails at the tiny size: {reason}")
    actual = seeded_step(patch(model, mlp_chunk_tokens=5, loss_chunk_tokens=7, offload=True))
    assert disagreements(actual, expected) == {}
    assert "Weighbridge tiled" in kernel_log() and "tiled no modules" not in kernel_log()
    if kind in FINE_TUNED:
        assert "is not tiled" not in kernel_log() and "The loss is fused" in kernel_log()


@pytest.mark.parametrize("recipe", RECIPES)
def test_few_types_are_skipped_and_none_that_people_fine_tune(recipe):
    skipped = {kind for kind in MODEL_TYPES if not can_run(kind, recipe)}
    assert not skipped & FINE_TUNED
    assert len(skipped) <= MAX_SHARE_SKIPPED * len(MODEL_TYPES), sorted(skipped)
