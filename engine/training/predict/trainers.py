"""How each trainer gets a batch's loss from the model. These run on fake tensors, and only their memory is right."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from weighbridge.engine.api.results.training import Trainer
from weighbridge.engine.training.run import Run
from weighbridge.engine.training.step import recipe

from .fake_model import FakeModel
from .trl_head import TiledLogProbabilities

Batch = dict[str, Tensor]
BeginForward = Callable[[], None]
"""Tells the tracer that a second forward pass begins."""


def _plain(fake: FakeModel, batch: Batch, run: Run, _: BeginForward) -> tuple[Tensor, Any]:
    outputs = recipe.forward(fake.model, batch, run)
    return outputs.loss, outputs


def _transformers(fake: FakeModel, batch: Batch, run: Run, _: BeginForward) -> tuple[Tensor, Any]:
    """Under mixed precision, accelerate casts all the model's outputs to float32."""
    from accelerate.utils import convert_to_fp32

    outputs = recipe.forward(fake.model, batch, run)
    if run.is_mixed_precision:
        outputs = convert_to_fp32(outputs)
    return outputs.loss, outputs


def _sft(fake: FakeModel, batch: Batch, run: Run, _: BeginForward) -> tuple[Tensor, Any]:
    return _log_probabilities(fake, batch, run).sum(), None


def _dpo(fake: FakeModel, batch: Batch, run: Run, begin_forward: BeginForward) -> tuple[Tensor, Any]:
    """The reference model runs after the trained one, while that one's activations wait for backward.

    With LoRA it is the same model with the adapter turned off. Otherwise it is a copy, which allocates the same.
    """
    trained = _log_probabilities(fake, batch, run)
    begin_forward()
    with torch.no_grad(), fake.model.disable_adapter() if run.lora_rank else torch.no_grad():
        reference = _log_probabilities(fake, batch, run)
    return (trained - reference).sum(), None


def _log_probabilities(fake: FakeModel, batch: Batch, run: Run) -> Tensor:
    """Run the backbone, and then TRL's own tiled head in place of the model's. Every token is taken to have a label."""
    inputs = {name: tensor for name, tensor in batch.items() if name != "labels"}
    has_triton = bool(run.abilities and run.abilities.triton)
    with recipe.autocast(run, "cpu"):
        outputs = fake.backbone(**inputs, use_cache=False)
        hidden = outputs.last_hidden_state[:, :-1]
        rows = hidden.clone(memory_format=torch.contiguous_format) if has_triton else hidden  # It picks labelled rows.
        weight = fake.base.get_output_embeddings().weight
        arguments = rows.flatten(0, 1), weight, has_triton, run.card is not None
        result: Tensor = TiledLogProbabilities.apply(*arguments)  # type: ignore[no-untyped-call]
    return result


LOSSES: dict[Trainer, Callable[[FakeModel, Batch, Run, BeginForward], tuple[Tensor, Any]]] = {
    "plain": _plain,
    "transformers": _transformers,
    "sft": _sft,
    "dpo": _dpo,
}
"""For each trainer, a function that returns the loss, and the outputs that a loop could hold on to."""
