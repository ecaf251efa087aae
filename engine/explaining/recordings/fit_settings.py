"""Describes a recorded run in the terms of `fit`."""

from typing import Any

from weighbridge.engine.api import cards
from weighbridge.engine.api.options import options_of
from weighbridge.engine.api.requests import Fit

from .deaths import Exhaustion
from .history import History
from .step_table import batch_size

_NOT_FROM_A_RECORDING = {"path", "data", "quick"}


def fit_settings(history: History, event: Exhaustion | None) -> dict[str, Any] | None:
    """Return fields of `Fit` for the run at its largest batch and on its device, or None if it cannot be planned.

    `path` is empty if the model was built in the script, and so has only its recorded config.
    """
    settings, shapes = history.settings, list(history.steps.shapes.values())
    if not (settings and settings["model_config"]):
        return None
    evaluated = history.largest_evaluation["batch"] if history.largest_evaluation else None
    if event and event.batch and event.phase == "evaluation":
        evaluated = event.batch
    elif event and event.batch:
        shapes.append(event.batch)
    if not (shapes := [shape for shape in shapes or [evaluated or []] if len(shape) == 2]):
        return None
    rows, tokens = max(shapes, key=batch_size)
    known = options_of(Fit).keys() - _NOT_FROM_A_RECORDING
    fields = {name: value for name, value in settings["fit"].items() if name in known}
    sequences_per_example = 2 if fields.get("trainer") == "dpo" else 1
    if evaluated and len(evaluated) == 2:
        fields["eval_batch"] = max(evaluated[0] // sequences_per_example, 1)
        tokens = max(tokens, evaluated[1])
    path = settings["model_config"].get("_name_or_path") and settings["model_name"]
    fields |= {"path": path or "", "tokens": tokens, "batch": max(rows // sequences_per_example, 1)}
    return fields | _device_fields(history, event)


def _device_fields(history: History, event: Exhaustion | None) -> dict[str, Any]:
    device = history.device
    total_bytes = device["total_bytes"] if device else None
    if not device or history.is_on_cpu:
        return {"device": "cpu", "gpus": 1, "budget_bytes": _cpu_budget(history, event, total_bytes) or None}
    if device["kind"] == "mps":
        return {"device": "auto", "platform": "macos", "budget_bytes": total_bytes}
    names = cards.matching_names(device["name"])
    return {"device": "cuda", "card": names[0] if len(names) == 1 else None, "budget_bytes": total_bytes}


def _cpu_budget(history: History, event: Exhaustion | None, limit_bytes: int | None) -> int:
    """Return the RAM that a plan may use, or 0 if that is unknown.

    A limit on the address space refuses requests long before the resident memory reaches it. Then only what the
    process has held is certain to be available.
    """
    if not limit_bytes:
        return 0
    if event and (figures := event.figures) and event.used_bytes + (figures.requested_bytes or 0) < limit_bytes:
        return reached_bytes(history, event)
    return max(limit_bytes - _overhead_bytes(history, event), 0)


def reached_bytes(history: History, event: Exhaustion) -> int:
    """Return the most memory that a run is known to have held, as a plan would count it."""
    return max(max(history.steps.peak_bytes, event.used_bytes) - _overhead_bytes(history, event), 0)


def _overhead_bytes(history: History, event: Exhaustion | None) -> int:
    """Return the memory of a process on the CPU that a plan does not count: Python, its libraries and the data."""
    if not (history.is_on_cpu and event and history.first_used_bytes):
        return 0
    return max(history.first_used_bytes - event.held.get("weights", history.first_used_bytes), 0)
