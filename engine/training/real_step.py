"""Takes two real steps, and weighs the second."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from weighbridge.engine.api.requests import Step
from weighbridge.engine.api.results.training import Stage, StagePhase
from weighbridge.engine.memory import devices
from weighbridge.engine.memory.peaks import track_peak

from .predict.tracer import StageKey
from .step import recipe
from .step.loading import load_model
from .step.models import decoder_layers
from .step.stages import marking


class Weighed(NamedTuple):
    step_bytes: int
    stages: tuple[Stage, ...]
    seconds: float
    loss: float
    reserved_bytes: int | None


def prepare(folder: Path, config: dict[str, Any], step: Step, device: torch.device) -> Any:
    model = load_model(
        folder, config, recipe.weights_dtype(step), device, recipe.four_bit_settings(step) if step.four_bit else None
    )
    if step.four_bit and step.float32_weights:
        import peft

        model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
    torch.manual_seed(0)
    return recipe.with_lora(model, step)


def weigh(model: Any, step: Step, *, tiled: bool, tell: Callable[[int, StageKey], None] = lambda *_: None) -> Weighed:
    """`tell` hears of each stage, with the number of the step. The optimizer's state is made by the first."""
    device, inner = next(model.parameters()).device, model.get_base_model() if step.lora_rank else model
    recipe.set_up(model, checkpointing=step.checkpointing, tiled=tiled)
    optimizer, layers = recipe.make_optimizer(model, step, device.type), decoder_layers(inner)
    torch.manual_seed(0)
    ids = torch.randint(model.get_input_embeddings().weight.shape[0], (step.batch, step.tokens)).to(device)

    def take(mark: recipe.Mark) -> torch.Tensor:
        with marking(inner.base_model, layers, mark):
            loss = recipe.forward_and_backward(model, ids, step)
        mark("optimizer", None)
        optimizer.step()
        optimizer.zero_grad()
        devices.synchronize(device)
        return loss

    take(lambda phase, layer: tell(0, (phase, layer)))
    devices.release()
    keys: list[StageKey] = [("forward", None)]
    with track_peak(device) as reading:

        def mark(phase: StagePhase, layer: int | None) -> None:
            reading.mark()
            keys.append((phase, layer))
            tell(1, keys[-1])

        start = time.perf_counter()
        loss = take(mark)
        seconds = time.perf_counter() - start
    resident_bytes = reading.resident_bytes
    if device.type == "cpu":  # Its allocator has no counter for what was there before.
        held = [*recipe.tensors_of(model), *recipe.state_of(optimizer, list(model.parameters())), ids]
        resident_bytes = sum({each.data_ptr(): each.nbytes for each in held}.values())
    stages = tuple(Stage(*key, resident_bytes + peak) for key, peak in zip(keys, reading.stretches_bytes, strict=True))
    return Weighed(max(reading.stretches_bytes[:-1]), stages, seconds, float(loss), reading.reserved_bytes)
