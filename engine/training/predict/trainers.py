"""How each trainer gets a batch's loss from the model. These run on fake tensors, and only their memory is right."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.results.training import Trainer
from weighbridge.engine.kernels import patch, unpatch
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
    """Run the forward pass as transformers' Trainer does, and return the loss and the model's outputs.

    Under autocast, accelerate casts all those outputs to float32.
    """
    from accelerate.utils import convert_to_fp32

    run = _under_accelerate(run)
    evaluation = {"skip_logits": True} if run.tiled and not fake.model.training else {}  # As `patch` sees for itself.
    outputs = recipe.forward(fake.model, batch | _inputs(batch) | evaluation, run)
    if run.is_mixed_precision:
        outputs = convert_to_fp32(outputs)
    return outputs.loss, outputs


def _sft(fake: FakeModel, batch: Batch, run: Run, _: BeginForward) -> tuple[Tensor, Any]:
    return _trl_loss(fake, _trl_inputs(fake, batch, run), run, with_routers=_balances_experts(fake)), None


def _dpo(fake: FakeModel, batch: Batch, run: Run, begin_forward: BeginForward) -> tuple[Tensor, Any]:
    """Run DPOTrainer's two forward passes, and return a stand-in for its loss, and None for the outputs.

    The reference model runs second, while the trained model's activations are still held for backward.
    """
    inputs = _trl_inputs(fake, batch, run)
    trained = _trl_loss(fake, inputs, run, with_routers=_balances_experts(fake))
    begin_forward()
    with torch.no_grad(), _as_the_reference(fake, run):
        reference = _trl_loss(fake, inputs, run, with_routers=False)
    return trained - reference, None


@contextmanager
def _as_the_reference(fake: FakeModel, run: Run) -> Iterator[None]:
    """Inside the block, make the model allocate what DPO's reference model would.

    With LoRA the reference is the same model with the adapter off. It is traced with the adapter on, which takes a
    little more. Otherwise TRL loads the model again, so it is in evaluation mode and has not been through `patch`.
    """
    with ExitStack() as stack:
        if not run.lora_rank:
            stack.callback(fake.model.train, fake.model.training)
            fake.model.eval()
            if run.tiled:
                stack.callback(lambda: patch(fake.model, **run.patch_arguments))
                unpatch(fake.model)
        yield


def _under_accelerate(run: Run) -> Run:
    """Return the run with autocast off if it uses FSDP, and otherwise unchanged.

    With FSDP2, accelerate has each unit's weights cast as they are gathered, in place of autocast.
    """
    return replace(run, autocast=False) if run.is_sharded else run


def _inputs(batch: Batch) -> Batch:
    """Return the backbone's inputs. Collators give a mask even where nothing is padded."""
    mask = batch["attention_mask"] if "attention_mask" in batch else torch.ones_like(batch["input_ids"])
    return {"input_ids": batch["input_ids"], "attention_mask": mask}


def _trl_inputs(fake: FakeModel, batch: Batch, run: Run) -> Batch:
    """Return the backbone's inputs as TRL passes them: on some cards, with SDPA, padded to a multiple of 128 tokens."""
    is_sdpa = fake.base.config._attn_implementation == "sdpa" or run.attention == "efficient"
    padding = -run.tokens % 128 if is_sdpa and run.abilities and run.abilities.trl_pads else 0
    return {name: functional.pad(each, (0, padding)) if padding else each for name, each in _inputs(batch).items()}


def _trl_loss(fake: FakeModel, inputs: Batch, run: Run, *, with_routers: bool) -> Tensor:
    """Run the backbone, and then TRL's own tiled head in place of the model's. Every token is taken to have a label."""
    if hasattr(head := fake.base.get_output_embeddings(), "base_layer"):
        message = "TRL's trainers read the output layer's weight directly, and refuse a LoRA adapter on it."
        raise BadRequest(message, remedy="Take lm_head out of the LoRA targets, or use transformers' Trainer.")
    has_triton = bool(run.abilities and run.abilities.triton)
    is_capped = getattr(fake.base.config.get_text_config(), "final_logit_softcapping", None) is not None
    with recipe.autocast(_under_accelerate(run), "cpu"):
        outputs = fake.backbone(**inputs, use_cache=False, **({"output_router_logits": True} if with_routers else {}))
        hidden = outputs.last_hidden_state[:, :-1]
        rows = hidden.clone(memory_format=torch.contiguous_format) if has_triton else hidden  # It picks labelled rows.
        arguments = head.weight, has_triton, run.card is not None, is_capped
        loss: Tensor = TiledLogProbabilities.apply(rows.flatten(0, 1), *arguments).sum()  # type: ignore[no-untyped-call]
        del rows
        if with_routers and outputs.router_logits:
            loss = loss + _balancing_loss(fake, outputs.router_logits, inputs["attention_mask"])
    return loss


def _balances_experts(fake: FakeModel) -> bool:
    """Return whether TRL adds the auxiliary load-balancing loss of a mixture of experts.

    TRL adds it whenever the config has a nonzero `router_aux_loss_coef`, even if the model's own loss would not.
    """
    config = fake.base.config.get_text_config()
    return hasattr(config, "output_router_logits") and bool(getattr(config, "router_aux_loss_coef", 0))


def _balancing_loss(fake: FakeModel, traced_logits: tuple[Tensor, ...], mask: Tensor) -> Any:
    """Return the auxiliary loss over all the layers with experts, of which only a few have been traced."""
    from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

    layers = {weight.layer for weight in fake.inventory.weights if "expert" in weight.name}
    logits = (*traced_logits, *[traced_logits[-1]] * (len(layers) - len(traced_logits)))
    chosen = fake.base.config.get_text_config().num_experts_per_tok
    return load_balancing_loss_func(logits, logits[0].shape[-1], chosen, mask)


LOSSES: dict[Trainer, Callable[[FakeModel, Batch, Run, BeginForward], tuple[Tensor, Any]]] = {
    "plain": _plain,
    "transformers": _transformers,
    "sft": _sft,
    "dpo": _dpo,
}
"""For each trainer, a function that returns the loss, and the outputs that a loop could hold on to."""
