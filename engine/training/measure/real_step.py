"""Takes two real training steps, and measures the second. The first creates the optimizer's state."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from weighbridge.engine.api.results.training import Stage
from weighbridge.engine.memory import devices
from weighbridge.engine.memory.peaks import track_peak
from weighbridge.engine.training.run import Run
from weighbridge.engine.training.step import attention, optimizers, recipe
from weighbridge.engine.training.step.loading import load_model
from weighbridge.engine.training.step.models import decoder_layers, without_peft
from weighbridge.engine.training.step.stages import reporting_stages
from weighbridge.engine.training.traces import StageKey

OnStage = Callable[[int, StageKey], None]
"""Called as each stage begins, with the number of the step, from 0."""


class MeasuredStep(NamedTuple):
    """The figures of `Measurement`, under the same names."""

    step_bytes: int
    stages: tuple[Stage, ...]
    evaluation_bytes: int | None
    reserved_bytes: int | None
    seconds: float
    loss: float

    @property
    def total_bytes(self) -> int:
        return max(stage.peak_bytes for stage in self.stages)


def prepare(folder: Path, config: dict[str, Any], run: Run, device: torch.device) -> Any:
    """Load the model as the run asks, with its quantisation and its LoRA."""
    four_bit = recipe.four_bit_settings(run) if run.four_bit else None
    model = load_model(folder, config, recipe.loading_dtype(run), device, four_bit)
    if run.four_bit and run.float32_weights:
        import peft

        model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
    torch.manual_seed(0)
    return recipe.with_lora(model, run)


def measure_step(model: Any, run: Run, on_stage: OnStage = lambda *_: None) -> MeasuredStep:
    """Train on random tokens in a bare loop."""
    device, base = next(model.parameters()).device, without_peft(model)
    recipe.set_up(model, run)
    optimizer = optimizers.build(run.optimizer, recipe.trained_parameters(model), device.type)
    batch = _random_batch(model, run, run.batch)

    def take_step(begin_stage: Callable[[StageKey], None]) -> Tensor:
        with reporting_stages(base.base_model, decoder_layers(base), begin_stage):
            for _ in range(run.accumulation):
                outputs = None
                begin_stage(("forward", None))
                outputs = recipe.forward(model, batch, run)
                loss: Tensor = outputs.loss
                if not run.keep_outputs:
                    del outputs
                loss.backward()
        begin_stage(("optimizer", None))
        optimizer.step()
        optimizer.zero_grad()
        devices.synchronize(device)
        return loss.detach()

    with attention.using(base, run.attention, flash="flash_attention_2" if device.type == "cuda" else None):
        take_step(lambda stage: on_stage(0, stage))
        devices.release_unused_memory()
        stages: list[StageKey] = []
        with track_peak(device) as reading:

            def begin_stage(stage: StageKey) -> None:
                reading.mark()
                stages.append(stage)
                on_stage(1, stage)

            start = time.perf_counter()
            loss = take_step(begin_stage)
            seconds = time.perf_counter() - start
            if run.eval_batch:
                reading.mark()
                with torch.no_grad():
                    recipe.forward(model.eval(), _random_batch(model, run, run.eval_batch), run)

    resident_bytes = reading.resident_bytes
    if device.type == "cpu":  # The CPU's allocator has no counter for what was there before.
        held = [*_tensors_of(model), *optimizers.state_tensors(optimizer), *batch.values()]
        resident_bytes = sum({each.data_ptr(): each.nbytes for each in held}.values())
    peaks: dict[StageKey, int] = {}
    for stage, peak_bytes in zip(stages, reading.interval_peaks_bytes[1:], strict=False):
        peaks[stage] = max(peaks.get(stage, 0), peak_bytes)
    return MeasuredStep(
        step_bytes=max(peak_bytes for (phase, _), peak_bytes in peaks.items() if phase != "optimizer"),
        stages=tuple(Stage(*stage, resident_bytes + peak_bytes) for stage, peak_bytes in peaks.items()),
        evaluation_bytes=resident_bytes + reading.interval_peaks_bytes[-1] if run.eval_batch else None,
        reserved_bytes=reading.reserved_bytes,
        seconds=seconds,
        loss=float(loss),
    )


def _random_batch(model: Any, run: Run, size: int) -> dict[str, Tensor]:
    embedding = model.get_input_embeddings().weight
    ids = torch.randint(len(embedding), (size, run.tokens), generator=torch.Generator().manual_seed(0))
    return recipe.batch_of(ids.to(embedding.device), run)


def _tensors_of(model: Any) -> list[Tensor]:
    tensors = [*model.parameters(), *model.buffers()]
    return tensors + [scale for each in tensors for scale in recipe.quantisation_tensors(each)]
