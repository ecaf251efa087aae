"""Predictions as steps of a job, which can be cancelled while they trace."""

import json
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.requests import Step
from weighbridge.engine.api.results.training import Footprint, Sharding
from weighbridge.engine.runtime.progress import in_thread

from .predictor import Predictor, Variant


def predictor_for(config: dict[str, Any], step: Step, device_type: str) -> Job[Predictor]:
    """The last few are kept with their traces, so that a panel can follow its controls."""
    lasting = Step(**{name: getattr(step, name) for name in Step.__dataclass_fields__})
    same_model = replace(lasting, path="", tokens=0, batch=0, checkpointing=False, device="")
    building = partial(_predictor, json.dumps(config), same_model, device_type)
    return (yield from in_thread(building, lambda: Status("Building the model, without its weights")))


@lru_cache(maxsize=4)
def _predictor(config: str, step: Step, device_type: str) -> Predictor:
    return Predictor(json.loads(config), step, device_type)


def predicted(predictor: Predictor, variant: Variant, gpus: int = 1, sharding: Sharding = "ddp") -> Job[Footprint]:
    status = Status(f"Tracing the {'tiled' if variant.tiled else 'stock'} step at {variant.tokens:,} tokens")
    return in_thread(partial(predictor.footprint, variant, gpus, sharding), lambda: status)


def traced_as(device: str) -> str:
    """Apple's GPU runs our kernels as NVIDIA's does, but for Triton."""
    return "cpu" if device == "cpu" else "cuda"
