"""One device's memory for a step, at any length, from a trace on fake tensors."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException

from weighbridge.engine.api.errors import Unsupported, WeighbridgeError
from weighbridge.engine.api.requests import Step
from weighbridge.engine.api.results.training import Footprint, Sharding, Stage
from weighbridge.engine.kernels.common.dry_run import rehearsing
from weighbridge.engine.kernels.common.precision import Precision
from weighbridge.engine.runtime import requirements
from weighbridge.engine.runtime.helper_processes import gist
from weighbridge.engine.training.step import recipe
from weighbridge.engine.training.step.models import ONE_AT_A_TIME
from weighbridge.engine.training.step.stages import marking

from . import timeline, tracing_thread
from .categories import sorting
from .cuda_emulation import gpu_kernels
from .fake_model import StandIn
from .timeline import Amounts, amounts
from .tracer import StageKey, Tracer

CUDA_CONTEXT_BYTES = 768 << 20
FRAGMENTATION = 0.05
"""Of all that is allocated. Neither of these has been measured."""
_GPU_COMMUNICATION_BYTES = 512 << 20
_MOST_TRACES = 64


@dataclass(frozen=True, slots=True)
class Variant:
    """What can change without building the model again."""

    tokens: int
    batch: int
    checkpointing: bool
    tiled: bool
    chunk_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class _Lasting:
    """What does not depend on the length."""

    weights_bytes: int
    gradients_bytes: int
    state_bytes: int
    update_bytes: int


def _size_bytes(tensors: list[torch.Tensor]) -> int:
    return sum(recipe.storages_of(tensors).values())


def _trained(module: Any) -> list[torch.Tensor]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


@contextmanager
def _explained() -> Iterator[None]:
    fake_log = logging.getLogger("torch._subclasses.fake_tensor")
    fake_log.disabled = True  # It prints the traceback of whatever it raises.
    try:
        yield
    except (WeighbridgeError, ImportError):
        raise
    except Exception as error:
        is_dynamic = isinstance(error, DataDependentOutputException | DynamicOutputShapeException)
        if not is_dynamic and (too_old := requirements.explain(error)):
            raise too_old from error
        cause = "its shapes depend on its values" if is_dynamic else gist(error)
        remedy = "Check the config. With LoRA, name the targets: a router may not take one."
        raise Unsupported(f"This model's step cannot be traced: {cause}.", remedy=remedy) from error
    finally:
        fake_log.disabled = False


def _build(config: dict[str, Any], step: Step) -> StandIn:
    with ONE_AT_A_TIME, _explained():
        return StandIn(config, step)


class Predictor:
    def __init__(self, config: dict[str, Any], step: Step, device_type: str) -> None:
        self._step, self.device_type = step, device_type
        self._traces: dict[Variant, Any] = {}
        for dtype in (recipe.compute_dtype(step), torch.float32):  # The probes need real tensors.
            Precision.choose(dtype, device_type)
        self.stand_in = tracing_thread.run(partial(_build, config, step))
        self.trained_parameters = self.stand_in.over_all_layers(lambda each: sum(p.numel() for p in _trained(each)))

    @contextmanager
    def _tracing(self) -> Iterator[Tracer]:
        tracer = Tracer(self.stand_in.fakes, self.device_type)
        with _explained(), rehearsing(self.device_type), ExitStack() as stack:
            if self.device_type == "cuda":
                stack.enter_context(gpu_kernels())
            stack.callback(self.stand_in.model.zero_grad)
            stack.callback(tracer.finish)
            yield stack.enter_context(tracer)

    @cached_property
    def _lasting(self) -> _Lasting:
        """The optimizer's first step makes its state, and the second shows what it takes in passing."""
        stand_in, trained = self.stand_in, _trained(self.stand_in.model)
        with self._tracing() as tracer:
            optimizer = recipe.make_optimizer(stand_in.model, self._step, self.device_type)
            for parameter in trained:
                parameter.grad = torch.empty_like(parameter)
            optimizer.step()
            tracer.mark("optimizer", None)
            optimizer.step()
        update_bytes = np.cumsum(
            [0, *(each.size_bytes * sign for each, sign in tracer.stages["optimizer", None])]
        ).max()
        gradients_bytes = stand_in.over_all_layers(lambda each: _size_bytes(_trained(each)))
        if optimizer.defaults.get("foreach"):
            update_bytes = update_bytes * (gradients_bytes / _size_bytes(trained))
        return _Lasting(
            weights_bytes=stand_in.over_all_layers(lambda each: _size_bytes(recipe.tensors_of(each))),
            gradients_bytes=gradients_bytes,
            state_bytes=stand_in.over_all_layers(lambda each: _size_bytes(recipe.state_of(optimizer, _trained(each)))),
            update_bytes=int(update_bytes),
        )

    def _trace(self, variant: Variant) -> Any:
        stand_in, ids = self.stand_in, torch.zeros(variant.batch, variant.tokens, dtype=torch.int64)
        with _explained():
            options = {"checkpointing": variant.checkpointing, "tiled": variant.tiled}
            recipe.set_up(stand_in.model, **options, chunk_tokens=variant.chunk_tokens)
        with self._tracing() as tracer, marking(stand_in.backbone, stand_in.layers, tracer.mark, stand_in.idle):
            with sorting(stand_in, tracer):
                recipe.forward_and_backward(stand_in.model, ids, self._step)
            for allocation in filter(None, (tracer.allocation_of(each.grad) for each in _trained(stand_in.model))):
                allocation.category = "gradients"
        return tracer.stages

    def footprint(self, variant: Variant, gpus: int = 1, sharding: Sharding = "ddp") -> Footprint:
        """Predict one device's memory for the step. Any thread may call this."""
        return tracing_thread.run(partial(self._footprint, variant, gpus, sharding))

    def _footprint(self, variant: Variant, gpus: int, sharding: Sharding) -> Footprint:
        with ONE_AT_A_TIME:
            if variant not in self._traces:
                self._traces[variant] = self._trace(variant)
            traced, lasting = self._traces[variant], self._lasting
            if len(self._traces) > _MOST_TRACES:
                del self._traces[next(iter(self._traces))]
        share = 1 / gpus if sharding == "fsdp" else 1
        shares = amounts(weights=share, gradients=share, optimizer=share, activations=1, mlp=1, logits=1)
        ids_bytes = 8 * variant.batch * variant.tokens
        resident = amounts(weights=lasting.weights_bytes, optimizer=lasting.state_bytes, activations=ids_bytes) * shares
        stages: list[tuple[StageKey, Amounts]] = list(timeline.replay(traced, self.stand_in.leaders, resident, shares))
        step_bytes = max(held.sum() for _, held in stages) - resident.sum()
        updating = amounts(gradients=lasting.gradients_bytes, optimizer=lasting.update_bytes) * shares
        stages.append((("optimizer", None), resident + updating))
        peak = [round(each) for each in max((held for _, held in stages), key=np.sum)]
        weights, gradients, optimizer, activations, mlp, logits = peak
        return Footprint(
            weights,
            gradients,
            optimizer,
            activations,
            mlp,
            logits,
            step_bytes=round(step_bytes),
            total_bytes=sum(peak),
            allowances=self._allowances(sum(peak), gpus, sharding),
            stages=tuple(Stage(*key, round(held.sum())) for key, held in stages),
        )

    def _allowances(self, total_bytes: int, gpus: int, sharding: Sharding) -> dict[str, int]:
        if self.device_type != "cuda":
            return {}
        found = {"cuda_context": CUDA_CONTEXT_BYTES, "fragmentation": round(FRAGMENTATION * total_bytes)}
        if gpus > 1:
            found["sharding"] = _GPU_COMMUNICATION_BYTES + self._gathered_bytes(sharding)
        return found

    def _gathered_bytes(self, sharding: Sharding) -> int:
        """DDP copies the gradients into buckets. FSDP holds whole: all that lies outside the layers, and two layers."""
        if sharding == "ddp":
            return self._lasting.gradients_bytes

        def whole(module: Any) -> int:
            return _size_bytes(recipe.tensors_of(module)) + _size_bytes(_trained(module))

        layers = [whole(self.stand_in.layers[number]) for number in self.stand_in.counts]
        return whole(self.stand_in.model) - sum(layers) + 2 * max(layers, default=0)
