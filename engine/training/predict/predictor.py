"""Builds a run's fake model, and traces its passes and its optimizer. Any thread may call this module.

Models and traces are cached, so that a search, or a form that follows its controls, repeats no work.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeVar

import torch
from torch import nn

from weighbridge.engine.api.cards import Abilities, Card
from weighbridge.engine.api.errors import Unsupported
from weighbridge.engine.api.optimizers import OPTIMIZERS, Optimizer
from weighbridge.engine.kernels.common.dry_run import on_device
from weighbridge.engine.kernels.common.precision import Precision
from weighbridge.engine.kernels.ops.host_copy import pinned_bytes
from weighbridge.engine.training.run import Run
from weighbridge.engine.training.step import attention, optimizers, recipe
from weighbridge.engine.training.step.models import ONE_AT_A_TIME
from weighbridge.engine.training.step.stages import reporting_stages
from weighbridge.engine.training.traces import Change, PassTrace, UpdateTrace

from . import fake_model, token_loops, tracing_thread
from .cuda.attention import FLASH_PACKAGE
from .cuda.emulation import emulating_gpu
from .failures import explaining_failures
from .fake_model import FakeModel
from .fake_tensors import Fakes
from .labels import labelling_categories, labelling_relays
from .router_loss import counting_every_router
from .survey import survey
from .tracer import Tracer
from .trainers import LOSSES

_T = TypeVar("_T")
_PASS_SETTINGS = ("tokens", "batch", "padded", "attention", "keep_outputs", "checkpointing", "tiled", "chunk_tokens")
_GRAPH_CAPTURE_CHECKS = ("_accelerator_graph_capture_health_check", "_cuda_graph_capture_health_check")
_MIN_PAGED_ELEMENTS = 100_000
"""bitsandbytes keeps the state of a smaller parameter in ordinary device memory."""


class Predictor:
    """Traces runs of one model."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.config, self._config_json = config, json.dumps(config)

    def fake_model(self, run: Run) -> FakeModel:
        return _on_the_tracing_thread(partial(_build, self._config_json, run.only(*fake_model.SETTINGS)), self.config)

    def trace_training(self, run: Run) -> PassTrace:
        """Trace one batch's forward and backward."""
        return self._trace(run, is_training=True)

    def trace_evaluation(self, run: Run) -> PassTrace:
        """Trace the forward pass of one batch of evaluation."""
        return self._trace(replace(run, batch=run.eval_batch or 1, checkpointing=False), is_training=False)

    def _trace(self, run: Run, *, is_training: bool) -> PassTrace:
        key = run.only(*fake_model.SETTINGS, *_PASS_SETTINGS)
        key = replace(key, card=run.card and Card("", None, 0, run.card.abilities), offload=run.is_offloaded)
        return _on_the_tracing_thread(
            partial(_trace_pass, self._config_json, key, is_training), self.config, run.tokens
        )


def trace_update(run: Run, shape: tuple[int, ...], item_bytes: int) -> UpdateTrace:
    """Trace the run's optimizer on one parameter."""
    dtype = torch.float32 if item_bytes == 4 else recipe.compute_dtype(run)
    return _on_the_tracing_thread(partial(_trace_update, run.optimizer, shape, dtype, run.abilities), {})


def _on_the_tracing_thread(call: Callable[[], _T], config: dict[str, Any], tokens: int = 0) -> _T:
    def guarded() -> _T:
        with ONE_AT_A_TIME, explaining_failures(config, tokens):
            return call()

    return tracing_thread.run(guarded)


@lru_cache(maxsize=6)
def _build(config_json: str, run: Run) -> FakeModel:
    """Build the model with a few layers that represent the rest or, where that would be wrong, with all of them."""
    fake = FakeModel(json.loads(config_json), run)
    if not _passes_survey(fake, run) and fake.skipped:
        fake = FakeModel(json.loads(config_json), run, every_layer=True)
        _passes_survey(fake, run)
    return fake


def _passes_survey(fake: FakeModel, run: Run) -> bool:
    """Return whether a short trial pass shows that the traced layers can represent the skipped ones.

    If the pass raises, return False, so that every layer is traced. The error is not reported here, since the model
    might just be rejecting the short sequence. Any other failure shows again in the real trace.
    """
    with suppress(Exception), _tracing(fake.fakes, None) as tracer:
        return survey(fake, run, tracer)
    return False


@contextmanager
def _tracing(fakes: Fakes, abilities: Abilities | None) -> Iterator[Tracer]:
    """Yield a tracer that records what the block would allocate on a GPU with `abilities`, or on the CPU for None."""
    device_type = "cuda" if abilities else "cpu"
    tracer = Tracer(fakes, device_type)
    with on_device(device_type, has_triton=bool(abilities and abilities.triton)), ExitStack() as stack:
        if abilities:
            stack.enter_context(emulating_gpu(abilities))
        stack.callback(tracer.stop_recording)
        yield stack.enter_context(tracer)


@lru_cache(maxsize=128)
def _trace_pass(config_json: str, run: Run, is_training: bool) -> PassTrace:
    fake = _build(config_json, run.only(*fake_model.SETTINGS))
    for dtype in (recipe.compute_dtype(run), torch.float32):  # The kernels' probes of the CPU need real tensors.
        Precision.choose(dtype, "cuda" if run.card else "cpu")
    recipe.set_up(fake.model, run)
    fake.model.train(is_training)
    batch = recipe.batch_of(torch.zeros(run.batch * run.sequences_per_example, run.tokens, dtype=torch.int64), run)
    with ExitStack() as stack:
        stack.callback(fake.model.zero_grad)
        stack.enter_context(torch.set_grad_enabled(is_training))
        stack.enter_context(attention.using(fake.base, run.attention, flash=FLASH_PACKAGE if run.card else None))
        tracer = stack.enter_context(_tracing(fake.fakes, run.abilities))
        stack.enter_context(reporting_stages(fake.backbone, fake.layers, tracer.begin_stage, fake.skipped))
        stack.enter_context(labelling_categories(fake, tracer))
        stack.enter_context(labelling_relays(fake, tracer))
        stack.enter_context(token_loops.shortening(fake.code, fake.short_loops, tracer))
        stack.enter_context(counting_every_router(fake, tracer))
        input_sizes = stack.enter_context(_noting_input_sizes(fake.layers[:1]))
        loss, outputs = LOSSES[run.trainer](fake, batch, run, partial(tracer.begin_stage, ("forward", None)))
        if loss is None:
            message = f"{type(fake.base).__name__} returns no loss for its labels, as a causal language model would."
            raise Unsupported(message, remedy="Plan the language model that it is built on, as a lower bound.")
        if not run.keep_outputs:
            del outputs
        if is_training:
            loss.backward()
        is_eager = fake.base.config._attn_implementation == "eager"
    host_bytes = len(fake.layers) * pinned_bytes(max(input_sizes, default=0)) if run.is_offloaded else 0
    return PassTrace(tracer.sections, frozenset(tracer.attention or ["eager"] * is_eager), host_bytes)


@contextmanager
def _noting_input_sizes(layers: list[Any]) -> Iterator[list[int]]:
    """Yield a list that gains the size of the hidden states whenever one of the layers is called."""
    sizes_bytes: list[int] = []
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(
                layer.register_forward_pre_hook(lambda _, args: sizes_bytes.extend(each.nbytes for each in args[:1]))
            )
        yield sizes_bytes


@lru_cache(maxsize=512)
def _trace_update(
    name: Optimizer, shape: tuple[int, ...], dtype: torch.dtype, abilities: Abilities | None
) -> UpdateTrace:
    fakes = _optimizer_fakes()
    with fakes.mode:
        parameter = nn.Parameter(torch.empty(shape, dtype=dtype))
        parameter.grad = torch.empty(shape, dtype=dtype)
    with _tracing(fakes, abilities) as tracer:
        tracer.category = "optimizer"
        optimizer = optimizers.build(name, [parameter], "cuda" if abilities else "cpu")
        # This check asks for CUDA's current stream, which would take a context's memory from a GPU that is training.
        vars(optimizer).update(dict.fromkeys(_GRAPH_CAPTURE_CHECKS, lambda: None))
        optimizer.step()
        tracer.begin_stage(("optimizer", None))
        optimizer.step()
        is_paged = abilities and OPTIMIZERS[name].is_paged and parameter.numel() >= _MIN_PAGED_ELEMENTS
        state = [each for each in optimizers.state_tensors(optimizer) if each.numel() >= parameter.numel()]
        paged = {allocation for each in state if is_paged and (allocation := tracer.allocation_of(each))}
    first, later = (section.changes for section in tracer.sections)
    first = [(change, each) for change, each in first if each not in paged and change is not Change.FIRST_MATMUL]
    return UpdateTrace(first, later, bool(optimizer.defaults.get("foreach")), sum(each.size_bytes for each in paged))


_optimizer_fakes = lru_cache(Fakes)


def clear_caches() -> None:
    """Forget all models and traces, for when the way in which torch or transformers runs a step has been changed."""
    for cached in (_build, _trace_pass, _trace_update):
        cached.cache_clear()
