"""Runs a sweep of a model's own decoder layers, or of a Llama's."""

from functools import partial
from typing import Any

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.requests import Sweep
from weighbridge.engine.api.results.checkpoints import Hyperparameters
from weighbridge.engine.api.results.sweep import SweepReport, SweepSetup
from weighbridge.engine.runtime.progress import in_thread
from weighbridge.engine.sweep.recommend import layer_mismatch_note
from weighbridge.engine.sweep.run import sweep_workload
from weighbridge.engine.sweep.setup import apply_overrides, make_setup
from weighbridge.engine.sweep.workload import Workload


def run_layer_sweep(request: Sweep, model: Hyperparameters, config: dict[str, Any]) -> Job[SweepReport]:
    """Sweep the layers that the model's `config` describes, or a Llama's if it names no architecture."""
    if has_own_layers := bool(config.get("model_type")):
        _refuse_other_widths(model, request)
    model = apply_overrides(model, request)
    setup = make_setup(request, model, has_own_layers=has_own_layers)
    difference = layer_mismatch_note("layer", model)
    if request.path and not has_own_layers:
        difference = "No config names this model's architecture. The sweep measures a Llama's layers of the same sizes."
    choosing = in_thread(
        partial(_workload, setup, config if has_own_layers else None), lambda: Status("Choosing the layers")
    )
    return (yield from sweep_workload(request, (yield from choosing), difference))


def _workload(setup: SweepSetup, config: dict[str, Any] | None) -> Workload:
    from .workload import LayerWorkload  # Imported here because the other kernels' sweeps do not need transformers.

    return LayerWorkload(setup, config)


def _refuse_other_widths(model: Hyperparameters, request: Sweep) -> None:
    for name in ("hidden", "intermediate", "activation"):
        if getattr(request, name) not in (None, getattr(model, name)):
            raise BadRequest(
                f"--{name} cannot change a model's own decoder layers.",
                remedy=f"Leave out --{name}, or leave out the model to sweep a Llama's layers.",
            )
